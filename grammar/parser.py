"""Text to statements: scan, run the LALR parser on each statement, and bound its depth."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import lark
from lark.lexer import Lexer

from pdekern.grammar.builder import Builder
from pdekern.grammar.mistakes import check_tokens, explain
from pdekern.grammar.tokens import scan
from pdekern.grammar.tree import Node

MAX_NESTING = 50  # levels of the tree; it lets every later stage recurse


def parse(text: str) -> tuple[Node, ...]:
    """The statements of a model, in order. Raises `ModelError` for text that is not in the language."""
    parser, statements = _parser(), []
    terminals = {terminal.pattern.value: terminal.name for terminal in parser.terminals}
    for tokens in scan(text):
        check_tokens(tokens)
        stream: Any = [lark.Token(terminals.get(t.kind, t.kind), t, i) for i, t in enumerate(tokens)]
        try:
            statement: Any = parser.parse(stream)
        except lark.UnexpectedToken as failure:
            raise explain(tokens, failure.token.start_pos) from None
        _check_nesting(statement, 0)
        statements.append(statement)
    return tuple(statements)


class _Scanned(Lexer):
    """Hands Lark the tokens that `scan` has made."""

    def __init__(self, _configuration: object) -> None:
        pass

    def lex(self, tokens: Any) -> Iterator[lark.Token]:  # type: ignore[override]
        return iter(tokens)


@cache
def _parser() -> lark.Lark:
    rules = Path(__file__).with_name("model.lark").read_text(encoding="utf-8")
    return lark.Lark(rules, parser="lalr", lexer=_Scanned, transformer=Builder(), keep_all_tokens=True)


def _check_nesting(node: Node, depth: int) -> None:
    if depth > MAX_NESTING:
        raise node.span.error(
            f"this is nested more than {MAX_NESTING} levels deep", "Remove brackets, or multiply out."
        )
    for child in node.children():
        _check_nesting(child, depth + 1)
