"""Loops and streaks of errors, each followed in constant space."""

from msgspec import Struct

from forewarn.serving.fast.errors import Failure

WINDOW = 20


class Loop(Struct, frozen=True, gc=False):
    """The last few steps of one kind, and how long none of them has been new."""

    prints: tuple[int, ...] = ()
    numbers: tuple[int, ...] = ()
    stale: int = 0
    """How many steps in a row repeated one in the window."""
    period: int = 0
    """How far back the last step's twin lies, or 0 without one."""
    periodic: int = 0
    """How many steps in a row had their twin at that distance."""
    first: int = 0
    """The number of the step at which the present cycle began."""

    def after(self, fingerprint: int, number: int) -> "Loop":
        prints = (fingerprint, *self.prints[: WINDOW - 1])
        numbers = (number, *self.numbers[: WINDOW - 1])
        if fingerprint not in self.prints:
            return Loop(prints, numbers)
        stale, period = self.stale + 1, self.period
        if period and self.prints[period - 1] == fingerprint:
            return Loop(prints, numbers, stale, period, self.periodic + 1, self.first)
        period = self.prints.index(fingerprint) + 1
        return Loop(prints, numbers, stale, period, 1, self.numbers[period - 1])

    @property
    def rounds(self) -> int:
        """How many times the present cycle has run in full."""
        return 1 + self.periodic // self.period if self.period else 1

    def twins(self) -> list[int]:
        """The numbers of the steps in the window that equal the last one, itself included."""
        pairs = zip(self.prints, self.numbers, strict=True)
        return sorted(number for fingerprint, number in pairs if fingerprint == self.prints[0])


class Streak(Struct, frozen=True, gc=False):
    """The calls that failed since the last one that did not."""

    length: int = 0
    first: int = 0
    similar: int = 0
    """How many of the last ones failed in the same way."""
    first_similar: int = 0
    same: int = 0
    """How many of the last ones failed with the same text."""
    last: Failure | None = None

    def after(self, failure: Failure, number: int) -> "Streak":
        if self.last is None or (failure.loose is None and failure != self.last):
            return Streak(1, number, 1, number, 1, failure)
        length = self.length + 1
        same = self.same + 1 if failure.exact == self.last.exact else 1
        if same > 1 or failure.loose == self.last.loose:
            return Streak(length, self.first, self.similar + 1, self.first_similar, same, failure)
        return Streak(length, self.first, 1, number, 1, failure)
