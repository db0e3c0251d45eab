"""What a worker says about a fleet's bundles."""

from msgspec import Struct


class RolloutStatus(Struct, frozen=True, kw_only=True):
    """What a worker made of a fleet's promotion `number`: the bundles that new runs get."""

    number: int
    bundle: str
    shadow: str | None = None
    refused: str | None = None
    """Why `bundle` is not the one that was promoted."""
    shadow_refused: str | None = None
