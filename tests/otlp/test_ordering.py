import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forewarn.schemas.events import End, Start, Step
from forewarn.schemas.payloads import read_events
from forewarn.serving.stages.decode import Decoder
from forewarn.streams.spans.fold import Spans
from forewarn.streams.worker.limits import RunLimits
from tests.support.spans import TRACE, SpanLog, answers, asks, chat, root, says, span, tool

TASK = [says("user", "Settle it")]
ASKED = [*TASK, says("assistant", "Let me see.", asks("a", 5), asks("b", 7))]
ANSWERED = [*ASKED, answers("a", "paid 5"), answers("b", "paid 7")]
FIRST = chat(
    1, TASK, "Let me see.", asks("a", 5), asks("b", 7), more={"gen_ai.usage.input_tokens": 9}
)
TOOLS = [tool(2, "a", 5, "paid 5"), tool(3, "b", 7, "paid 7")]
LAST = chat(4, ANSWERED, "Done.")
WHOLE = [FIRST, *TOOLS, LAST, root()]
PAID = [("refund", {"amount": n}, f"paid {n}") for n in (5, 7)]
STEPS = ["Let me see.", *PAID, "Done."]


@given(st.permutations(WHOLE), st.lists(st.sampled_from(WHOLE), max_size=4))
@settings(max_examples=40)
def test_any_order_within_the_hold_gives_the_same_run(spans, copies):
    log = SpanLog()
    for one in [*spans, *copies]:
        log.send(one).wait(1)
    log.wait(60)
    assert (log.start.run_id, log.start.task, log.steps) == (TRACE, "Settle it", STEPS)
    assert {step.agent for step in log.of(Step)} == {"clerk"}
    assert [end.status for end in log.of(End)] == ["finished"]


@given(st.permutations([FIRST, *TOOLS, LAST]))
@settings(max_examples=24)
def test_late_spans_are_appended_and_no_call_is_lost_or_doubled(spans):
    log = SpanLog()
    for one in [*spans, *spans]:
        log.send(one).wait(12)
    # A task that comes after the run's start is a step of the user's.
    told = [*filter(None, [log.start.task]), *log.steps]
    assert sorted(told, key=str) == sorted(["Settle it", *STEPS], key=str)
    assert not log.of(End)


@pytest.mark.parametrize(
    "spans", [[FIRST, LAST], [FIRST, *TOOLS, LAST]], ids=["no tools", "no root"]
)
def test_what_is_missing_loses_nothing(spans):
    assert SpanLog().send(*spans).wait(11).steps == STEPS


def test_a_slow_call_is_checked_while_it_runs_and_keeps_its_number():
    log = SpanLog().send(FIRST).wait(9)
    assert not log.events
    log.wait(1)
    assert [(s.step, s.phase) for s in log.of(Step)] == [
        (0, "done"),
        (1, "pending"),
        (2, "pending"),
    ]
    log.wait(100).send(TOOLS[1]).wait(20).send(TOOLS[0]).wait(20)
    assert log.steps == STEPS[:3]
    assert [s.otel_span.span_id[-1] for s in log.of(Step) if s.phase == "done"] == ["1", "3", "2"]


def test_a_call_that_never_ran_closes_with_its_run():
    log = SpanLog().send(FIRST, root(status={"code": 2})).wait(41)
    assert log.steps[1:] == [("refund", {"amount": n}, None) for n in (5, 7)]
    assert log.of(End)[0].status == "crashed"


@pytest.mark.parametrize("call_id", [None, "same"])
def test_a_loop_keeps_each_of_its_rounds(call_id):
    talk, spans = list(TASK), []
    for n in (1, 3, 5):
        spans += [chat(n, talk, "Again.", asks(call_id, 5)), tool(n + 1, call_id, 5, f"try {n}")]
        talk += [says("assistant", "Again.", asks(call_id, 5)), answers(call_id, f"try {n}")]
    steps = SpanLog().send(*spans, chat(7, talk, "No.")).wait(11).steps
    rounds = [["Again.", ("refund", {"amount": 5}, f"try {n}")] for n in (1, 3, 5)]
    assert steps == [*rounds[0], *rounds[1], *rounds[2], "No."]


