"""The `roost` command's process."""

import gc


def main() -> None:
    # A short command would spend a fifth of its time collecting: while it imports, and as it exits.
    gc.set_threshold(50_000)
    from roost import cli

    try:
        cli.main()
    finally:
        gc.freeze()


if __name__ == "__main__":
    main()
