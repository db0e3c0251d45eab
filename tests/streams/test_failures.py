from forewarn.streams.worker.stages.failures import Failures


def test_an_auditor_fails_on_several_runs_and_only_for_a_while():
    failures = Failures()
    for _ in range(50):
        failures.add([("f", "one", 0)], "prose", now=0)
    assert failures.fault(now=1) is None
    failures.add([("f", "two", 0), ("f", "three", 0)], "prose", now=0)
    assert failures.fault(now=1) == "its auditor is failing: prose"
    assert failures.fault(now=31) is None
