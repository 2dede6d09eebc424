"""What pairing writes into a config that a person has laid out in any of TOML's ways."""

import pytest

from roost.home.config_edits import edit_config
from roost.home.files import load_config
from roost.home.layout import Home
from roost.supervisor.features.outbound import pairing_codes, tables


def pair(document):
    tables.put(document, "channels", "telegram", {"agent": "assistant"})
    tables.allow(document, "telegram", "2")
    tables.notify_chat(document, "telegram:2", None)


@pytest.mark.parametrize(
    "before",
    [
        "[channels.telegram]  # mine\nallow = [1]",
        "[channels.telegram]\nallow = [\n  1,  # mine\n]\n\n[groups.a]\n",
        "[channels.telegram]\nallow = [1, 2]  # mine\n[notify.telegram]\nchat = 'telegram:1'\n",
        "[channels.telegram]\nallow = [1]  # mine\n[notify.desktop]\n[channels.slack]\n[notify.b]\nkind = 'desktop'\n",
        "channels.telegram.allow = [1]  # mine\nnotify.desktop.on = ['cap']\nmax_running = 2\n",
        "channels = { telegram = { allow = [1] } }  # mine\nnotify = { desktop = {} }\n",
        "[channels]\ntelegram = { allow = ['1'] }  # mine\n[notify]\ndesktop = {}\n",
    ],
)
def test_a_person_is_added_once_and_all_else_is_kept(tmp_path, before):
    (file := tmp_path / "config.toml").write_text(before)
    old = load_config(home := Home(tmp_path))
    edit_config(home, pair)
    once = file.read_text()
    edit_config(home, pair)
    new = load_config(home)
    assert file.read_text() == once and "# mine" in once and new.max_running == old.max_running
    assert (new.channels["telegram"].allow, new.channels["telegram"].agent) == (("1", "2"), "assistant")
    (added,) = (target for name, target in new.notify.items() if target != old.notify.get(name))
    assert (added.chat, added.on, len(new.notify)) == ("telegram:2", tables.CAUSES, len(old.notify) + 1)
    edit_config(home, lambda document: tables.stop_notifying(document, "telegram:2"))
    assert load_config(home).notify == old.notify


def test_a_code_is_found_however_it_is_sent_and_words_are_not_codes():
    code = pairing_codes.new_code()
    assert code != pairing_codes.new_code()
    for text in (code, f"/start {code}", f" {code.capitalize()}\n", f"`{code}`", f"it is *{code}*.", f"_{code}_"):
        assert pairing_codes.code_in(text) == code
    for text in ("pair-programmings", "pair-with-your-team", f"re{code}", f"{code}0"):
        assert pairing_codes.code_in(text) is None
