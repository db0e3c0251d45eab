"""What a check finds."""

from typing import Literal

from msgspec import Struct

Status = Literal["ok", "warning", "failed"]


class Result(Struct, frozen=True):
    part: str
    check: str
    status: Status
    detail: str
