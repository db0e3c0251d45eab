import json
from datetime import UTC, datetime

import pytest

from forewarn.history.erasure import Erased, StoredTombstones, erase, sweep
from forewarn.history.query import query
from forewarn.history.rows import Batch
from forewarn.history.seen import Difference, Reuse
from forewarn.schemas.errors import ForewarnError
from tests.support.runs import event
from tests.support.site import alarm, answer, dead_letter, verdict, write

PAST = datetime(2020, 1, 1, tzinfo=UTC)


def run(name, fleet="a", **start):
    step = event("step", name, fleet=fleet, step=0, message="hello")
    raised = alarm(step)
    labels = [
        event(kind, name, fleet=fleet, alarm_id=raised.id) for kind in ("outcome", "feedback")
    ]
    opening, end = event("start", name, fleet=fleet, **start), event("end", name, fleet=fleet)
    met = fleet, name, 0, datetime.now(UTC), "f"
    labels += [Difference(*met), Reuse(*met, None, [])]
    return [opening, step, verdict(step, 0.5), raised, answer(raised, "pause"), end, *labels]


def left(history):
    """By table, the runs that have a row in it."""
    sql = (
        "SELECT DISTINCT table FROM system.columns WHERE database = 'forewarn' AND name = 'run_id'"
    )
    with history.client(readonly=True) as client:
        found = {
            table: {row[0] for row in client.query(f"SELECT run_id FROM {table}").result_rows}
            for (table,) in client.query(sql).result_rows
            if "shadow" not in table and "_feed_" not in table
        }
    assert len(found) > 15
    return {frozenset(runs) for runs in found.values()}


def screened(history, *items):
    batch = Batch()
    for item in items:
        batch.add(item, datetime.now(UTC))
    StoredTombstones(history).screen(batch)
    batch.write(history)


def test_a_subject_goes_from_every_table_and_stays_out(history):
    zoe = "zoë's \\ name"
    theirs = [*run("it's", subject=zoe), *run("other-fleet", "b", subject=zoe)]
    theirs += [*run("sub", parent_run_id="it's"), *run("sub-sub", parent_run_id="sub")]
    theirs += [
        dead_letter("by key", key=b"a/sub"),
        dead_letter("by run", value=b'{"fleet": "b", "run_id": "other-fleet", oops'),
        dead_letter("by subject", time=PAST, value=json.dumps({"subject": zoe}).encode()),
    ]
    write(history, *theirs, *run("kept", subject="bob"), dead_letter("kept", key=b"b/sub"))
    assert erase(history, subject=zoe, fleets=["c"]) == Erased()
    assert erase(history, subject=zoe) == Erased(runs=4, dead_letters=3)
    assert left(history) == {frozenset(["kept"])}

    screened(
        history, *reversed(theirs), *run("late", subject=zoe, time=1), *run("new", subject="bob")
    )
    assert left(history) == {frozenset(["kept", "new"])}
    assert query(history, "SELECT id FROM dead_letters") == b'{"id":"kept"}\n'
    assert b"zo" not in query(history, "SELECT * FROM private_erasures")

    # Its steps came before the `start` that says whose they are.
    start, *rest = run("overtaken", subject=zoe, time=1)
    screened(history, *rest)
    screened(history, start)
    sweep(history)
    assert erase(history, run_id="new", fleets=["a"]) == Erased(runs=1)
    assert left(history) == {frozenset(["kept"])}
    for nothing in ({"subject": ""}, {"subject": "bob", "fleets": []}, {}):
        with pytest.raises(ForewarnError):
            erase(history, **nothing)


def test_naming_an_erased_subject_erases_no_run_that_has_begun(history):
    erase(history, subject="gone")
    screened(history, *run("1", "d", subject="bob"))
    claims = [event("start", name, fleet="d", attempt=1, subject="gone", time=1) for name in "12"]
    screened(history, *run("2", "d"), *claims)
    sweep(history)
    sql = "SELECT run_id, attempt, steps FROM runs WHERE fleet = 'd' ORDER BY run_id"
    rows = [tuple(json.loads(line).values()) for line in query(history, sql).splitlines()]
    assert rows == [("1", 0, 1), ("2", 0, 1)]
    for name in "12":
        erase(history, run_id=name, fleets=["d"])


def test_a_subject_who_returns_is_recorded_and_can_be_erased_again(history):
    def held():
        sql = "SELECT run_id FROM runs WHERE subject = 'back' UNION ALL"
        sql += " SELECT id FROM dead_letters WHERE value LIKE '%back%'"
        return {json.loads(line)["run_id"] for line in query(history, sql).splitlines()}

    future = "2099-01-01T00:00:00Z"
    write(
        history, *run("before", "e", subject="back"), *run("odd", "e", subject="back", time=future)
    )
    assert erase(history, subject="back").runs == 2
    replayed = [*run("before", "e", subject="back"), *run("before", "moved", subject="back")]
    letter = dead_letter("letter", value=b'{"subject": "back"')
    screened(history, *replayed, *run("after", "e", subject="back"), letter)
    sweep(history)
    assert held() == {"after", "letter"}
    assert erase(history, subject="back") == Erased(runs=1, dead_letters=1) and not held()
