"""What secrets, addresses and card numbers look like."""

import functools
import re
from collections.abc import Iterator
from typing import Any, Literal, get_args

Kind = Literal["secrets", "emails", "cards"]
KINDS: tuple[Kind, ...] = get_args(Kind)

_SECRET_NAME = (
    r"(?i:passw(?:or)?d|passphrase|secret|(?:api|access|account|secret|private|signing|encryption"
    r"|subscription)[_-]?key|api key|secret_key_base|(?:access|auth|api|refresh|session|security"
    r"|bearer|private|github|gh|npm|bot|slack)[_-]?token)"
)
_QUOTE = r"""\\*["']"""
_IS = r"(?:\*\*)? *(?:: *\w+ +=|=>|:=|[:=])(?:\*\* )?[ \t]*"
"""Between a name and its value: in settings, in code with or without a type, and in Markdown."""
_WORD = r"""([^\s"'\\&,;=<|-][^\s"'\\&,;=<|]*=*)"""
_LONG_TOKEN = r"[\w.~+/-]{24,}=*"
_PEM = r"-----%s [A-Z ]*PRIVATE KEY(?: BLOCK)?-----"
_PREFIXED = (
    r"((?:sk-|[sr]k_(?:live|test)_|whsec_|gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|xapp-|hf_|npm_"
    r"|pypi-|AIza|GOCSPX-|ya29\.|SG\.[\w-]+\.|gsk_|xai-|pplx-|tvly-|lsv2_|dop_v1_|shpat_|hvs\.|fw_)"
    r"[\w-]{16,})"
)
_SHAPES = (
    r"(?:AKIA|ASIA)[0-9A-Z]{16}",
    r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*",
    r"(?i:bearer) +([\w.~+/-]{16,}=*)",
    r"""://[^\s:/@"']*:([^\s/"']+)@""",
    r"(?:hooks\.slack\.com/\w+|discord(?:app)?\.com/api/webhooks)/([\w/-]{20,})",
    r"aws_secret_access_key +([\w/+]{30,})",
    r"""; *[Pp]wd=([^\s;"'\\]+)""",
    r"[?&](?i:key|code|auth|sig|[\w-]*signature)=([\w%.~+/-]{16,}=*)",
)
_COMMANDS = (
    r"""\bcurl\b[^\n|;&]* (?:-u|--user) *["']?[\w.@-]*:([^\s"'\\]+)""",
    r"""\bmysql\w* (?:[^\n|;&]* )?-p["']?([^\s"'\\]+)""",
)
# Where a pattern has a group, that alone is masked.
PATTERNS: dict[Kind, tuple[str, ...]] = {
    "secrets": (
        rf"{_PEM % 'BEGIN'}((?s:.*?))(?:{_PEM % 'END'}|\z)",
        rf"((?:[A-Za-z0-9+/=]{{40,}}\s+)+[A-Za-z0-9+/=]*\s*){_PEM % 'END'}",
        rf"(?:\b|\\[nrt]|%[23]\w|\[[\d;]*m){_PREFIXED}",
        *_SHAPES,
        *_COMMANDS,
        rf"(?i:authorization)(?:{_QUOTE})?: *(?:{_QUOTE})?(?i:basic|bearer|token) +([\w.~+/-]+=*)",
        rf"""{_SECRET_NAME}(?:{_QUOTE})?{_IS}b?\\*"([^\s"\\](?:[^"\n]*[^"\n\\])?)\\*\"""",
        rf"""{_SECRET_NAME}(?:{_QUOTE})?{_IS}b?\\*'([^\s'\\](?:[^'\n]*[^'\n\\])?)\\*'""",
        rf"(?:--(?:{_SECRET_NAME}|token) +|(?:TOKEN|[?&]token|--token)=)(?:{_QUOTE})?{_WORD}",
        rf"(?i:token)(?:{_QUOTE})? *[:=] *(?:{_QUOTE})?({_LONG_TOKEN})",
        r"""(?i:cookie): *([\w.-]+=[^\n"'\\]+)""",
        rf"{_SECRET_NAME}`?{_IS}`([^\s`]+)`",
        rf"<[\w:-]*{_SECRET_NAME}>([^<\n]+)</",
        rf"""{_SECRET_NAME}{_QUOTE}: *(\w[\w.~+/!@#$%-]{{7,}}=*)(?:[\s,}}]|\z)""",
        rf"""{_SECRET_NAME}{_IS}([^\s"'\\&,;=<>|`*][^\s"'\\&,;=<|`]*=*)""",
    ),
    "emails": (r"[\pL\pN._%+-]+(?:@|%40)[\pL\pN-]+(?:\.[\pL\pN-]+)*\.\pL{2,}",),
    "cards": (
        r"(?:^|[^[:alnum:].-]|\D[.-]|\\[nrt])([2-6]\d{12,18}|[2-6]\d{3}(?:[ -]\d{4}){3}"
        r"|3\d{3}[ -]\d{6}[ -]\d{4,5})\b",
    ),
}
SIGNS_OF_SECRETS = (
    r"PRIVATE KEY",
    rf"(?:\b|\\[a-z]|\\u....|%[23]\w|\[[\d;]*m){_PREFIXED}",
    *_SHAPES,
    r"""\bcurl\b[^|;&]*[ "](?:-u|--user)|\\[a-z]curl\b|mysql\w*[ "]""",
    rf"""(?:{_SECRET_NAME}|(?i:authorization|token|cookie))(?:\\*["']|[`>]|\** *[:=])""",
    rf"--(?:{_SECRET_NAME}|token) ",
    r"\\\\(?:u00[2-7]|/)",  # JSON in a text may have escaped any of it
)
"""Whatever holds a secret matches one of these, once it is written as JSON."""

