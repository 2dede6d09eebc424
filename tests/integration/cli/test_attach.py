"""`roost attach`, in a pseudo-terminal."""

import termios

from pyghostty import Terminal

from fake_cli import create, reaches, shows
from harness import until
from pseudo_terminal import Screen

FULL_SCREEN = r"printf '\e[?1049h\e[?1002h\e[?2004h\e[5;7H\e[31mred\e[m'; stty raw -echo; cat -v"


def seen_by(viewer):
    terminal = Terminal(80, 24)
    terminal.feed("the user's own screen")
    terminal.feed(viewer.text)
    return terminal


def test_attach_redraws_relays_and_restores(roost):
    create(roost, FULL_SCREEN)
    shows(roost, "red")
    viewer = Screen(roost, "attach", "a")
    cooked = termios.tcgetattr(viewer.keyboard)
    viewer.expect("red")
    terminal = seen_by(viewer)
    assert terminal.text() == "\n\n\n\n      red"
    assert terminal.style(6, 4)["fg"] == ("palette", 1)
    assert (terminal.mode(1002), terminal.mode(2004)) == (True, True)

    viewer.type("\x03\x1b[<0;3;4M\x1b[?62;22c\x1b[200~p\x1b[201~")  # with its terminal's answer to some query
    viewer.expect("^C^[[<0;3;4M^[[200~p^[[201~")
    viewer.type("\x1d")
    until(lambda: viewer.process.poll() == 0)
    assert termios.tcgetattr(viewer.keyboard) == cooked
    viewer.finish()
    terminal = seen_by(viewer)
    assert terminal.text().startswith("the user's own screen")
    assert "Detached" in terminal.text()
    assert (terminal.mode(1002), terminal.mode(2004)) == (False, False)
    assert roost.fleet.agent("a").state != "exited"


def test_viewers_share_the_smallest_size_and_outlast_the_supervisor(roost):
    def size():
        return (screen := roost.fleet.screen("a")).rows, screen.columns

    create(roost, "bash --norc")
    reaches(roost, "idle")
    wide, tall = Screen(roost, "attach", "a", size=(20, 100)), Screen(roost, "attach", "a", size=(30, 60))
    until(lambda: size() == (20, 60))
    termios.tcsetwinsize(tall.keyboard, (30, 70))
    until(lambda: size() == (20, 70))
    wide.type("stty size\r")
    tall.expect("20 70")

    roost.kill_supervisor()
    wide.expect("20 70", 2)  # drawn afresh
    tall.expect("20 70", 2)
    wide.type("exit\r")
    assert (wide.finish(), tall.finish()) == (0, 0)
    assert b"the program has exited" in tall.text


def test_only_attach_passes_escape_sequences_on(roost):
    create(roost, r"printf '\e]0;ti\302\233tle\a\e]52;c;eA==\a\e[31mplain\n'; sleep 600")
    shows(roost, "plain")
    assert roost.cli("screen", "a").stdout == "plain\n"
    assert "needs a terminal" in roost.cli("attach", "a", code=2).stderr
    roost.cli("create", "b")
    assert "has no terminal" in roost.cli("keys", "b", "x", code=2).stderr
