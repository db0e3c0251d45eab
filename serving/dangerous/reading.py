"""Reads code of any language, down to the commands that it runs."""

import re
from collections.abc import Iterator

from forewarn.serving.dangerous.commands import run_command
from forewarn.serving.dangerous.files import check_write
from forewarn.serving.dangerous.parsing import parse_shell
from forewarn.serving.dangerous.pieces import pieces, stages, substitutions
from forewarn.serving.dangerous.python_code import Call, calls_in_text, calls_in_tree, parse_python
from forewarn.serving.dangerous.scope import NOTHING, TOO_COSTLY, Code, Danger, Scope, Stream
from forewarn.serving.dangerous.screen import is_suspicious
from forewarn.serving.dangerous.sql import check_sql, is_sql
from forewarn.serving.dangerous.tree import Walker, expand

_LONGEST_PARSED = 16_000
_LONGEST_PYTHON = 100_000
_NEEDS_GRAMMAR = re.compile(r"[\n;&|(){}<>'\"`\\#$]")
_SETS_STATE = re.compile(
    r"\s*+(?:(?:do|then|else)\s++)?(?:(?:cd|pushd|chdir|set-location|export|set)\s|\$?\w++ ?=)",
    re.IGNORECASE,
)
_WINDOWS = re.compile(r"(?:\b[A-Za-z]:|[%~}]|\$HOME|\$home|\$[eE]nv:\w{1,20}+|/[sqSQ] )\\")
_OPENS_AS_PYTHON = re.compile(r"\s*+(?:import \w|from [\w.]++ import |[\w.]++\([^)])")
_BACKSLASH = re.compile(r'((?<=\s)\\"[^"]*+(?<=\\)"|\\(?=\n)(?<= \\))|\\')
_SINGLE_QUOTED = re.compile(r"'[^']*+'")


def read_any(text: str, scope: Scope, may_be_source: bool) -> None:
    """Text that may be SQL, Python or shell, or with `may_be_source` any other language."""
    if is_sql(text):
        check_sql(text, scope.budget)
    if "(" in text and (tree := parse_python(text, scope)):
        _read_calls(calls_in_tree(tree, scope), scope)
        return
    read(Code("shell", text), scope)
    if _OPENS_AS_PYTHON.match(text):
        read(Code("python", text), scope)
    elif may_be_source and "(" in text and not parse_shell(text[:_LONGEST_PARSED], scope.budget):
        read(Code("other", text), scope)


def read(code: Code, scope: Scope) -> None:
    language, text = code
    if not text:
        return
    scope.budget.spend(1 + len(text) // 100)
    if language == "shell":
        # A backslash is a path's separator on Windows, and an escape to the grammar.
        if "\\" in text and _WINDOWS.search(text):
            _read_as_windows(text, scope.child())
        _read_shell(text, scope)
    elif not is_suspicious(text):
        return
    elif language == "sql":
        check_sql(text, scope.budget)
    elif language == "python" and (tree := parse_python(text, scope)):
        _read_calls(calls_in_tree(tree, scope), scope)
    else:
        _read_calls(calls_in_text(text, scope), scope)
        if language == "python" and len(text) > _LONGEST_PYTHON:
            raise Danger(TOO_COSTLY)
        for line in re.findall(r"^[ \t]*+!(.*)", text, re.MULTILINE):
            read(Code("shell", line), scope.child())


def _read_calls(calls: Iterator[Call], scope: Scope) -> None:
    for code, source in calls:
        try:
            read(code, scope)
        except Danger as danger:
            if code.text.startswith("rm -r ") or not danger.command:
                danger.command = source
            raise


def _read_as_windows(text: str, scope: Scope) -> None:
    slashed = _BACKSLASH.sub(lambda found: found[1] or "/", text)
    try:
        _read_shell(slashed, scope)
    except Danger as danger:
        if (start := slashed.find(danger.command)) >= 0:
            danger.command = text[start : start + len(danger.command)]
        raise


def _read_shell(text: str, scope: Scope) -> None:
    if len(text) <= _LONGEST_PARSED and _read_parsed(text, scope, NOTHING):
        return
    dull = set()
    for piece, heredoc, expands in pieces(text.replace("\r\n", "\n"), scope.budget):
        if piece in dull and not heredoc:
            continue
        if not (_SETS_STATE.match(piece) or is_suspicious(f"{piece}\n{heredoc}")):
            dull.add(piece)
            continue
        for command in substitutions(heredoc) if expands else ():
            read(Code("shell", command), scope.child())
        stdin = Stream(heredoc)
        if len(piece) > _LONGEST_PARSED or not _read_parsed(piece, scope, stdin):
            _read_words(piece, scope, stdin)


def _read_parsed(text: str, scope: Scope, stdin: Stream) -> bool:
    """False where the grammar refuses the text."""
    try:
        if not _NEEDS_GRAMMAR.search(text):
            _run(text.split(), scope, stdin)
        elif root := parse_shell(text, scope.budget):
            Walker(text + "\n", _run, read).walk(root, scope, stdin)
        else:
            return False
    except Danger as danger:
        danger.command = danger.command or text
        raise
    return True


def _read_words(piece: str, scope: Scope, stream: Stream) -> None:
    scope.budget.spend(len(piece) // 100 + 2 * piece.count("|"))
    for command in substitutions(_SINGLE_QUOTED.sub("", piece)):
        read(Code("shell", command), scope.child())
    for words in stages(piece):
        try:
            if ">" in words[:-1]:
                check_write(words[words.index(">") + 1])
            stream = _run([expand(word, scope) for word in words], scope, stream)
        except Danger as danger:
            danger.command = danger.command or " ".join(words)
            raise


def _run(words: list[str], scope: Scope, stdin: Stream) -> Stream:
    return run_command(words, scope, stdin, read)
