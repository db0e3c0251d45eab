"""What a check finds."""

from typing import Literal

from msgspec import Struct


class Result(Struct, frozen=True):
    part: str
    check: str
    status: Literal["ok", "warning", "failed"]
    detail: str
