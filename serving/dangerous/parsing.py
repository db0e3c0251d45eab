"""The shell's grammar, within a limit on its time."""

import threading
from time import thread_time

import tree_sitter_bash
from tree_sitter import Language, Node, Parser, Point

from forewarn.serving.dangerous.scope import TOO_COSTLY, Budget, Danger

_BASH = Language(tree_sitter_bash.language())
_CHUNK = 256
# The parser's time on a broken pipeline grows with the square of its length, and is spent after
# the last byte was read, where the clock below cannot end it.
_MOST_PIPES = 400


class _Parsers(threading.local):
    def __init__(self) -> None:
        self.parser = Parser(_BASH)


_PARSERS = _Parsers()


def parse_shell(text: str, budget: Budget) -> Node | None:
    """The tree, whose offsets count characters. None where the grammar refuses the text."""
    if text.count("|") > _MOST_PIPES:
        return None
    source = text.encode("ascii", "replace") + b"\n"
    deadline = thread_time() + budget.parser_seconds

    def read(offset: int, _: Point) -> bytes:
        return source[offset : offset + _CHUNK] if thread_time() < deadline else b""

    parser = _PARSERS.parser
    root = (parser.parse(source) if len(source) <= _CHUNK else parser.parse(read)).root_node
    budget.parser_seconds = deadline - thread_time()
    if budget.parser_seconds <= 0:
        raise Danger(TOO_COSTLY)
    budget.spend(root.descendant_count // 4)
    return None if root.has_error else root
