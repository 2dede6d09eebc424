"""The dialect of Aider."""

import argparse
import shlex
import sys
import uuid

from roost.worker.terminal.dialects import PLUGINS, Dialect

# As variables, they outrank its config files and yield to the user's flags.
_DEFAULTS = {
    "AIDER_AUTO_COMMITS": "false",
    "AIDER_DIRTY_COMMITS": "false",
    "AIDER_CHECK_UPDATE": "false",
    "AIDER_ANALYTICS": "false",  # or it might stop to ask for consent
    "AIDER_SHOW_RELEASE_NOTES": "false",  # these two offer to open a browser
    "AIDER_SHOW_MODEL_WARNINGS": "false",
    "AIDER_DETECT_URLS": "false",  # a link in a message would lead to an offer to install a browser
    "AIDER_PRETTY": "true",  # the profile's rules and keys need these four
    "AIDER_FANCY_INPUT": "true",
    "AIDER_MULTILINE": "false",
    "AIDER_VIM": "false",
}


class Aider(Dialect):
    """Gives each conversation a history of its own, and makes aider_hook.py the command for notifications."""

    def install_hooks(self, hook: str, env: dict[str, str], user_args: list[str]) -> list[str]:
        for name, value in _DEFAULTS.items():
            env.setdefault(name, value)
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--chat-history-file", nargs="?")
        history = parser.parse_known_args(user_args)[0].chat_history_file
        history = history or f"{env.get('HOME', '.')}/.aider/roost/{uuid.uuid4()}.md"
        events = f"{history}.jsonl"
        notify = shlex.join([sys.executable, "-I", "-S", str(PLUGINS / "aider_hook.py"), history, events, hook])
        files = ["--chat-history-file", history, "--analytics-log", events]
        return [*files, "--notifications", "--notifications-command", notify]


DIALECT = Aider