def test_parallel_calls_that_are_alike_stay_apart():
    twins = [tool(n, None, 5, "paid 5", at=2 + n / 100, seconds=1 / n) for n in (2, 3)]
    assert SpanLog().send(*twins).wait(11).steps == [PAID[0]] * 2


def test_two_libraries_and_a_retry_show_one_call_each():
    inner = chat(11, TASK, "Let me see.", asks("a", 5), asks("b", 7), at=1.1, seconds=0.2, parent=1)
    served = tool(12, None, 5, "paid 5", at=2.1, seconds=0.2, parent=2)
    refused = chat(13, ANSWERED, at=3.7, seconds=0.1, status={"code": 2})
    summary = root({"gen_ai.output.messages": [*ANSWERED[1:], says("assistant", "Done.")]})
    assert SpanLog().send(*WHOLE[:4], inner, served, refused, summary).wait(11).steps == STEPS


def test_an_earlier_conversation_is_not_this_run_s():
    earlier = [*ANSWERED, says("assistant", "Done."), says("user", "And now?")]
    log = SpanLog().send(chat(1, earlier, "Nothing.")).wait(11)
    assert (log.start.task, log.steps) == ("And now?", ["Nothing."])


def test_traces_that_name_one_run_share_its_numbers():
    names = {"forewarn.run_id": "claim", "forewarn.fleet": "support", "service.version": "3"}
    log = SpanLog().send(*WHOLE, resource=names).wait(120)
    later = [*ANSWERED, says("assistant", "Done."), says("user", "Thanks")]
    log.send(chat(5, later, "Done.", trace="cd" * 16), resource=names).wait(11)
    assert (log.start.fleet, log.start.run_id, log.start.agent_version) == ("support", "claim", "3")
    assert log.steps == [*STEPS, "Thanks", "Done."]
    assert log.of(Step)[4].role == "user"


@pytest.mark.parametrize(("delay", "run_id"), [(5, "claim"), (15, TRACE)])
def test_a_name_on_the_root_alone_counts_if_it_is_in_time(delay, run_id):
    web = span(99, {"http.route": "/", "forewarn.run_id": "claim"}, at=0, seconds=9, parent=None)
    log = SpanLog().send(*WHOLE[:4]).wait(delay).send(web).wait(60)
    assert {event.run_id for event in log.events} == {run_id}


def test_one_trace_can_hold_several_runs():
    agent = {"gen_ai.operation.name": "invoke_agent"}
    jobs = [span(n, agent | {"forewarn.run_id": f"r{n}"}, at=0, seconds=9) for n in (20, 30)]
    calls = [tool(n + 1, None, n, "paid", at=1, parent=n) for n in (20, 30)]
    steps = SpanLog().send(*jobs, *calls).wait(11).of(Step)
    assert [(s.run_id, s.step, s.arguments["amount"]) for s in steps] == [
        ("r20", 0, 20),
        ("r30", 0, 30),
    ]


def test_a_sub_agent_s_names_stay_its_own():
    names = {"forewarn.run_id": "child", "forewarn.parent_run_id": TRACE}
    helper = span(20, {"gen_ai.operation.name": "invoke_agent"} | names, at=5, seconds=3)
    log = SpanLog(idle_seconds=100).send(TOOLS[0], tool(21, None, 1, "x", at=6, parent=20), helper)
    log.wait(15).send(TOOLS[1], root()).wait(80)
    assert {s.run_id: s.parent_run_id for s in log.of(Start)} == {TRACE: None, "child": TRACE}
    assert {end.run_id for end in log.of(End)} == {TRACE, "child"}
    assert sorted(step.run_id for step in log.of(Step)) == [TRACE, TRACE, "child"]


def test_a_web_server_s_span_ends_the_run_beneath_it():
    web = span(99, {"http.route": "/"}, at=0, seconds=9, parent=None)
    log = SpanLog().send(*WHOLE[:4], web).wait(41)
    assert (log.steps, type(log.events[-1])) == (STEPS, End)


