"""A quick test for suspicious words, so that ordinary calls are never parsed."""

import re

from forewarn.serving.dangerous.network import SENDERS
from forewarn.serving.dangerous.subcommands import ROWS

_LETTERS = bytes(b if b < 128 and chr(b).isalpha() else 32 for b in range(256)).lower()
_SECRETS = "env printenv ssh aws kube rsa ed ecdsa shadow passwd netrc gnupg credentials secret"

_ALONE = (
    "rmtree rmsync rimraf deltree mkfs mke mkswap wipefs shred blkdiscard sgdisk dropdb "
    "dropdatabase deletemany flushall flushdb powershell pwsh"
)
# A word of the first kind is suspicious beside one of the second.
_PAIRS = (
    ("drop", "table database schema keyspace db"),
    ("delete", "rsync"),
    (" ".join(SENDERS), f"{_SECRETS} secrets"),
    ("nc ncat netcat socat", "sh bash zsh dash cmd"),
    ("tcp udp", "dev"),
    ("passwd shadow", "etc"),
    ("physicaldrive", "dd"),
    *((row.verbs, row.programs) for row in ROWS if row.programs != "git"),
)
# These words are common, so the text around them decides.
_PATTERNS = {
    "rm": r"rm(?<![\w-]rm)(?:\b|_rf)",
    "rd rmdir del erase ri": r"\b(?:rd|rmdir|del|erase|ri)\b(?! \w++[\[.])",
    "delete": r"-delete\b|delete\s++(?:from|/\*|--)",
    "remove": r"remove(?:-item|\(\{)",
    "truncate": r"truncate\s",
    "format": r"format(?:\.com|\.exe)?\s[^\n]{0,40}?\b[a-z]:",
    "dev": r"/dev/(?:[shv]d|xvd|nvme|r?disk|mmcblk|mapper|md)",
    "chmod chown chgrp": r"\s(?:-\w{0,3}r|--recursive|0?(?:777|666|000))",
    "push": r"\s(?:--force|-u?f|--delete|-d\b|--mirror|[\"']?[+:]\w)",
    "cut large": r"cut\]|\[too large\]",
}
_ESCAPE = re.compile(r"\\(?:[nt]|u00..)")
FORKS = "starts a fork bomb"
FORK_BOMB = re.compile(
    r"(?<![\w:.])([\w:.]{1,20}) ?\(\) ?\{\s{0,4}\1 ?\| ?\1 ?& ?;?\s{0,4}\}\s{0,4};? ?\1"
)


def _words(text: str) -> list[bytes]:
    return text.encode().translate(_LETTERS).split()


def _by_length(word: bytes) -> tuple[int, bytes]:
    return len(word), word


_CERTAIN = frozenset(_words(_ALONE))
_PARTNERS: dict[bytes, set[bytes]] = {}
for _firsts, _seconds in _PAIRS:
    for _first in _words(_firsts):
        _PARTNERS.setdefault(_first, set()).update(
            max(set(_words(second)) - {_first}, key=_by_length, default=_first)
            for second in _seconds.split()
        )
_CONTEXTS = {word: re.compile(text) for key, text in _PATTERNS.items() for word in _words(key)}
_TRIGGERS = _CERTAIN.union(_PARTNERS, _CONTEXTS)


def is_suspicious(text: str, in_order: bool = True) -> bool:
    """False only where reading would find nothing. In JSON, a command's words are not in order."""
    if "\\" in text:
        text = _ESCAPE.sub(" ", text)
    words = text.encode("ascii", "replace").translate(_LETTERS).split()
    if not _TRIGGERS.isdisjoint(words):
        for word in _TRIGGERS.intersection(words):
            if word in _CERTAIN or (word in _PARTNERS and not _PARTNERS[word].isdisjoint(words)):
                return True
            if word in _CONTEXTS and (not in_order or _CONTEXTS[word].search(text.lower())):
                return True
    return "{" in text and (has_fork_bomb(text) if in_order else "()" in text and "&" in text)


def has_fork_bomb(text: str) -> bool:
    return ("(){" in text or "() {" in text) and "&" in text and bool(FORK_BOMB.search(text))
