"""Writes into a DOCX, as ordinary text, what the converter would get wrong or drop: numbering, and equations."""

import io
import re
import zipfile
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

_STYLE_DEPTH = 20  # of styles that are based on others, which could form a loop
_ROMAN = {1000: "m", 900: "cm", 500: "d", 400: "cd", 100: "c", 90: "xc", 50: "l", 40: "xl", 10: "x"}
_ROMAN |= {9: "ix", 5: "v", 4: "iv", 1: "i"}


def spelled_out(file: io.BytesIO) -> io.BytesIO:
    with zipfile.ZipFile(file) as source, zipfile.ZipFile(changed := io.BytesIO(), "w") as target:
        parts = {name: source.read(name) for name in source.namelist() if name.endswith((".xml", ".rels"))}
        for name, data in parts.items():
            if re.fullmatch(r"word/document\d*\.xml", name):
                definitions = (parts.get(f"word/{part}.xml", b"<none/>") for part in ("numbering", "styles"))
                data = _Speller(*map(ElementTree.fromstring, (data, *definitions))).document()
            target.writestr(name, data)
    return changed


class _Speller:
    """A file holds no paragraph's number, only the rules by which to count. People cite clauses by those numbers."""

    def __init__(self, document: Element, numbering: Element, styles: Element) -> None:
        self._document = document
        self._w = w = document.tag.removesuffix("document")  # the namespace
        self._lists = {each.get(f"{w}numId"): each for each in numbering.iter(f"{w}num")}
        self._rules = {each.get(f"{w}abstractNumId"): each for each in numbering.iter(f"{w}abstractNum")}
        self._styles = {each.get(f"{w}styleId"): each for each in styles.iter(f"{w}style")}
        self._counts: dict[Element, dict[int, int]] = {}  # by level; lists with the same rules count together
        self._begun: set[tuple[Element, int]] = set()

    def document(self) -> bytes:
        for choice in self._document.findall(".//{*}AlternateContent/{*}Choice"):
            choice.clear()  # the converter reads the fallback, which has the same paragraphs
        for equation in self._document.findall(".//{*}oMathPara") + self._document.findall(".//{*}oMath"):
            self._make_run(equation, "[Equation]")
        for paragraph in self._document.findall(".//{*}p[{*}pPr]"):
            if paragraph.find("{*}pPr/{*}rPr/{*}del") is None and (label := self._label(paragraph)):
                paragraph.insert(1, self._make_run(Element(""), f"{label} "))
                paragraph[0].insert(0, unnumbered := Element(f"{self._w}numPr"))  # or it would be numbered twice
                for name in ("ilvl", "numId"):
                    SubElement(unnumbered, self._w + name, {f"{self._w}val": "0"})
        return bytes(ElementTree.tostring(self._document, "utf-8"))

    def _make_run(self, element: Element, text: str) -> Element:
        element.clear()
        element.tag = f"{self._w}r"
        SubElement(element, f"{self._w}t").text = text
        return element

    def _label(self, paragraph: Element) -> str:
        """Counts the paragraph, and returns its number as Word shows it, such as "2.1(a)"."""
        if (numbers := self._lists.get(self._setting(paragraph, "numId"))) is None:
            return ""
        rules = self._rules.get(self._value(numbers, "abstractNumId"), numbers)
        if shared := self._value(rules, "numStyleLink"):
            rules = next((each for each in self._rules.values() if self._value(each, "styleLink") == shared), rules)
        levels = {
            int(each.get(f"{self._w}ilvl", 0)): each for one in (rules, numbers) for each in one.iter(f"{self._w}lvl")
        }
        depth = int(self._setting(paragraph, "ilvl") or 0)
        if depth not in levels or self._value(levels[depth], "numFmt") == "bullet":
            return ""
        starts = {at: int(self._value(level, "start") or 0) for at, level in levels.items()}
        counts = self._counts[rules] = {at: n for at, n in self._counts.get(rules, {}).items() if at <= depth}
        counts[depth] = counts[depth] + 1 if depth in counts else starts[depth]
        restart = self._value(numbers, f"lvlOverride[@{self._w}ilvl='{depth}']/{{*}}startOverride")
        if restart and (numbers, depth) not in self._begun:
            self._begun.add((numbers, depth))
            counts[depth] = int(restart)
        label, is_legal = self._value(levels[depth], "lvlText"), levels[depth].find("{*}isLgl") is not None
        for at, level in levels.items():
            if at <= depth:
                style = "decimal" if is_legal else self._value(level, "numFmt")
                label = label.replace(f"%{at + 1}", _numeral(counts.setdefault(at, starts[at]), style))
        return label

    def _setting(self, paragraph: Element, name: str) -> str:
        """Returns a numbering setting of the paragraph, or else of its style."""
        holder, style = paragraph, self._value(paragraph, "pPr/{*}pStyle")
        for _ in range(_STYLE_DEPTH):
            if (value := self._value(holder, f"pPr/{{*}}numPr/{{*}}{name}")) or style not in self._styles:
                break
            holder, style = self._styles[style], self._value(self._styles[style], "basedOn")
        return value

    def _value(self, parent: Element, path: str) -> str:
        found = parent.find(f"{{*}}{path}")
        return "" if found is None else found.get(f"{self._w}val", "")


def _numeral(number: int, style: str) -> str:
    """Other scripts' numerals are given as digits."""
    if not (style.endswith(("Letter", "Roman")) and 0 < number < 4000):
        return {"none": "", "decimalZero": f"{number:02}"}.get(style, str(number))
    text = ""
    if style.endswith("Letter"):
        repeats, letter = divmod(number - 1, 26)
        text = chr(ord("a") + letter) * (repeats + 1)
    else:
        for worth, letters in _ROMAN.items():
            repeats, number = divmod(number, worth)
            text += letters * repeats
    return text.upper() if style.startswith("upper") else text
