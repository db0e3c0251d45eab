"""Follows one command through its wrappers, and checks each program on the way."""

import re
from collections.abc import Callable
from itertools import takewhile

from forewarn.serving.dangerous.files import CHECKS, found_by_find
from forewarn.serving.dangerous.network import SENDERS, check_sender, prints_secrets
from forewarn.serving.dangerous.paths import resolve
from forewarn.serving.dangerous.scope import NOTHING, Code, Scope, Stream, names
from forewarn.serving.dangerous.subcommands import PROGRAMS, check_subcommand
from forewarn.serving.dangerous.wrappers import (
    ASSIGNMENT,
    ELSEWHERE,
    given_code,
    program_name,
    wrapped,
)

Reader = Callable[[Code, Scope], None]

_MOVES = names("cd pushd chdir set-location sl")
_SETTERS = names("export set declare local readonly")
_LISTERS = names("ls dir gci get-childitem get-item")
_PASS_ON = names("cat tee sort uniq")
_EXEC = names("-exec -execdir -ok -okdir")
_CMD_VARIABLE = re.compile(r"%(\w+)%")
_REHEARSAL = re.compile(
    r"--help|-help|/\?|-whatif(?::\$true)?|--dry-?run(?:=(?!none|false)\w+)?|--pretend",
    re.IGNORECASE,
)


def run_command(words: list[str], scope: Scope, stdin: Stream, read: Reader) -> Stream:
    """Raises `Danger`, or returns what is known of the command's output."""
    scope.budget.spend(1 + len(words))
    settings = list(takewhile(ASSIGNMENT.match, words))
    if settings:
        words = words[len(settings) :]
        scope = scope.child() if words else scope
        _assign(settings, scope)
    if not words:
        return NOTHING
    if scope.variables:
        words = [_with_cmd_variables(word, scope) if "%" in word else word for word in words]
    program, arguments = program_name(words[0]), words[1:]
    if program in _MOVES:
        _move(arguments, scope)
    elif program in _SETTERS:
        _assign([word for word in arguments if ASSIGNMENT.match(word)], scope)
    elif program.startswith("$") and arguments[:1] == ["="]:
        scope.variables[words[0][1:]] = " ".join(arguments[1:])
    elif program in ("echo", "printf", "write-output"):
        return Stream(_printed(program, arguments))
    inner = wrapped(program, arguments)
    _check(program, arguments, len(inner), scope, stdin)
    if program == "find":
        return _find(arguments, scope, read)
    if inner:
        return _run_wrapped(program, arguments, inner, scope, stdin, read)
    if arguments or stdin.text:
        child = scope.child()
        for code in given_code(program, arguments, stdin.text, child):
            read(code, child)
    secret = stdin.secret or prints_secrets(program, arguments)
    return Stream(_output(program, arguments, scope, stdin), secret)


def _check(
    program: str, arguments: list[str], wrapped_words: int, scope: Scope, stdin: Stream
) -> None:
    if program not in CHECKS and program not in PROGRAMS and program not in SENDERS:
        return
    if any(map(_REHEARSAL.fullmatch, arguments)) or arguments[-1:] == ["-h"]:
        return
    if program in CHECKS:
        CHECKS[program](program, arguments, scope, stdin)
    if program in PROGRAMS:
        # The first wrapped word may be a script's name, as in `npm run db:reset`.
        check_subcommand(program, arguments[: len(arguments) - wrapped_words + 1], scope)
    if program in SENDERS:
        check_sender(program, arguments, stdin)


def _run_wrapped(
    program: str, arguments: list[str], inner: list[str], scope: Scope, stdin: Stream, read: Reader
) -> Stream:
    if program_name(inner[0]) not in _MOVES and not ASSIGNMENT.match(inner[-1]):
        scope = scope.child()
    own = arguments[: -len(inner)]
    if program in ELSEWHERE:
        scope.folder = ""
        _assign([word for word in own if ASSIGNMENT.match(word)], scope)
    if program in ("ssh", "watch") or (" " in inner[0] and len(inner) == 1):
        if stdin.text:
            run_command(" ".join(inner).split(), scope, stdin, read)
        read(Code("shell", " ".join(inner)), scope)
        return NOTHING
    if program in ("xargs", "parallel"):
        items = stdin.text.split()
        marks = [
            word[2:] or after
            for word, after in zip(own, arguments[1:], strict=False)
            if word[:2] == "-I"
        ]
        inner = _filled(inner, marks[0], items, scope) if marks else inner + items
        stdin = NOTHING
    return run_command(inner, scope, stdin, read)


def _find(arguments: list[str], scope: Scope, read: Reader) -> Stream:
    found = found_by_find(arguments, scope)
    words = iter(arguments)
    for word in words:
        if word in _EXEC:
            command = list(takewhile(lambda word: word not in (";", "+"), words))
            run_command(_filled(command, "{}", found, scope), scope.child(), NOTHING, read)
    return Stream("\n".join(found))


def _filled(words: list[str], mark: str, items: list[str], scope: Scope) -> list[str]:
    value = items[0] if len(items) == 1 else "{" + ",".join(items or ["$ITEM"]) + ",}"
    scope.budget.spend(sum(word.count(mark) for word in words) * len(value) // 20)
    return [word.replace(mark, value) for word in words]


def _with_cmd_variables(word: str, scope: Scope) -> str:
    return _CMD_VARIABLE.sub(lambda found: scope.variables.get(found[1], found[0])[:260], word, 4)


def _assign(settings: list[str], scope: Scope) -> None:
    for setting in settings:
        name, _, value = setting.partition("=")
        scope.variables[name] = value


def _move(arguments: list[str], scope: Scope) -> None:
    given = [
        word for word in arguments if word == "-" or (word[:1] != "-" and word.lower() != "/d")
    ]
    folder = resolve(given[0] if given else "~", scope.folder)
    scope.folder = folder if folder.startswith("/") and given != ["-"] else ""


def _printed(program: str, arguments: list[str]) -> str:
    words = [word for word in arguments if word not in ("-e", "-n", "--")]
    if program == "printf" and words and "%s" in words[0]:
        words = (
            ["\n".join(words[1:])]
            if words[0].startswith("%s")
            else [words[0].replace("%s", " ".join(words[1:]), 1)]
        )
    return " ".join(words).replace("\\n", "\n")


def _output(program: str, arguments: list[str], scope: Scope, stdin: Stream) -> str:
    if program == "pwd":
        return scope.folder or "."
    if program in _LISTERS and "-filter" not in (options := [w.lower() for w in arguments]):
        folders = [word for word in options if not word.startswith("-")]
        return f"{folders[0]}/*" if len(folders) == 1 else ""
    return stdin.text if program in _PASS_ON else ""
