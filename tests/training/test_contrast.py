import numpy as np
import pytest

from forewarn.schemas.runs import Run
from forewarn.serving.fast import features
from forewarn.serving.fast.auditor import FastAuditor
from forewarn.training import metrics
from forewarn.training.calibration.traces import draft_audits
from forewarn.training.fast import fitting
from forewarn.training.fast.contrast import contrasts
from forewarn.training.fast.examples import to_examples
from tests.training.fleets import make_runs

WORDS = (b"cracked", b"it", b"clay")


def of_result_words(runs: list[Run]) -> list[float]:
    examples = to_examples(runs)
    columns = [features.slots(features.RESULT, word)[0] for word in WORDS]
    return [float(value) for value in contrasts([examples], np.array(columns))]


def test_a_word_of_every_step_has_the_least_contrast() -> None:
    cracked, it, clay = of_result_words(make_runs(20))
    assert min(cracked, clay) > 5 * it
    assert np.mean([cracked, it, clay]) == pytest.approx(1)


def test_copies_within_a_group_add_no_contrast() -> None:
    runs = make_runs(20)
    assert of_result_words(runs + runs[:2] * 30) == of_result_words(runs)


def test_without_decisive_steps_all_words_are_alike() -> None:
    assert of_result_words(make_runs(20, decisive=False)) == [1, 1, 1]


def test_steps_without_words_have_no_contrasts() -> None:
    examples = to_examples(make_runs(2))
    assert len(contrasts([examples], np.zeros(0, int))) == 0


def test_the_recipe_of_telling_words_ranks_unseen_runs() -> None:
    model = fitting.fit_model([to_examples(make_runs(20))], fitting.TELLING_WORDS)
    audits = draft_audits(FastAuditor(model), make_runs(30, name="unseen"))
    assert metrics.auroc([metrics.judge(audit) for audit in audits]) == 1
