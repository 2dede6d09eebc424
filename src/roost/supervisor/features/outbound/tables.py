"""The changes to config.toml that add a channel, a person and a target."""

from collections.abc import Mapping
from itertools import count
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tomlkit import TOMLDocument

# Not `finished` or `scheduled`, or each reply that an assistant gives at the terminal would go to the phone too.
CAUSES = ("needs_person", "failed", "cap")


def put(document: "TOMLDocument", table: str, name: str, keys: Mapping[str, Any]) -> None:
    """Set keys in [table.name], which is made if it is missing. None removes a key."""
    import tomlkit

    rows = document.setdefault(table, {})
    if name not in rows:
        # Among dotted keys, a heading would take in the keys that follow it.
        is_dotted = any(key and key.key == table and key.is_dotted() for key, _ in document.body)
        row = tomlkit.inline_table() if is_dotted else dict[str, Any]()
        row.update({key: value for key, value in keys.items() if value is not None})
        rows[name] = row
        return
    for key, value in keys.items():
        if value is None:
            rows[name].pop(key, None)
        elif rows[name].get(key) != value:
            rows[name][key] = value


def allow(document: "TOMLDocument", channel: str, user: str) -> None:
    if user not in map(str, listed := document["channels"][channel].setdefault("allow", [])):
        listed.append(user)


def stop_notifying(document: "TOMLDocument", chat: str) -> None:
    for name in [name for name, row in document.get("notify", {}).items() if row.get("chat") == chat]:
        del document["notify"][name]
        if not document["notify"]:
            del document["notify"]


def notify_chat(document: "TOMLDocument", chat: str, causes: tuple[str, ...] | None) -> None:
    """Make a chat a target, named after its channel. If it is one already, only `causes` can change it."""
    targets, channel = document.get("notify", {}), chat.partition(":")[0]
    if name := next((name for name, row in targets.items() if row.get("chat") == chat), None):
        put(document, "notify", name, {"on": list(causes)} if causes else {})
        return
    names = (f"{channel[:26]}-{number}" if number > 1 else channel for number in count(1))
    name = next(name for name in names if name not in targets)
    put(document, "notify", name, {"chat": chat, "on": list(causes or CAUSES)})
