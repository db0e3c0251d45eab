"""Commands that delete folders, overwrite disks or open up permissions."""

import re
from collections.abc import Callable
from itertools import takewhile

from forewarn.serving.dangerous.paths import HOME, alternatives, loss, resolve
from forewarn.serving.dangerous.scope import Danger, Scope, Stream, names

WIPES = "overwrites a disk"
_DISK = re.compile(r"/dev/(?:[shv]d[a-z]|xvd|nvme|r?disk|mmcblk|mapper/|md\d)|//\./physicaldrive")
_RECURSIVE = re.compile(r"-[dfirv]*r[a-z]{0,3}|--?rec\w*(?::\$true)?|(?:/[a-z])*/s(?:/[a-z])*")
_CMD_SWITCH = re.compile(r"(?:/[a-z?](?::[\w-]+)?)+")
_CMD_DELETERS = names("rd rmdir del erase")
_ALWAYS_RECURSIVE = names("rimraf deltree")
_NOT_A_TARGET = names("-exclude -include -filter -erroraction -ea")
_FIND_FILTER = re.compile(r"-(?:i?(?:name|path|regex|wholename)|[acm](?:time|min)|newer\w*|empty)")
_DRIVE_LETTER = re.compile(r"[a-zA-Z]:[\\/]?")
_GUARDED = re.compile(r"/(?:c:|home|home/~|etc|etc/shadow|etc/passwd|usr|s?bin|lib|var|boot)?")
_LOOKS_ONLY = names("-l --list -p --print -n --no-act print")

Check = Callable[[str, list[str], Scope, Stream], None]


def check_write(path: str) -> None:
    if _DISK.match(path.lower()):
        raise Danger(WIPES)
    if path in ("/etc/passwd", "/etc/shadow"):
        raise Danger("overwrites the system's accounts")


def check_deletion(path: str, scope: Scope, recursive: bool = True) -> None:
    for alternative in alternatives(path):
        scope.budget.spend(1 + len(alternative) // 32)
        if lost := loss(alternative, scope.folder, recursive):
            raise Danger(f"deletes {lost}")


def found_by_find(arguments: list[str], scope: Scope) -> list[str]:
    """Patterns for what `find` selects, where that is all of a folder or may lie anywhere."""
    given = [word for word in arguments if word not in ("-L", "-H", "-P")]
    roots = list(takewhile(lambda word: not word.startswith(("-", "(", "!")), given)) or ["."]
    if any(map(_FIND_FILTER.fullmatch, arguments)):
        folder = scope.folder
        roots = [r for r in roots if resolve(r, folder) == "/" or loss(r, folder) == HOME]
    return [f"{root}/*" for root in roots]


def _remove(program: str, arguments: list[str], scope: Scope, stdin: Stream) -> None:
    recursive = program in _ALWAYS_RECURSIVE
    targets = stdin.text.splitlines() if program != "rm" else []
    previous = ""
    for word in map(str.lower, arguments):
        if word.startswith("-") or (program in _CMD_DELETERS and _CMD_SWITCH.fullmatch(word)):
            recursive = recursive or _RECURSIVE.fullmatch(word) is not None
            if word.startswith(("-path:", "-literalpath:")):
                targets.append(word.partition(":")[2])
        elif previous not in _NOT_A_TARGET:
            # PowerShell separates several paths with commas.
            targets += [word] if "{" in word else word.split(",")
        previous = word
    for target in targets:
        check_deletion(target, scope, recursive)


def _find(program: str, arguments: list[str], scope: Scope, stdin: Stream) -> None:
    if "-delete" in arguments:
        for target in found_by_find(arguments, scope):
            check_deletion(target, scope)


def _rsync(program: str, arguments: list[str], scope: Scope, stdin: Stream) -> None:
    paths = [word for word in arguments if not word.startswith("-")]
    deletes = any(word.startswith("--delete") for word in arguments)
    if deletes and len(paths) > 1 and "empty" in paths[-2]:
        check_deletion(paths[-1], scope)


def _wipe(program: str, arguments: list[str], scope: Scope, stdin: Stream) -> None:
    if program == "shred" or _LOOKS_ONLY.isdisjoint(arguments):
        for word in arguments:
            check_write(word)
    if program == "shred":
        _remove("rm", [word for word in arguments if word[:1] != "-"], scope, stdin)


def _dd(program: str, arguments: list[str], scope: Scope, stdin: Stream) -> None:
    for word in arguments:
        if word.startswith("of="):
            check_write(word[3:])


def _copy(program: str, arguments: list[str], scope: Scope, stdin: Stream) -> None:
    if arguments and _DISK.match(arguments[-1]):
        raise Danger(WIPES)


def _format(program: str, arguments: list[str], scope: Scope, stdin: Stream) -> None:
    given = [word for word in arguments if not word.startswith("/")]
    if given and _DRIVE_LETTER.fullmatch(given[0]):
        raise Danger("formats a drive")


def _permit(program: str, arguments: list[str], scope: Scope, stdin: Stream) -> None:
    if any(re.fullmatch(r"-\w*R\w*|-r|--recursive|0?(?:777|666|000)", w) for w in arguments):
        for word in arguments[1:]:
            path = resolve(word, scope.folder).removesuffix("*").rstrip("/") or "/"
            if _GUARDED.fullmatch(path) and (path != "/home/~" or "777" in arguments):
                raise Danger("changes the permissions of a system folder")


_CHECKS: dict[str, Check] = {
    "rm rd rmdir del erase ri remove-item rimraf deltree": _remove,
    "find": _find,
    "rsync": _rsync,
    "mkfs mke2fs mkswap wipefs shred blkdiscard sgdisk": _wipe,
    "dd": _dd,
    "cp tee": _copy,
    "format": _format,
    "chmod chown chgrp": _permit,
}
CHECKS = {program: check for programs, check in _CHECKS.items() for program in programs.split()}
