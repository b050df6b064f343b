"""Pasted Unicode to the few characters that the scanner knows, keeping each one's original column."""

import re
import unicodedata
from dataclasses import dataclass

from pdekern.grammar.tree import Span

SUPERSCRIPT_DIGITS = "⁰¹²³⁴⁵⁶⁷⁸⁹"
FRACTIONS = "¼½¾⅐⅑⅒⅓⅔⅕⅖⅗⅘⅙⅚⅛⅜⅝⅞"
_SUBSCRIPT_LETTERS = "ₐₑₒₓₕₖₗₘₙₚₛₜᵢᵣᵤᵥⱼᵦᵧᵨᵩᵪ"
_LOOKALIKES = {
    **dict.fromkeys("−‐‑‒–—", "-"),
    **dict.fromkeys("·⋅∙•×∗\N{INVISIBLE TIMES}", "*"),
    **dict.fromkeys("÷∕⁄", "/"),
    **dict.fromkeys("′’", "'"),
    **dict.fromkeys("“”", '"'),
    **dict.fromkeys("≤⩽", "<="),
    **dict.fromkeys("≥⩾", ">="),
    **dict.fromkeys("∼˜", "~"),
    "ˆ": "^",
    "∆": "Δ",
    "∈": " in ",
}


@dataclass(frozen=True)
class Line:
    number: int
    original: str
    text: str
    columns: tuple[int, ...]  # for each character of `text`, where it stood in `original`

    def span(self, start: int, end: int) -> Span:
        first = self.columns[start]
        # Dropped characters belong to the token before them, so that they never part it from a bracket.
        after = self.columns[end] if end < len(self.columns) else len(self.original) + 1
        return Span(self.number, first, max(after - first, 1), self.original)


def lines_of(text: str) -> list[Line]:
    lines = []
    for number, original in enumerate(re.split("\r\n|[\n\r\x85\u2028\u2029]", text), start=1):
        pieces = [
            _plain(character, before) for character, before in zip(original, " " + original, strict=False)
        ]
        columns = tuple(column for column, piece in enumerate(pieces, start=1) for _ in piece)
        lines.append(Line(number, original, "".join(pieces), columns))
    return lines


def _plain(character: str, before: str) -> str:
    if character.isspace():
        return " "
    if character.isascii():
        return character
    if character in _LOOKALIKES:
        return _LOOKALIKES[character]
    if unicodedata.category(character) == "Cf":  # byte order marks, soft hyphens, zero-width spaces
        return ""
    # NFKC would turn x² into the name x2, and 1½ into 11/2.
    if unicodedata.decomposition(character).startswith(("<super>", "<fraction>")):
        return character
    plain = "".join(_LOOKALIKES.get(part, part) for part in unicodedata.normalize("NFKC", character))
    opens_subscript = character in _SUBSCRIPT_LETTERS and before not in _SUBSCRIPT_LETTERS + "_"
    return "_" + plain if opens_subscript else plain
