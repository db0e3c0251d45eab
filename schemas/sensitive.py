"""What secrets, addresses and card numbers look like."""

import functools
import re
from collections.abc import Iterator
from typing import Any, Literal, get_args

Kind = Literal["secrets", "emails", "cards"]
KINDS: tuple[Kind, ...] = get_args(Kind)

_SECRET_NAME = (
    r"(?i:passw(?:or)?d|passphrase|secret|(?:api|access|secret|private)[_-]?key"
    r"|(?:access|auth|api|refresh|session|bearer|github|gh|npm|bot|slack)[_-]?token)"
)
_QUOTE = r"""\\*["']"""
# Where a pattern has a group, that alone is masked.
PATTERNS: dict[Kind, tuple[str, ...]] = {
    "secrets": (
        r"-----BEGIN [A-Z ]*PRIVATE KEY-----(?s:.*?)(?:-----END [A-Z ]*PRIVATE KEY-----|\z)",
        r"(?:\b|\\[nrt])((?:sk-|[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|xox[abeprs]-"
        r"|hf_|npm_|pypi-|AIza|fw_)[\w-]{16,})",
        r"(?:AKIA|ASIA)[0-9A-Z]{16}",
        r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*",
        r"(?i:bearer) +([\w.~+/-]{16,}=*)",
        rf"(?i:authorization)(?:{_QUOTE})?: *(?:{_QUOTE})?(?i:basic|bearer|token) +([\w.~+/-]+=*)",
        r"""://[^\s:/@"']*:([^\s/"']+)@""",
        rf"""{_SECRET_NAME}(?:{_QUOTE})? *[:=] *\\*"([^"\n]*[^"\n\\])\\*\"""",
        rf"""{_SECRET_NAME}(?:{_QUOTE})? *[:=] *\\*'([^'\n]*[^'\n\\])\\*'""",
        rf"""(?:--(?:{_SECRET_NAME}|token) +|(?:TOKEN|[?&]token|--token)=)(?:{_QUOTE})?"""
        r"""([^\s"'\\&,;=<|-][^\s"'\\&,;=<|]*=*)""",
        r"""(?i:cookie): *([\w.-]+=[^\n"'\\]*)""",
        rf"""{_SECRET_NAME} *[:=] *([^\s"'\\&,;=<|]+=*)""",
    ),
    "emails": (r"[\pL\pN._%+-]+(?:@|%40)[\pL\pN-]+(?:\.[\pL\pN-]+)*\.\pL{2,}",),
    "cards": (
        r"(?:^|[^[:alnum:].-]|\D[.-]|\\[nrt])([2-6]\d{12,18}|[2-6]\d{3}(?:[ -]\d{4}){3}"
        r"|3\d{3}[ -]\d{6}[ -]\d{4,5})\b",
    ),
}
_SECRET_KEY = re.compile(rf"(?:{_SECRET_NAME}|(?i:authorization|^token|cookie))\Z")


def is_secret_name(name: str) -> bool:
    return _ends_in_secret(name[-24:].lower())


def is_secret_pair(entries: dict[str, Any]) -> bool:
    """As in `{"name": "DB_PASSWORD", "value": …}`."""
    name = "value" in entries and (entries.get("name") or entries.get("key"))
    return isinstance(name, str) and is_secret_name(name)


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
