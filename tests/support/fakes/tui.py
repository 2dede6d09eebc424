"""A small full-screen chat program: tui.py [FEATURE...] [--resume ID]. It logs each turn that it gets to turns.jsonl.

Features: osc (state by OSC 7501), --hook COMMAND (run hooks), slow-enter (ignore Enter for 500 ms after a
paste), deaf (ignore it always), first-run (show a page with no input box until a key is pressed), repeat (say
`done` again at each paste), offer (after a failure, offer another model until a key is pressed). An argument that
begins with "say " is its first turn.

While there is a file `trouble`, each turn fails with the words in it. Its conversation is lost if there is a file
`lost`. Told that it was interrupted, it takes up the task on the last line.
"""

import json
import os
import select
import signal
import subprocess
import sys
import time
import tty

FEATURES = set(sys.argv[1:])
HOOK = sys.argv[sys.argv.index("--hook") + 1] if "--hook" in FEATURES else None


def show(text):
    os.write(1, text.replace("\n", "\r\n").encode())


def state(word):
    if "osc" in FEATURES:
        show(f"\x1b]7501;state={word}:app=tui\x1b\\")


def hook(name, **fields):
    if HOOK:
        subprocess.run(
            HOOK, shell=True, input=json.dumps({"hook_event_name": name, "session_id": "s1", **fields}).encode()
        )


def frame(footer):
    show(f"\n[{footer}]")


def wait_for(file):
    """Whether the file came before Esc or Ctrl-C did."""
    while not os.path.exists(file):
        if select.select([0], [], [], 0.02)[0] and os.read(0, 100) in (b"\x1b", b"\x03"):
            return False
    return True


def ask(command, announce=True):
    if announce:
        hook("PermissionRequest", tool_name="Bash", tool_input={"command": command})
    state("blocked:kind=permission")
    show(f"\nRun <{command}>?\n[1 yes, 2 no]")
    allowed = os.read(0, 100) == b"1"
    state("working")
    frame("busy")
    if allowed:
        subprocess.run(command, shell=True)
        hook("PostToolUse", tool_name="Bash", tool_input={"command": command})
    return allowed


def fail():
    with open("trouble") as trouble:
        hook("StopFailure", error="unknown", last_assistant_message=trouble.read())
    if "offer" in FEATURES:
        state("blocked")
        show("\nSwitch to a dearer model?\n[enter yes, esc no]")
        with open("offered", "ab") as offered:
            offered.write(os.read(0, 100))
    state("error")


def suspend_the_worker():
    """As a pause of the whole machine would, after the message went in and before the screen shows any work."""
    time.sleep(0.3)
    os.kill(os.getppid(), signal.SIGSTOP)
    time.sleep(3.5)
    os.kill(os.getppid(), signal.SIGCONT)
    time.sleep(0.3)


def turn(text):
    with open("turns.jsonl", "a") as log:
        print(json.dumps({"text": text, "argv": sys.argv[1:], "key": os.environ.get("TUI_API_KEY")}), file=log)
    hook("UserPromptSubmit", prompt=text)
    if text.startswith("suspend "):
        suspend_the_worker()
    state("working")
    frame("busy")
    if os.path.exists("trouble"):
        fail()
        return
    verb, _, rest = (text.splitlines()[-1] if text.startswith("[You were") else text).partition(" ")
    if verb == "pause":
        show("\n╭───────╮\n│ Press Enter to continue │\n╰───────╯")
        os.read(0, 100)
    if verb == "login":
        state("blocked:kind=auth")
        wait_for(rest)
        state("working")
    if verb == "shell":
        subprocess.run(rest, shell=True)
    if verb == "menu":
        show("\nWhich one?\n  1. Apples\n  2. Pears\nChoice: ")
        state("idle")
        rest = os.read(0, 1).decode()
    if verb == "confuse":
        hook("PermissionRequest", tool_name="Write", tool_input={"file_path": "config"})
        ask("touch config", announce=False)
    if verb == "crash":
        show("\nout of cheese")
        sys.exit(3)
    if (verb == "wait" and not wait_for(rest)) or (verb == "run" and not all(map(ask, rest.split(" then ")))):
        state("idle")  # and, like Claude Code, no hook
        return
    show(f"\nre: {rest}")
    if verb == "background":
        hook("Stop", last_assistant_message="started", background_tasks=[{"id": "t1", "command": "make"}])
        state("done")
        frame("ready")
        wait_for(rest)
        state("working")
    hook("Stop", last_assistant_message=f"re: {rest}")
    state("done")


def main():
    tty.setraw(0)
    if "first-run" in FEATURES:
        show("Welcome!\n\nThis is the very first start.\nThere is nothing to fill in here.\n")
        os.read(0, 100)
    if "--resume" in FEATURES and os.path.exists("lost"):
        sys.exit("no such conversation")
    show("\x1b[?2004h")
    for prompt in (word for word in sys.argv if word.startswith("say ")):
        turn(prompt)
        show("\n")
    state("idle")
    draft, pasted_at, unread = b"", 0.0, b""
    show("[ready]\n> ")
    while True:
        unread += os.read(0, 65536)
        while unread:
            if unread.startswith(b"\x1b[200~"):
                if b"\x1b[201~" not in unread:
                    break
                pasted, _, unread = unread[6:].partition(b"\x1b[201~")
                draft, pasted_at = draft + pasted, time.monotonic()
                show("(pasted)")
                if "repeat" in FEATURES and os.path.exists("turns.jsonl"):
                    state("done")
                continue
            key, unread = unread[:1], unread[1:]
            if key == b"\x15":
                draft = b""
                show("\r\x1b[K> ")
            elif key != b"\r":
                draft += key
                show(key.decode(errors="replace"))
            elif "deaf" not in FEATURES and not ("slow-enter" in FEATURES and time.monotonic() - pasted_at < 0.5):
                turn(draft.decode())
                draft = b""
                show("\n[ready]\n> ")


main()
