"""What the holder of a token may do."""

from typing import Literal, NamedTuple, get_args

from forewarn.schemas.limits import NAME_CHARACTERS

Scope = Literal["ingest", "read", "decide", "admin"]
SCOPES: tuple[Scope, ...] = get_args(Scope)

Fleets = frozenset[str] | None
"""None is all of them."""


class Denied(Exception):
    """401 without a valid token, and 403 with one that does not reach so far."""

    def __init__(self, cause: str, status: Literal[401, 403] = 403) -> None:
        super().__init__(cause)
        self.status = status


class Grant(NamedTuple):
    name: str | None
    """The token's. None where the gateway has no tokens."""
    scopes: frozenset[Scope]
    fleets: Fleets

    @property
    def only_fleet(self) -> str | None:
        return next(iter(self.fleets)) if self.fleets and len(self.fleets) == 1 else None

    @property
    def reads_all(self) -> bool:
        """Whether it may see what belongs to no one fleet."""
        return self.fleets is None and "read" in self.scopes

    def covers(self, fleet: str) -> bool:
        return self.fleets is None or fleet in self.fleets

    def need_scope(self, *any_of: Scope) -> None:
        if self.scopes.isdisjoint(any_of):
            missing = " or ".join(f"`{scope}`" for scope in any_of)
            raise Denied(f"the token `{self.name}` lacks the scope {missing}")

    def need_fleet(self, fleet: str) -> None:
        if not self.covers(fleet):
            raise Denied(f"the token `{self.name}` is not for the fleet {fleet[:300]!r}")

    def need_all_fleets(self) -> None:
        if self.fleets is not None:
            raise Denied(f"this needs a token for all fleets, which `{self.name}` is not")

    def signed(self, by: str | None) -> str | None:
        """The token's name comes first, so that no cut of the text hides it."""
        if self.name is None:
            return by
        return f"{self.name}/{by}"[:NAME_CHARACTERS] if by and by != self.name else self.name


ANYONE = Grant(None, frozenset(SCOPES), None)
"""Every caller of a gateway that has no tokens."""
NOBODY = Grant("", frozenset(), frozenset())
"""A caller with no valid token, on a route that needs none."""
