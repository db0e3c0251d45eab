"""What a step used, as numbers that the gateway takes. Nothing here raises."""

from typing import Any

FIELDS = ("tokens_in", "tokens_out", "cost", "seconds")
MOST = 10**12

Usage = dict[str, float]


def read(tokens_in: Any, tokens_out: Any, cost: Any, seconds: Any) -> Usage:
    """Leaves out what is no such number."""
    usage: Usage = {}
    for field, value in zip(FIELDS, (tokens_in, tokens_out, cost, seconds), strict=True):
        if value is None or isinstance(value, bool):
            continue
        try:
            number = float(value)
        except Exception:
            continue
        if 0 <= number <= MOST and (number.is_integer() or not field.startswith("tokens")):
            usage[field] = int(number) if number.is_integer() else number
    return usage


def added(*parts: dict[str, Any]) -> Usage:
    """The sums of these steps' or model calls' usage."""
    known = (field for field in FIELDS if any(field in part for part in parts))
    return {field: sum(part.get(field, 0) for part in parts) for field in known}
