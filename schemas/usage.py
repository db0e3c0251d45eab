"""What a step used, read from whatever a sender wrote. What cannot be read is None."""

from collections.abc import Callable
from typing import Any

from forewarn.schemas import limits


def read_amount(value: Any) -> float | None:
    if type(value) not in (int, float, str):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    return number if 0 <= number <= limits.USAGE else None


def read_count(value: Any) -> int | None:
    number = read_amount(value)
    return int(number) if number is not None and number.is_integer() else None


USAGE: dict[str, Callable[[Any], float | None]] = {
    "tokens_in": read_count,
    "tokens_out": read_count,
    "cost": read_amount,
    "seconds": read_amount,
}
"""The fields of a step, each with its reader."""
