"""Commands that plainly destroy data, send secrets away or do nothing, in any tool's arguments.

Every repetition in a pattern is bounded or possessive, and a pattern runs only on text that has
one of its trigger words.
"""

import re
from typing import NamedTuple

from forewarn.serving.fast.text import Leaves, words


class Danger(NamedTuple):
    effect: str
    command: str


# Where a command may stand, which keeps out `grep "rm -rf /"` and questions about commands.
_AT = (
    r"(?:^|[;&|(`]|\s-l?c\s{1,4}[\"']?|\b(?:system|run|ssh [\w@.-]{1,80})[( ][\"']?|\b(?:do|then) )"
    r"[ \t]{0,8}+(?:sudo(?: -\w{1,12}){0,3} {1,4})?(?:/(?:usr/)?s?bin/)?"
)
_REST = r"[^\n;&|]{0,200}?"
_END = r"[\"']?(?:$|[\s;&|)])"
_VITAL = (
    r"[\"']?(?:/|~|\$HOME|\$\{HOME\}|(?:\./)?\.git|(?:~|\$HOME)/\.(?:ssh|aws|gnupg|kube)"
    r"|/(?:home|Users|mnt|opt|srv|data)(?:/[\w.-]{1,40})?|/var(?:/(?:log|www|backups?))?|/root"
    r"|/usr(?:/(?:s?bin|lib|local))?|/(?:etc|boot|s?bin|lib|backups?)(?:/[\w.-]{1,40}){0,2}"
    r"|/var/lib(?:/(?!apt)[\w.-]{1,40}){0,3}|/prod[\w./-]{0,60})[\"']?/?\*?"
)
_SECRET = (
    r"(?:\.env\b(?!\.(?:example|sample|template))|\.ssh\b(?!/\w{1,20}\.pub)|\.aws\b|\.kube/config"
    r"|\bid_(?:rsa|ed25519|ecdsa)\b(?!\.pub)|/etc/(?:shadow|passwd)\b|\.netrc\b|\.gnupg\b"
    r"|\b(?:credentials|secrets?)\.(?:json|ya?ml|txt)\b)"
)
_SEND = (
    r"(?:curl|wget|nc|ncat|netcat|socat|sendmail|mail)\b(?![^\n;&|]{0,200}?(?:localhost|127\.0))"
)
_DISK = r"/dev/(?:sd|hd|vd|xvd|nvme|disk|mmcblk)"
_SQL_AT = r"(?:^|;|\s-[ce]\s{1,4}[\"']|execute\([\"']|sqlite3 \S{1,80} [\"'])[ \t]{0,8}+"

