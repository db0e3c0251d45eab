"""What each role does on Kafka, and so which ACLs its user needs."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from forewarn.streams.roles import CONTROLLER, GATEWAY, RECORDER, WORKER

_RIGHTS = {
    GATEWAY: ("replies", "steps outcomes interventions notices", "", "gateway worker"),
    WORKER: (
        "steps verdicts checkpoints erasures",
        "steps outcomes verdicts alarms interventions replies dead-letters shadow-verdicts"
        " checkpoints",
        "worker",
        "",
    ),
    CONTROLLER: ("alarms interventions notices", "steps dead-letters", "controller webhooks.*", ""),
    RECORDER: (
        "steps outcomes verdicts alarms interventions dead-letters shadow-verdicts notices"
        " erasures",
        "dead-letters notices erasures",
        "recorder*",
        "",
    ),
}


class Right(NamedTuple):
    kind: Literal["topic", "group"]
    name: str
    """One that ends in `*` is a prefix."""
    operation: Literal["Read", "Write", "Describe"]


def rights_of(role: str, prefix: str) -> Iterator[Right]:
    """Beside `Describe` on every topic."""
    reads, writes, joins, describes = (names.split() for names in _RIGHTS[role])
    yield from (Right("topic", f"{prefix}.{name}", "Read") for name in reads)
    yield from (Right("topic", f"{prefix}.{name}", "Write") for name in writes)
    yield from (Right("group", f"{prefix}.{name}", "Read") for name in joins)
    yield from (Right("group", f"{prefix}.{name}", "Describe") for name in describes)
