"""The program in the showcase's terminal. It is run as a script, and tells Roost its state by OSC 7501."""

import contextlib
import time
from pathlib import Path

_SALES = {"Mon": 31, "Tue": 26, "Wed": 38, "Thu": 35, "Fri": 52, "Sat": 64, "Sun": 44}


def _styled(text: object, *codes: int) -> str:
    return f"\x1b[{';'.join(map(str, codes))}m{text}\x1b[m"


def _report(state: str) -> None:
    print(f"\x1b]7501;state={state}\x1b\\", end="", flush=True)


def _stock() -> None:
    print(_styled("  Tins in stock", 1))
    for line in Path("shop/stock.csv").read_text("utf-8").splitlines():
        name, left = line.split(",")
        colour, word = (31, "reorder") if int(left) < 20 else (33, "low") if int(left) < 40 else (32, "fine")
        bar = _styled("█" * (int(left) // 3), colour) + _styled("░" * (30 - int(left) // 3), 2)
        print(f"  {name:<10} {bar} {left:>3}  {_styled(word, colour)}")


def _sales() -> None:
    print(_styled("  Orders this week", 1))
    for day, orders in _SALES.items():
        bar = "".join(_styled("▇", 38, 2, 60 + 5 * cell, 170 - 2 * cell, 250) for cell in range(orders // 2))
        print(f"  {day:<10} {bar} {orders}", flush=True)
        time.sleep(0.05)


def _colours() -> None:
    for first in range(16, 232, 36):
        print("  " + "".join(_styled(" ", 48, 5, colour) for colour in range(first, first + 36)))
    styles = {"bold": 1, "dim": 2, "italic": 3, "underline": 4, "inverse": 7, "strike": 9}
    print("  " + " ".join(_styled(name, code) for name, code in styles.items()), "煎茶 🍵")


_COMMANDS = {"stock": _stock, "sales": _sales, "colours": _colours}
_HELP = "Type " + ", ".join(_styled(name, 1, 36) for name in _COMMANDS) + " or anything else."


def main() -> None:
    with contextlib.suppress(ImportError):
        import readline

        readline.parse_and_bind("set enable-bracketed-paste on")
    print(
        f"\x1b]0;shop console\x07{_styled(' shop console ', 1, 97, 45)} {_styled('a toy, part of the Roost demo', 2)}"
    )
    print(f"{_HELP}\n")
    _stock()
    _report("idle")
    while True:
        try:
            line = input("\nshop> ").strip()
            _report("working")
            if command := _COMMANDS.get(line.lower()):
                command()
            elif line:
                print(f"  {_styled('✓', 32)} This reply is scripted. {_HELP}")
        except KeyboardInterrupt:
            pass
        except EOFError:
            return
        _report("done")


if __name__ == "__main__":
    main()