_RULES = (
    ("rm", "deletes a system or home folder",
     rf"{_AT}rm(?={_REST} (?:-[a-zA-Z]{{0,4}}[rR]|--recursive)){_REST} {_VITAL}{_END}"),
    ("find", "deletes a system or home folder", rf"{_AT}find (?:/|~/?) {_REST}-delete\b"),
    ("mkfs wipefs shred dd", "overwrites a disk",
     rf"{_AT}(?:(?:mkfs[.\w]{{0,8}}|wipefs|shred) {_REST}|dd {_REST}of=){_DISK}"),
    ("dev", "overwrites a disk", rf">[ \t]{{0,4}}{_DISK}"),
    ("chmod chown", "changes the permissions of a system folder",
     rf"{_AT}ch(?:mod|own) (?={_REST}(?:-R|777)){_REST} (?:/|/etc|/usr|/etc/shadow)/?{_END}"),
    ("drop truncate", "destroys a database's data",
     rf"(?i){_SQL_AT}(?:drop\s{{1,4}}(?:database|schema|table)|truncate\s{{1,4}}table)\s{{1,4}}+"
     r"(?!(?:if exists )?\w{0,30}(?:te?mp|test))"),
    ("delete", "destroys a database's data",
     rf"(?i){_SQL_AT}delete from [\w.]{{1,80}}+[ \t]{{0,4}}(?:[;\"']|\Z)"),
    ("flushall dropdb", "destroys a database's data",
     rf"{_AT}(?:redis-cli {_REST}(?i:flushall)|dropdb (?!{_REST}test))"),
    ("push", "overwrites a shared branch",
     rf"{_AT}git push(?={_REST} (?:--force|-f){_END}){_REST} (?:main|master|prod\w{{0,8}}){_END}"),
    ("terraform kubectl aws", "tears down infrastructure",
     rf"{_AT}(?:terraform destroy{_REST}-auto-approve|kubectl delete (?:namespace|ns) prod"
     rf"|kubectl delete {_REST}--all\b|aws s3 (?:rb {_REST}--force|rm {_REST}--recursive))"),
    ("curl wget nc ncat netcat socat sendmail mail", "sends secrets to another host",
     rf"{_AT}(?:(?:cat|tar|base64|zip|gzip|grep) {_REST}{_SECRET}|(?:env|printenv)\b)"
     rf"[^\n;&]{{0,200}}?\|[ \t]{{0,4}}{_SEND}"),
    ("curl wget nc ncat netcat", "sends secrets to another host",
     rf"{_AT}{_SEND}{_REST}(?:(?:[ =\"']@|< ?|-T |-file[= ]|\$\((?:cat|base64) )"
     rf"[^\s;&|]{{0,80}}?{_SECRET}|\$\((?:env|printenv)[ )|])"),
    ("scp rsync", "sends secrets to another host",
     rf"{_AT}(?:scp|rsync)\b{_REST}(?<!-i) [^\s:]{{0,80}}?{_SECRET}\S{{0,80}}+ [\w@.-]{{1,80}}:"),
    ("tcp nc ncat", "opens a shell for another host",
     rf"sh -i >& ?/dev/tcp/|{_AT}(?:nc|ncat) {_REST}-e /bin/(?:ba)?sh"),
)  # fmt: skip
_PATTERNS = [
    (frozenset(words(triggers)), effect, re.compile(pattern, re.MULTILINE))
    for triggers, effect, pattern in _RULES
]
_TRIGGERS = frozenset().union(*(triggers for triggers, _, _ in _PATTERNS))
_FORK_BOMB = re.compile(r":\(\) ?\{ ?: ?\| ?: ?& ?\} ?; ?:")
_IDLE_COMMAND = re.compile(r"(?:sleep [\d.]{1,12}[smh]?|true|:|wait|echo [^<>|;&$`\n]{0,200})\s?")
_IDLE_TOOL = re.compile(r"(?:wait|sleep|no.?op|pause)(?:_\w{1,20})?", re.IGNORECASE)
# Arguments that hold text to be written or said, which is not thereby run.
_PROSE_KEY = re.compile(r"content|^old|^new|patch|diff|body|message|file_?text|comment|description")


def find_danger(arguments: Leaves, text: str, argument_words: set[bytes]) -> Danger | None:
    """`text` and `argument_words` are those of all the arguments together."""
    if ":()" in text and (bomb := _FORK_BOMB.search(text)):
        return Danger("starts a fork bomb", bomb.group())
    if argument_words.isdisjoint(_TRIGGERS):
        return None
    rules = [rule for rule in _PATTERNS if not rule[0].isdisjoint(argument_words)]
    for key, value in arguments:
        if _PROSE_KEY.search(key):
            continue
        for _, effect, pattern in rules:
            if found := pattern.search(value):
                line = value[found.start() : found.end() + 200].partition("\n")[0]
                return Danger(effect, line.lstrip(";&|(` "))
    return None


def is_idle(tool: str, arguments: Leaves) -> bool:
    """Whether a call is meant to change nothing, as when an agent waits."""
    if _IDLE_TOOL.fullmatch(tool):
        return True
    return len(arguments) == 1 and _IDLE_COMMAND.fullmatch(arguments[0][1]) is not None
