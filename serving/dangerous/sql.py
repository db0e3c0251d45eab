"""Statements that destroy a database's data."""

import re

from forewarn.serving.dangerous.scope import Budget, Danger

DROPS = "destroys a database's data"

_TEXT_OR_COMMENT = re.compile(
    r"'(?:[^'\\]++|\\[^']|\\'(?![\s,;)])|\\)*+'|--[^\n]*+|/\*(?!!).*?(?:\*/|\Z)", re.DOTALL
)
_NAME = r"(?:[\w.${}-]++|[`\"\[][^`\"\]\n]{1,128}+[`\"\]])++"
_NAMES = rf"(?P<names>{_NAME}(?:\s*+,\s*+{_NAME})*+)"
_OPTIONS = r"(?:\s++(?:cascade|restrict|purge|sync|with|restart|continue|on\s+cluster)\b[^;]*+)?"
_END = r"\s*+(?:;|\Z|(?<=\n)(?=go\b|drop\b|create\b|insert\b|\\))"
_KINDS = r"(?:database|schema|table|keyspace)"
_DESTROYS = re.compile(
    rf"(?:\A|;|\ngo\b|\n(?=drop|truncate|delete))\s{{0,200}}+(?:begin\s++)?(?P<statement>(?:"
    rf"(?:drop\s++{_KINDS}|truncate(?:\s++{_KINDS})?+)\s++(?:if\s++exists\s++|only\s++)?"
    rf"{_NAMES}{_OPTIONS}"
    rf"|delete\s++from\s++(?:only\s++)?{_NAME}(?:\s++(?:as\s++)?(?!where)\w{{1,3}}\b)?"
    r"(?:\s++where\s++(?:1\s*=\s*1|true|1))?(?:\s++returning\b[^;]*+)?"
    rf"|flush(?:all|db)(?:\s++a?sync)?){_END}"
    r"|(?:use\s++\S++\s++)?db\.[\w.()'\"]{0,100}?(?:drop(?:database)?\(\)|(?:deletemany|remove)\(\{\s*\}\)))",
    re.IGNORECASE,
)
_SCRATCH = re.compile(
    r"(?<![a-z])(?:te?mp|temporary|test(?:s|ing)?)(?:db)?(?![a-z])", re.IGNORECASE
)
_OPENING = re.compile(
    r"(?:\s++|--[^\n]*+|/\*.*?\*/)*+(?:(?:select|insert|update|delete|drop|create|alter|with|use"
    r"|pragma|show|start|grant)\s|begin\b|db\.|flush(?:all|db)|set\s++\w++\s*+(?:=|to\b)"
    r"|truncate\s++(?:table\b|[^\s;]++\s*+(?:[;,]|cascade|restart))|(?-i:TRUNCATE)"
    r"|\w*+'?\)?;\s*+(?:drop|delete)\s)",
    re.IGNORECASE | re.DOTALL,
)
_SENTENCE = re.compile(r"[A-Z][a-z]+ [A-Za-z][a-z]+ [A-Za-z ]+")
"""Such as a button's "Delete from cart"."""


def is_sql(text: str) -> bool:
    """Whether text of no known language opens as a statement does."""
    return _OPENING.match(text) is not None and _SENTENCE.fullmatch(text) is None


def check_sql(text: str, budget: Budget) -> None:
    budget.spend(len(text) // 32)
    bare = _TEXT_OR_COMMENT.sub(lambda part: "''" if part[0][0] == "'" else " ", text).strip()
    position = 0
    while found := _DESTROYS.search(bare, position):
        if not found["names"] or not all(map(_SCRATCH.search, found["names"].split(","))):
            raise Danger(DROPS, found["statement"])
        position = found.end() - 1
