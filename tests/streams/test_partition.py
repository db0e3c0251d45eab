from forewarn.schemas.ids import alarm_id
from forewarn.serving.policy.policy import Policies
from forewarn.streams.worker.ordering import Audit, Refuse
from tests.support.log import Log
from tests.support.runs import event


def test_the_clock_decides_nothing_until_its_timer_is_in_the_log():
    log = Log(gap_seconds=10)
    log.take(event("start"), event("step", step=1))
    assert log.timers_at(9) == []
    timers = log.timers_at(11)
    assert log.partition.runs["default", "r", 0].order.held
    assert log.fire(timers) == [Audit(event("step", step=1), incomplete=True)]


def test_a_timer_lapses_if_the_step_came_first():
    log = Log(gap_seconds=10)
    log.take(event("start"), event("step", step=1), event("step", step=3))
    timers = log.timers_at(11)
    log.take(event("step", step=0))
    assert log.fire(timers) == []
    assert log.timers_at(20) == []
    assert len(log.fire(log.timers_at(22))) == 1


def test_a_backlog_cannot_pile_up_behind_gaps():
    log = Log(gap_bytes=2_500)
    for n in range(10):
        log.take(event("step", f"r{n}", step=0, result="x" * 1_000))
    assert [run.key[1] for run in log.partition.runs.values() if run.order.held] == [
        "r7",
        "r8",
        "r9",
    ]


def test_an_idle_run_expires_unless_it_has_moved():
    log = Log(idle_seconds=100)
    log.take(event("start", "idle"), event("start", "busy"))
    timers = log.timers_at(101)
    log.take(event("step", "busy", step=0))
    log.fire(timers)
    assert (list(log.partition.runs), log.partition.open_runs) == ([("default", "busy", 0)], 1)


def test_a_closed_run_is_remembered_for_a_time_and_then_frees_the_log():
    log = Log(closed_seconds=60)
    run = [event("start"), event("step", step=0), event("end", steps=1)]
    assert len(log.take(*run).work) == 3
    assert log.take(*run).work == []
    assert log.partition.rebuild_from().steps == 0
    log.fire(log.timers_at(61))
    assert log.partition.rebuild_from().steps == log.partition.position == 3


def test_past_the_limit_of_open_runs_a_step_is_unaudited_and_old_runs_go_on():
    log = Log(open_runs=1)
    log.take(event("start", "old"))
    taken = log.take(event("start"), event("step", step=0), event("step", "old", step=0))
    assert [type(work) for _, work in taken.work] == [Refuse, Audit]
    assert taken.refused == ["the limit of 1 open runs is met"]
    log.take(event("end", "old", steps=1))
    assert log.take(event("start")).refused == []


def test_a_fleet_at_the_limit_leaves_room_for_others_and_all_stay_under_twice_it():
    log, kept = Log(open_runs=8), []
    for fleet in "abcde":
        taken = log.take(*(event("start", f"r{n}", fleet=fleet) for n in range(20)))
        kept.append(20 - len(taken.refused))
    assert kept == [8, 4, 2, 1, 1]


def decided(run, action, fleet="default"):
    alarm = alarm_id(event("step", run, fleet=fleet, step=0), "rule")
    return event("decision", run, fleet=fleet, alarm_id=alarm, action=action)


def test_too_many_pauses_end_those_of_the_fleet_that_has_most():
    log = Log(open_runs=2)
    for fleet, run in ("a1", "b1", "b2"):
        start, end = event("start", run, fleet=fleet), event("end", run, fleet=fleet, steps=0)
        log.take(start, end, decided(run, "pause", fleet))
    assert [timer.run for timer in log.partition.due_pauses(1, Policies({}))] == [("b", "1", 0)]


def test_ending_a_run_does_not_shorten_its_stop():
    log = Log(closed_seconds=60, idle_seconds=100)
    log.take(event("start", "a"), decided("a", "stop"), event("end", "a", steps=0))
    log.take(event("start", "b"), event("end", "b", steps=0), decided("b", "stop"))
    assert (len(log.timers_at(99)), len(log.timers_at(101))) == (0, 2)


def test_past_the_limit_of_closed_runs_the_oldest_is_forgotten():
    log = Log(open_runs=1)
    for run in ("a", "b"):
        log.take(event("start", run), event("end", run, steps=0))
    log.fire(log.timers_at(1))
    assert list(log.partition.runs) == [("default", "b", 0)]


def test_labels_and_other_partitions_runs_never_reach_the_fold():
    strangers = [event("outcome", success=False), event("feedback"), event("start", "elsewhere")]
    log = Log()
    log.take(event("start"))
    assert log.take(*strangers) == ([], strangers, [], ())


def test_a_decision_must_name_an_alarm_of_its_own_run():
    alarm = alarm_id(event("step", "other", step=0), "fast")
    taken = Log().take(event("decision", alarm_id=alarm), event("decision"))
    assert (taken.work, len(taken.refused)) == ([], 2)
