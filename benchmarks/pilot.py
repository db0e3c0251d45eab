"""How often simulated pilots advise to intervene: `python -m benchmarks.pilot`."""

from collections.abc import Sequence

import numpy as np

from forewarn.training.pilot import arms
from forewarn.training.pilot.advice import Advice
from forewarn.training.pilot.arms import ArmCounts
from forewarn.training.pilot.paired import Changes

Pilots = list[list[Advice]]
"""Each pilot's advice on each day."""


def paired(rescued: float, broken: float, daily: int, days: int, pilots: int = 1_000) -> Pilots:
    """`rescued` and `broken` are shares of all tasks."""
    shares = [rescued, 1 - rescued - broken, broken]
    counts = np.random.default_rng(0).multinomial(daily, shares, (pilots, days)).cumsum(1).tolist()
    advice = {day: Changes(*day).advice() for day in {tuple(d) for p in counts for d in p}}
    return [[advice[tuple(day)] for day in pilot] for pilot in counts]


def live(
    treated: float, control: float, share: float, daily: int, days: int, pilots: int = 1_000
) -> Pilots:
    """The arms' rates of success, and the share of alarmed runs that is treated."""
    cells = np.array([[treated, 1 - treated], [control, 1 - control]]) * [[share], [1 - share]]
    counts = np.random.default_rng(0).multinomial(daily, cells.ravel(), (pilots, days)).cumsum(1)
    return [[arms.advice(ArmCounts(*d[:2]), ArmCounts(*d[2:])) for d in p] for p in counts.tolist()]


def ever(pilots: Pilots, advice: Advice = "intervene", days: int | None = None) -> float:
    return sum(advice in pilot[:days] for pilot in pilots) / len(pilots)


def _row(name: str, pilots: Pilots, days: Sequence[int]) -> None:
    print(f"{name:<52}", *(f"{ever(pilots, days=day):>7.1%}" for day in days))


def main() -> None:
    days = (5, 10, 30, 100, 365)
    print("Of 1,000 pilots that grow by 10 a day and are read daily: ever advised to intervene")
    print(f"{'by day':<52}", *(f"{day:>7}" for day in days))
    for rescued, broken in [
        *((flips, flips) for flips in (0.02, 0.1, 0.25, 0.5)),
        (0.2, 0),
        (0.2, 0.1),
        (0.107, 0.062),
    ]:
        _row(f"paired: {rescued} rescued, {broken} broken", paired(rescued, broken, 10, 365), days)
    for treated, control, share in [
        *((rate, rate, share) for rate in (0.02, 0.3, 0.5, 0.95) for share in (0.05, 0.5, 0.9)),
        (0.6, 0.3, 0.5),
        (0.6, 0.3, 0.2),
        (0.4, 0.3, 0.5),
    ]:
        name = f"live: {treated} against {control}, {share:.0%} treated"
        _row(name, live(treated, control, share, 10, 365), days)


if __name__ == "__main__":
    main()
