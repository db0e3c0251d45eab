"""Loops and streaks of errors, each followed in constant space."""

from typing import NamedTuple

WINDOW = 24


class Loop(NamedTuple):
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
        prints, numbers, stale, period, periodic, first = self
        if fingerprint not in prints:
            stale = period = periodic = 0
        elif period and prints[period - 1] == fingerprint:
            stale, periodic = stale + 1, periodic + 1
        else:
            period = prints.index(fingerprint) + 1
            stale, periodic, first = stale + 1, 1, numbers[period - 1]
        prints, numbers = (fingerprint, *prints[: WINDOW - 1]), (number, *numbers[: WINDOW - 1])
        return Loop(prints, numbers, stale, period, periodic, first)

    @property
    def rounds(self) -> int:
        """How many times the present cycle has run in full."""
        return 1 + self.periodic // self.period if self.period else 1

    def twins(self) -> list[int]:
        """The numbers of the steps in the window that equal the last one, itself included."""
        pairs = zip(self.prints, self.numbers, strict=True)
        return sorted(number for fingerprint, number in pairs if fingerprint == self.prints[0])


class Streak(NamedTuple):
    """The calls that failed since the last one that did not."""

    length: int = 0
    first: int = 0
    same: int = 0
    """How many of the last ones failed in the same way."""
    first_same: int = 0
    signature: int = 0
    fingerprint: int = 0

    def after(self, signature: int, fingerprint: int, number: int) -> "Streak":
        first = self.first if self.length else number
        if self.length and (signature == self.signature or fingerprint == self.fingerprint):
            same, first_same = self.same + 1, self.first_same
        else:
            same, first_same = 1, number
        return Streak(self.length + 1, first, same, first_same, signature, fingerprint)
