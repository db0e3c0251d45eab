"""Splits shell text into pipelines without the grammar, for text that is broken or very long."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from forewarn.serving.dangerous.scope import Budget, Danger
from forewarn.serving.dangerous.screen import FORK_BOMB, FORKS, has_fork_bomb

_WORK_PER_PIECE = 0.5
_BRACKETS = r"\((?:[^()]++|\((?:[^()]++|\([^()]*+\))*+\))*+\)"
_SUBSTITUTION = re.compile(rf"\\.|\$(?P<round>{_BRACKETS})|(?P<ticks>`[^`]*+`)", re.DOTALL)
_HEREDOC = re.compile(r"(?<!<)<<-?[ \t]*+(?P<quote>[\"'\\]?)(?P<end>[A-Za-z_][\w.-]*+)[\"']?")


def _pattern(never_quoted: str) -> re.Pattern[str]:
    return re.compile(
        r"(?P<text>(?:[^\n;&|(){}'\"`\\#<$]++|\\.|(?<=[<>])&|&>|(?<=\S)#|\|(?!\|)&?\s*+"
        rf"|'[^'{never_quoted}]*+'|\"(?:[^\"\\{never_quoted}]++|\\.)*+\"|`[^`{never_quoted}]*+`"
        rf"|[$<]{_BRACKETS}|\{{[^\s{{}}]*+\}}|\$|<<<|<(?!<))*+)"
        rf"(?:(?P<heredoc>{_HEREDOC.pattern})|#[^\n]*+|(?P<open>['\"`])|\|\||[;&(){{}}]++|.|\Z)",
        re.DOTALL,
    )


_PIECE = _pattern("")
_PIECE_IN_LINE = _pattern(r"\n")
_WORD = re.compile(r"(?:[^\s|<>'\"\\]++|\\.|'[^']*+'|\"(?:[^\"\\]++|\\.)*+\")++|[|<>]", re.DOTALL)
_QUOTED = re.compile(r"'([^']*+)'|\"((?:[^\"\\]++|\\.)*+)\"|\\(.)", re.DOTALL)


class Piece(NamedTuple):
    text: str
    heredoc: str = ""
    expands: bool = False
    """Whether substitutions in the heredoc run."""


def pieces(text: str, budget: Budget, in_line: bool = False) -> Iterator[Piece]:
    """A quote that is never closed is left out. Then no quote is trusted past its line's end."""
    match = (_PIECE_IN_LINE if in_line else _PIECE).match
    has_bomb = has_fork_bomb(text)  # it would be split like any other function
    position, head, unclosed = 0, "", False
    body, expands, line_end, resume = "", False, -1, 0
    while position < len(text) and (found := match(text, position)):
        budget.spend(_WORK_PER_PIECE)
        if has_bomb and (
            bomb := FORK_BOMB.match(text, found.end("text") - len(found["text"].lstrip()))
        ):
            raise Danger(FORKS, bomb[0])
        position = found.end()
        head += found["text"]
        if found["heredoc"]:
            if position > line_end:
                line_end = resume = (text.find("\n", position) + 1) or len(text) + 1
            end = _end_of_heredoc(text, found["end"], resume)
            body, expands = body + text[resume:end], not found["quote"]
            resume = (text.find("\n", end) + 1) or len(text)
            continue
        if found["open"]:
            unclosed = True
            continue
        if head:
            yield Piece(head, body, expands)
        head = body = ""
        if position == line_end:
            position = resume
    if head:
        yield Piece(head, body, expands)
    if unclosed and not in_line:
        yield from pieces(text, budget, in_line=True)


def _end_of_heredoc(text: str, word: str, start: int) -> int:
    """Where the line with the closing word starts."""
    place = text.find(word, start)
    while place >= 0:
        line = text.rfind("\n", 0, place) + 1
        end = (text.find("\n", place) + 1) or len(text)
        if text[line:end].strip() == word:
            return line
        place = text.find(word, end)
    return len(text)


def substitutions(text: str) -> list[str]:
    """The commands in `$(…)` and backticks, in text where quotes mean nothing."""
    if "$(" not in text and "`" not in text:
        return []
    return [
        (inner or ticks)[1:-1] for inner, ticks in _SUBSTITUTION.findall(text) if inner or ticks
    ]


def stages(text: str) -> list[list[str]]:
    """The words of each command of a pipeline, without their quotes."""
    commands: list[list[str]] = [[]]
    for word in _WORD.findall(text):
        if word == "|":
            commands.append([])
        else:
            commands[-1].append(_QUOTED.sub(lambda part: part[part.lastindex or 0], word))
    return commands