def test_a_step_has_the_arguments_that_ran():
    steps = SpanLog().send(FIRST, tool(2, "a", 5_000, "paid"), TOOLS[1]).wait(11).steps
    assert steps[1] == ("refund", {"amount": 5_000}, "paid")


def test_a_user_may_say_the_same_again_though_the_history_is_trimmed():
    def turn(number, question):
        return chat(number, [says("assistant", question), says("user", "yes")], f"Q{number}")

    log = SpanLog().send(chat(1, TASK, "Q1"), turn(2, "Q1"), turn(3, "Q2")).wait(11)
    assert log.steps == ["Q1", "yes", "Q2", "yes", "Q3"]


def test_overlapping_calls_with_different_results_are_two():
    calls = tool(2, None, 5, "x", seconds=5, parent=50), tool(3, None, 5, "y", parent=51)
    assert [step[2] for step in SpanLog().send(*calls).wait(11).steps] == ["x", "y"]


def test_a_result_that_comes_after_its_call_was_given_up_is_a_step():
    log = SpanLog(idle_seconds=100).send(FIRST).wait(70).send(TOOLS[0]).wait(11)
    assert log.steps[3:] == [PAID[0]]


@pytest.mark.parametrize(("count", "size"), [(1_200, 1), (12, 150_000)])
def test_a_large_trace_leaves_by_degrees_and_in_order(count, size):
    calls = [tool(n, None, n, "r" * size, at=n / 100) for n in range(100, 100 + count)]
    log = SpanLog().send(root(), *reversed(calls)).wait(10)
    assert 0 < len(log.steps) < count
    assert [step[1]["amount"] - 100 for step in log.wait(5).steps] == list(range(count))


@pytest.mark.parametrize("seconds", [5, 15, 50])
def test_a_saved_fold_goes_on_as_the_live_one_and_in_time_holds_nothing(seconds):
    straight, cut = (SpanLog().send(FIRST).wait(seconds) for _ in range(2))
    saved, cut.fold = cut.fold.save(), Spans(RunLimits(), cut.runs, Decoder())
    cut.fold.load(saved, cut.now)
    assert cut.send(*WHOLE).wait(50).events == straight.send(*WHOLE).wait(50).events
    assert cut.steps == STEPS and TRACE.encode() not in cut.fold.save()


def test_a_session_that_rests_overnight_keeps_its_task_and_every_step():
    names = {"forewarn.run_id": "claim"}
    log = SpanLog(idle_seconds=100).send(*WHOLE, resource=names).wait(200)
    log.runs.summaries.forget("closed", 10**9)
    later = [*ANSWERED, says("assistant", "Done."), says("user", "Good morning")]
    log.send(chat(5, later, "Done.", trace="cd" * 16), resource=names).wait(11)
    assert (log.start.task, log.steps) == ("Settle it", [*STEPS, "Good morning", "Done."])


def test_a_backlog_holds_no_more_than_its_limit():
    log = SpanLog(gap_bytes=2_000).send(*WHOLE)
    for number in range(10):
        log.send(tool(1, None, number, "x" * 200, trace=f"{number + 1:032x}"))
    assert log.of(Start)[0].run_id == TRACE


def test_past_the_limit_on_traces_spans_become_dead_letters():
    log = SpanLog(open_runs=1).send(FIRST).send(tool(1, None, 1, "x", trace="cd" * 16))
    assert log.refused == ["the limit of 1 open traces is met"]


def test_huge_content_is_cut_into_steps_that_fit():
    asked = asks("a", 5) | {"arguments": {"file": "é" * 900_000}}
    spans = chat(1, [says("user", "t" * 10**6)], asked), tool(2, "a", 5, "r" * 10**6)
    log = SpanLog().send(*spans).wait(11)
    events, refusals = read_events(msgspec.json.encode(log.events))
    assert (len(events), refusals) == (2, [])
    assert events[1].otel_span.incomplete
    assert len(events[1].result) > 50_000
