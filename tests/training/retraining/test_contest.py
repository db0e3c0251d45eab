import numpy as np
import pytest

from forewarn.training.calibration.promises import Budget
from forewarn.training.metrics import Judged
from forewarn.training.retraining.contest import contest

BUDGET = Budget(0.1)


def showing(caught, false, groups=40, copies=1):
    """Each group has a failed and a successful run. The first so many of each alarm."""
    return [
        Judged(str(n), failed, 0.9 - 0.1 * (not failed) - n / 1_000, 3, None, 0 if alarm else None)
        for n in range(groups)
        for failed, alarm in ((True, n < caught), (False, n < false))
    ] * copies


@pytest.mark.parametrize(
    ("current", "candidate", "won", "why"),
    [
        (showing(10, 2), showing(25, 2), True, "is better"),
        (showing(10, 2), showing(12, 2), False, "not shown to be better than the current"),
        (showing(25, 2), showing(10, 2), False, "not shown to be better than the current"),
        (showing(10, 2), showing(40, 5), False, "over the budget of 10%"),
        (showing(0, 0), showing(4, 4), False, "where the current bundle catches 0.0%"),
        (showing(25, 20), showing(25, 4), True, "restores the budget"),
        (showing(35, 20), showing(15, 4), False, "not shown to be better than the current"),
        (showing(10, 0, copies=30), showing(12, 0, copies=30), False, "not shown to be better"),
    ],
)
def test_the_verdict_and_its_reason(current, candidate, won, why):
    result = contest(("old", current), ("new", candidate), BUDGET)
    assert (result.won, why in result.why) == (won, True), result.why


def test_a_lead_on_each_of_five_runs_is_one_chance_in_32():
    result = contest(("old", showing(0, 0, 5)), ("new", showing(5, 0, 5)), BUDGET)
    assert (result.won, result.gain, result.p_value) == (True, 1, 1 / 32)


@pytest.mark.parametrize("spread", [0, 0.3], ids=["runs differ", "groups differ too"])
def test_luck_seldom_wins(monkeypatch, spread):
    monkeypatch.setattr("forewarn.training.metrics.interval", lambda *_: None)  # for speed
    random, wins = np.random.default_rng(0), 0
    for _ in range(100):
        one, other = (
            [
                run._replace(blamed_step=0)
                if run.failed and random.random() < chances[int(run.group)]
                else run
                for run in showing(0, 0, 4, copies=3)
            ]
            for chances in random.uniform(0.7 - spread, 0.7 + spread, (2, 4))
        )
        wins += contest(("old", one), ("new", other), BUDGET).won
    assert wins <= 8
