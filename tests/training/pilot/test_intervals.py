import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import pilot as simulated
from forewarn.training.pilot import arms
from forewarn.training.pilot.arms import ArmCounts
from forewarn.training.pilot.paired import Changes

COUNT = st.integers(0, 30) | st.integers(0, 10**6)


@pytest.mark.parametrize(
    "simulate",
    [
        lambda: simulated.paired(0.1, 0.1, daily=10, days=60),
        lambda: simulated.paired(0.5, 0.5, daily=10, days=60),
        lambda: simulated.live(0.5, 0.5, share=0.5, daily=10, days=60),
        lambda: simulated.live(0.02, 0.02, share=0.05, daily=10, days=60),
        lambda: simulated.live(0.95, 0.95, share=0.2, daily=10, days=60),
    ],
)
def test_daily_looks_at_a_thousand_pilots_with_no_effect_rarely_give_advice(simulate):
    pilots = simulate()
    assert simulated.ever(pilots) + simulated.ever(pilots, "do-not-intervene") <= 0.05


def test_a_real_effect_is_found_in_either_direction():
    assert simulated.ever(simulated.paired(0.2, 0, daily=10, days=8)) > 0.9
    assert simulated.ever(simulated.paired(0.1, 0.3, 10, 20), "do-not-intervene") > 0.9
    assert simulated.ever(simulated.live(0.6, 0.3, 0.5, 10, 25)) > 0.9
    assert simulated.ever(simulated.live(0.3, 0.6, 0.2, 10, 40), "do-not-intervene") > 0.9


def test_the_intervals_cover_a_gain_that_is_not_zero_and_are_narrow():
    random = np.random.default_rng(0)
    paired = [Changes(*c).interval() for c in random.multinomial(400, [0.3, 0.6, 0.1], 60)]
    live = [
        arms.interval(ArmCounts(t, 300 - t), ArmCounts(c, 900 - c))
        for t, c in random.binomial([300, 900], [0.6, 0.4], (60, 2)).tolist()
    ]
    for intervals in (paired, live):
        assert sum(low < 0.2 < high for low, high in intervals) >= 57
        assert max(high - low for low, high in intervals) < 0.22


def agrees(advice, interval, estimate):
    low, high = interval
    assert -1 <= low <= estimate <= high <= 1
    assert advice == ("intervene" if low > 0 else "do-not-intervene" if high < 0 else "undecided")


@given(st.builds(Changes, COUNT, COUNT, COUNT).filter(any))
def test_paired_advice_is_what_its_interval_says(changes):
    agrees(changes.advice(), changes.interval(), (changes.rescued - changes.broken) / sum(changes))


@given(*[st.builds(ArmCounts, COUNT, COUNT).filter(any)] * 2)
def test_live_advice_is_what_its_interval_says(one, other):
    agrees(arms.advice(one, other), arms.interval(one, other), one.rate - other.rate)
