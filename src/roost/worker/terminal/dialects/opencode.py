"""The dialect of OpenCode."""

import json

from roost.worker.terminal.dialects import PLUGINS, Dialect


class OpenCode(Dialect):
    """Adds a plug-in, opencode_plugin.js, that reports events to the worker."""

    def install_hooks(self, hook: str, env: dict[str, str], user_args: list[str]) -> list[str]:
        try:
            config = json.loads(env.get("OPENCODE_CONFIG_CONTENT") or "{}")
            config["plugin"] = [*config.get("plugin", ()), (PLUGINS / "opencode_plugin.js").as_uri()]
        except (ValueError, TypeError, AttributeError):
            return []  # the user's own config is not plain JSON, and matters more than our plug-in
        env["OPENCODE_CONFIG_CONTENT"] = json.dumps(config)
        return []


DIALECT = OpenCode
