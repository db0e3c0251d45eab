"""An alarm's life. A move that is not in the table is refused."""

from typing import Literal

State = Literal[
    "raised",  # it has no decision yet, and the gate waits for one
    "recorded",  # its decisions have changed nothing
    "warned",
    "paused",
    "expired",  # its pause reached its deadline, and what the owner chose for that follows at once
    "answered",  # its pause has had its one answer
    "overtaken",  # its pause ended because another alarm stopped the run or rolled it back
    "resumed",  # it was let through before any pause
    "rolled back",
    "stopped",
]
Move = Literal["record", "warn", "pause", "resume", "rollback", "stop", "expire", "overtake"]

_HALTS: dict[Move, State] = {"rollback": "rolled back", "stop": "stopped"}
_UNTOUCHED: dict[Move, State] = {"warn": "warned", "pause": "paused", "resume": "resumed", **_HALTS}

TRANSITIONS: dict[State, dict[Move, State]] = {
    "raised": {"record": "recorded", **_UNTOUCHED},
    "recorded": _UNTOUCHED,
    "warned": {"pause": "paused", "resume": "resumed", **_HALTS},
    "paused": {
        "resume": "answered",
        "warn": "answered",
        "rollback": "answered",
        "stop": "answered",
        "expire": "expired",
        "overtake": "overtaken",
    },
    "expired": {"resume": "answered", "stop": "answered"},
    "answered": {},
    "overtaken": {"stop": "stopped"},
    "resumed": {"warn": "resumed", **_HALTS},
    "rolled back": {"stop": "stopped"},
    "stopped": {},
}
