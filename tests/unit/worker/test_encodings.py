"""Text in any common encoding is read as its text, and an edit changes nothing else."""

import pytest

from harness import needs_chardetng
from roost.core import text
from roost.core.jobs import Basis
from roost.core.tools import EditFile, ReadFile, WriteFile
from roost.worker.editing import edit_file, write_file
from roost.worker.reading import read_file
from roost.worker.textfile import ToolError

SAMPLES = {
    "cp1252": "Größe prüfen, bitte “sofort”",
    "cp1250": "Příliš žluťoučký kůň",
    "cp1251": "Проверка настроек сервера",
    "koi8-r": "Проверка настроек сервера",
    "cp1253": "Καλημέρα κόσμε",
    "cp932": "①ファイルを保存しました",
    "euc-jp": "ファイルを保存しました",
    "gbk": "读取配置文件",
    "big5": "讀取設定檔案",
    "cp949": "설정을 읽습니다",
    "utf-16": "Zoë 設定",
    "utf-8-sig": "Zoë 設定",
}


def edit(path, old, new, **options):
    return edit_file(EditFile(str(path), old, new, **options), Basis())[0]


@pytest.mark.parametrize("before", [0, 40_000], ids=["early", "late"])
@pytest.mark.parametrize("encoding", SAMPLES)
def test_a_file_is_read_as_its_text_and_keeps_its_encoding(tmp_path, encoding, before):
    words, path, start = SAMPLES[encoding], tmp_path / "main.c", "int n;\n" * before
    path.write_text(f"{start}// {words}\n", encoding)
    assert text.decode(path.read_bytes()).removeprefix(start) == f"// {words}\n"
    assert read_file(ReadFile(str(path), offset=before + 1), 60)[0] == f"// {words}\n"
    edit(path, f"// {words}", f"/* {words} */")
    assert path.read_bytes() == f"{start}/* {words} */\n".encode(encoding)


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        *(("cp1252", words) for words in ("déjà vu", "½ cup", "¿Qué tal?")),
        *(("cp1250", words) for words in ("Łódź", "Dziękuję bardzo")),
        ("cp1251", "Привет, мир"),
        ("cp1254", "// dosyayı aç"),  # noqa: RUF001
    ],
)
@needs_chardetng
def test_a_few_words_are_enough(encoding, words):
    assert text.decode(f"{words}\n".encode(encoding)) == f"{words}\n"


def test_an_edit_keeps_the_bytes_of_other_lines_and_refuses_what_the_encoding_lacks(tmp_path):
    as_windows_spells_it = b"\xfb\xfc" + "橋さんの設定を読み込みます\r\n".encode("cp932")
    (path := tmp_path / "notes").write_bytes(as_windows_spells_it + b"one\r\n")
    with pytest.raises(ToolError, match=r"Nothing was written .* cp932, which has no 'ñ'"):
        edit(path, "one", "año")
    edit(path, "one", "二")
    assert path.read_bytes() == as_windows_spells_it + "二\r\n".encode("cp932")


def test_line_ends_change_only_when_they_are_the_edit_and_no_change_is_reported_as_one(tmp_path):
    (path := tmp_path / "go.sh").write_bytes(b"one\r\ntwo\r\n")
    report, _ = write_file(WriteFile(str(path), "one\ntwo\n"), Basis(), str(tmp_path / "backup"))
    assert report.startswith("Nothing changed") and "CRLF" in report
    for old, new, result in (("\r\n", "\n", b"one\ntwo\n"), ("\n", "\r\n", b"one\r\ntwo\r\n")):
        assert edit(path, old, new, replace_all=True).startswith("Edited") and path.read_bytes() == result
        with pytest.raises(ToolError, match="Nothing changed"):
            edit(path, old, new, replace_all=True)
