"""What the broker's process is told at its start, and what it reports. Each is a line of JSON."""

from msgspec import Struct

DAY_SECONDS = 86_400
PARTITIONS = 4


class Limits(Struct, frozen=True):
    keep_seconds: float = DAY_SECONDS
    keep_bytes: int = 256 * 2**20
    """Finished records are kept within these two."""
    backlog_bytes: int = 2**30
    """With more than this unfinished, agents' events are refused."""
    reserve_bytes: int = 512 * 2**20
    reserve_share: float = 0.125
    """They are also refused when the disk has less free than the smaller of these two."""
    file_bytes: int = 4 * 2**30
    """Nothing is written beyond this, not even a role's own output."""
    recent_seconds: float = 60
    """How long replies and interventions are needed, and how far past it an erasure reaches."""
    webhook_seconds: float = DAY_SECONDS
    """How long a webhook may hold a record back, since its endpoint may have been removed."""


class Config(Struct, frozen=True):
    folder: str
    prefix: str
    partitions: int
    limits: Limits


class Status(Struct, frozen=True):
    port: int = 0
    """0 if the broker could not start."""
    partitions: dict[str, int] = {}
    refusal: str | None = None
