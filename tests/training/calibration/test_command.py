import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from forewarn.cli import main
from forewarn.schemas.errors import ForewarnError
from forewarn.serving.audit import audit_runs
from forewarn.serving.bundle import DEFAULT_BUNDLE, load_bundle, save_bundle
from forewarn.training import metrics
from forewarn.training.train import train
from tests.support.runs import write_runs
from tests.training.fleets import make_runs


def calibrate(*arguments, status=0):
    done = CliRunner().invoke(main, ["calibrate", *map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == status, done.stderr
    return done


def test_it_gives_a_trained_bundle_a_promise_on_groups_that_it_has_not_seen(tmp_path):
    fitted, fresh = make_runs(12), make_runs(25, name="fresh")
    old = train("fast", fitted, tmp_path / "b").bundle
    runs = write_runs(tmp_path / "runs.jsonl", fitted + fresh)
    flags = ("--auditor", tmp_path / "b", "--out", tmp_path / "b", "--far", 0.1, "--json")
    printed = json.loads(calibrate(runs, *flags).stdout)
    new = load_bundle(tmp_path / "b")
    assert printed["bundle"] == new.id != old.id
    assert (new.manifest.calibration.promise, new.manifest.calibration.far) == ("on-average", 0.1)
    assert new.manifest.calibration.sample.groups == 25
    assert "Left out 24 runs of groups that the bundle was fitted on." in printed["notes"]
    assert new.seen.was_fitted_on("g3") and new.seen.has("fresh3") and not new.seen.has("other")
    audits = list(audit_runs(new, make_runs(50, name="unseen")))
    assert all(verdict.calibrated for audit in audits for verdict in audit.verdicts)
    judged = [metrics.judge(audit) for audit in audits]
    assert metrics.recall(judged) == 1
    assert metrics.false_alarm_rate(judged) <= 0.1
    calibrate(runs, *flags)
    assert load_bundle(tmp_path / "b").id == new.id


def test_the_default_bundle_keeps_its_credits(tmp_path):
    runs = write_runs(tmp_path / "runs.jsonl", make_runs(10))
    said = calibrate(runs, "--out", tmp_path / "b", "--all-runs", "--far", 0.1).stdout
    assert "at most 10% of all runs" in said
    assert "CC BY 4.0" in (tmp_path / "b" / "CARD.md").read_text()


def test_other_people_s_scores_give_a_rule(tmp_path):
    rows = [f"r{n},{step},{n / 100 * step},1" for n in range(50) for step in (0, 1)]
    (file := tmp_path / "s.csv").write_text("\n".join(["run_id,step,score,success", *rows]))
    printed = json.loads(calibrate(file, "--far", 0.1, "--confidence", 0.9, "--json").stdout)
    # Of 50 groups at 10%, at most 1 alarms with a chance of 3.4%, and at most 2 with 11.2%.
    assert printed["rule"] == {"kind": "threshold", "value": 0.48}
    assert "Alarm on a score above 0.45." in calibrate(file, "--far", 0.1).stdout
    assert "needs --auditor" in calibrate(file, "--out", tmp_path / "b", status=1).stderr
    shipped = ("--auditor", DEFAULT_BUNDLE, "--out", tmp_path / "b")
    assert "pass its runs" in calibrate(file, *shipped, status=1).stderr
    assert "write 5% as 0.05" in calibrate(file, "--far", 5, status=1).stderr


@pytest.mark.parametrize("renames", [0, 1])
def test_an_interruption_leaves_the_old_bundle_whole(tmp_path, monkeypatch, renames):
    old = train("fast", make_runs(3), tmp_path / "b").bundle
    rename, calls = Path.rename, iter(range(9))

    def interrupted(path, target):
        if next(calls) == renames:
            raise KeyboardInterrupt
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        save_bundle(tmp_path / "b", old.manifest, {"weights.npz": b"other"})
    assert load_bundle(tmp_path / "b").id == old.id
    assert [path.name for path in tmp_path.iterdir()] == ["b"]


def test_a_full_temporary_folder_is_named(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("pickle.dump", full)
    with pytest.raises(ForewarnError, match=r"No space left.*TMPDIR"):
        train("fast", make_runs(3), tmp_path / "b")
