"""The `[notify]` tables of config.toml."""

import pytest

from roost import RoostError
from roost.home.files import load_config
from roost.home.layout import Home


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        ("[notify.pager]", "kind: set it to one of desktop"),
        ("[notify.desktop]\non = ['finish']", "did you mean 'finished'"),
        ("[notify.desktop]\nurl = 'http://127.0.0.1/x'", "unknown key 'url'"),
        ("[notify.webhook]\nurl = 'http://127.0.0.1/x'", "needs token_env"),
        ("[notify.ntfy]\nurl = 'http://127.0.0.1'", "end it with the topic"),
        ("[notify.ntfy]\nurl = 5", "url: expected `str`"),
        ("[notify.phone]\nchat = 'telegram:1'", "CHANNEL:CHAT_ID"),
        ("[channels.slack]\n[notify.me]\nchat = 'slack:U1'", "that is a user"),
        ("[notify.apprise]\nurl = 'tgram://the-token/1'", "unknown key 'url'"),
        ("[notify.apprise]\nurl_env = 'tgram://the-token/1'", "url_env: .* never goes in this file"),
        ("[channels.mine]\nkind = 'a b'", "or the kind of a plug-in"),
        ("[channels.plugin]\ntoken_env = '1:the-token'", "never goes in this file"),
        ("[notify]\ndesktop = true", "only tables"),
        ("[channels.telegram]\ntoken = '1:the-token'", "did you mean 'token_env'"),
        ("[channels.telegram]\ntoken_env = '1:the-token'", "never goes in this file"),
        ("[channels.telegram]\nallow = ['@someone']", "list user ids"),
        ("[channels.slack]\nagent = 'a'\nblueprint = 'b/c:1'", "keep one"),
        ("[channels.'a:b']\nkind = 'slack'", "its name must be"),
    ],
)
def test_a_bad_table_is_refused_with_the_fix(tmp_path, config, problem):
    (tmp_path / "config.toml").write_text(config)
    with pytest.raises(RoostError, match=problem) as refusal:
        load_config(Home(tmp_path))
    assert "the-token" not in str(refusal.value)
