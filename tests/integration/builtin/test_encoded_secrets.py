"""Secrets in files that are not UTF-8 are masked too."""

import pytest

from roost.testing import call


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-32"])
def test_a_secret_in_another_encoding_is_masked_however_it_is_read(roost, encoding):
    (roost.work / ".env").write_text("# Schlüssel für die Datenbank\nDB_PASSWORD=größe-Xk29fLq81Zr7\n", encoding)
    read, printed = roost.results(call("read_file", path=".env"), call("exec", command="cat .env"))
    printed = printed.replace("\0", "")
    assert "Schlüssel" in read and "DB_PASSWORD" in printed and "Xk29fLq81Zr7" not in read + printed
