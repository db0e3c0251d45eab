"""Cycles in a sequence of fingerprints, followed in constant space."""

import struct

from msgspec import Struct

WINDOW = 20
_SEEN = struct.Struct("<Ii")
"""A step's fingerprint and its number."""
_OLDER_BYTES = (WINDOW - 1) * _SEEN.size


class Loop(Struct, frozen=True, gc=False):
    """The last few steps of one kind, and how long none of them has been new."""

    window: bytes = b""
    """Those steps, packed, the latest first."""
    stale: int = 0
    """How many steps in a row repeated one in the window."""
    period: int = 0
    """How far back the last step's twin lies, or 0 without one."""
    periodic: int = 0
    """How many steps in a row had their twin at that distance."""
    first: int = 0
    """The number of the step at which the present cycle began."""

    def after(self, fingerprint: int, number: int) -> "Loop":
        window = _SEEN.pack(fingerprint, number) + self.window[:_OLDER_BYTES]
        if self.window.find(window[:4]) < 0:
            return Loop(window)
        prints, numbers = zip(*_SEEN.iter_unpack(self.window), strict=True)
        if fingerprint not in prints:  # its bytes lay across other fields
            return Loop(window)
        stale, period = self.stale + 1, self.period
        if period and prints[period - 1] == fingerprint:
            return Loop(window, stale, period, self.periodic + 1, self.first)
        period = prints.index(fingerprint) + 1
        return Loop(window, stale, period, 1, numbers[period - 1])

    def has(self, fingerprint: int) -> bool:
        return fingerprint.to_bytes(4, "little") in self.window

    @property
    def rounds(self) -> int:
        """How many times the present cycle has run in full."""
        return 1 + self.periodic // self.period if self.period else 1

    def twins(self) -> list[int]:
        """The numbers of the steps in the window that equal the last one, itself included."""
        seen = list(_SEEN.iter_unpack(self.window))
        return sorted(number for fingerprint, number in seen if fingerprint == seen[0][0])
