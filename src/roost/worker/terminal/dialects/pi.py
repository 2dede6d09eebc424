"""The dialect of pi."""

from roost.worker.terminal.dialects import PLUGINS, Dialect


class Pi(Dialect):
    """Adds an extension, pi_extension.js, that reports events to the worker."""

    def install_hooks(self, hook: str, env: dict[str, str], user_args: list[str]) -> list[str]:
        return ["-e", str(PLUGINS / "pi_extension.js")]


DIALECT = Pi