_LONG_VALUE = 16
_SECRET_KEY = re.compile(rf"(?:{_SECRET_NAME}|(?i:authorization|^token|cookie))\Z")
_REFERENCE = re.compile(
    rf"(?:\$(?:\{{\{{|\(\w*|\{{\w+\}}|[A-Z_]+|[a-z_]+)|[A-Za-z_]+(?:\.[A-Za-z_]+)*[(\[]"
    rf"|(?:[A-Za-z_]+\.)*(?:[A-Z]+_)*(?![A-Z][a-z]+\Z)(?:{_SECRET_NAME}|TOKEN)[)}}]*"
    r"|[A-Za-z]+\[\w+\]|b|None|null|nil|undefined|[Tt]rue|[Ff]alse|str|string|\[REDACTED\])".encode()
)


def is_reference(found: bytes, before: bytes) -> bool:
    """Whether it is code that names a secret and does not hold it, as `$TOKEN` or `os.getenv(`."""
    is_bare = before in b" =" or found.startswith(b"$")
    return is_bare and _REFERENCE.fullmatch(found) is not None


def is_secret_entry(name: str, value: Any) -> bool:
    """Not every token is a secret. As in a text, one is if it is long or is named in capitals."""
    ending = name[-24:].lower()
    return _ends_in_secret(ending) or (
        type(value) is str
        and ending.endswith("token")
        and (name.endswith("TOKEN") or re.fullmatch(_LONG_TOKEN, value) is not None)
    )


def is_secret_pair(entries: dict[str, Any]) -> bool:
    """As in `{"name": "DB_PASSWORD", "value": …}`."""
    if "value" in entries:
        name, value = entries.get("name") or entries.get("key"), entries["value"]
    elif "Value" in entries:
        name, value = entries.get("Name") or entries.get("Key"), entries["Value"]
    else:
        return False
    return isinstance(name, str) and is_secret_entry(name, value)


def as_line(words: list[Any], program: Any = None) -> str:
    """A command's words, or a header's two, as they would be written together. Else nothing."""
    if not all(type(word) is str for word in words):
        return ""
    if len(words) == 2 and is_secret_entry(*words) and len(words[1]) >= _LONG_VALUE:
        return ": ".join(words)
    if not any(word[:1] == "-" for word in words):
        return ""
    return " ".join([program, *words] if type(program) is str else words)


def program_of(entries: dict[str, Any]) -> Any:
    """Of a call that has its `args` apart."""
    return entries.get("program") or entries.get("command") or entries.get("cmd")


def cards_in(pattern: Any, data: bytes) -> Iterator[tuple[int, int]]:
    """Digits that fail the check may hold the beginning of a number that passes."""
    at = 0
    while match := pattern.search(data, at):
        start, end = match.span(1)
        if is_card := _is_card(data[start:end]):
            yield start, end
        at = end if is_card else start + 1


@functools.lru_cache(10_000)
def _ends_in_secret(ending: str) -> bool:
    return _SECRET_KEY.search(ending) is not None


def _is_card(found: bytes) -> bool:
    """Luhn's check."""
    digits = [byte - 48 for byte in reversed(found) if byte >= 48]
    return (sum(digits[::2]) + sum(sum(divmod(2 * d, 10)) for d in digits[1::2])) % 10 == 0
