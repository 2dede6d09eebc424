"""The entry point of the `roost` command. It tunes start-up, and then runs the CLI."""

import gc
import os
import sys

_HAND_OVER_WORK = ("run", "spawn", "send", "chat")


def main() -> None:
    # A short command would spend a fifth of its time collecting: while it imports, and as it exits.
    gc.set_threshold(50_000)
    if sys.argv[1:] and sys.argv[1] in _HAND_OVER_WORK and not os.environ.get("ROOST_URL"):
        from roost.home.prestart import start_early

        start_early(os.environ)
    from roost import cli

    try:
        cli.main()
    finally:
        gc.freeze()


if __name__ == "__main__":
    main()
