"""A run's model, tools and usage, from spans written as each convention describes them."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forewarn.schemas.events import Step, Tool
from tests.support.spans import (
    SpanLog,
    answers,
    asks,
    chat,
    log_event,
    logs,
    root,
    says,
    span,
    tool,
)

TASK = [says("user", "Settle it")]
SCHEMA = {"type": "object"}
REFUND = {"name": "refund", "description": "Pays.", "parameters": SCHEMA}
OFFERED = {"gen_ai.tool.definitions": json.dumps([REFUND])}


def tokens(count):
    return {"gen_ai.usage.input_tokens": count, "gen_ai.usage.output_tokens": 7}


def used(log, field="tokens_in"):
    done = (step for step in log.wait(60).of(Step) if step.phase == "done")
    return [getattr(step, field) for step in sorted(done, key=lambda step: step.step)]


CONVENTIONS = {
    "genai": {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m", "operation.cost": "0.5"}
    | tokens(100)
    | OFFERED,
    "openllmetry": {
        "llm.request.type": "chat",
        "gen_ai.response.model": "m",
        "gen_ai.usage.prompt_tokens": 100,
        "gen_ai.usage.completion_tokens": 7,
        "gen_ai.usage.cost": "0.5",
        "llm.request.functions.0.name": "refund",
        "llm.request.functions.0.description": "Pays.",
        "llm.request.functions.0.parameters": json.dumps(SCHEMA),
    },
    "openinference": {
        "openinference.span.kind": "LLM",
        "llm.model_name": "m",
        "llm.token_count.prompt": 100,
        "llm.token_count.completion": 7,
        "llm.cost.prompt": "0.25",
        "llm.cost.completion": "0.25",
        "llm.tools.0.tool.json_schema": json.dumps({"type": "function", "function": REFUND}),
    },
    "vercel": {
        "ai.operationId": "ai.streamText.doStream",
        "ai.model.id": "m",
        "ai.usage.inputTokens": 100,
        "ai.usage.completionTokens": 7,
        "gen_ai.usage.cost": "0.5",
        "ai.prompt.tools": [
            json.dumps({"name": "refund", "description": "Pays.", "inputSchema": SCHEMA})
        ],
    },
}


@pytest.mark.parametrize("convention", CONVENTIONS)
def test_each_convention_s_names_also_without_content(convention):
    log = SpanLog().send(span(1, CONVENTIONS[convention]), root(tokens(100))).wait(60)
    (step,) = log.of(Step)
    assert (log.start.model, log.start.tools) == ("m", [Tool("refund", "Pays.", SCHEMA)])
    assert (step.tokens_in, step.tokens_out, step.cost, step.seconds) == (100, 7, 0.5, 0.5)


CALLS = asks("a", 5), asks("b", 7)
ANSWERED = [*TASK, says("assistant", *CALLS), answers("a", "paid 5"), answers("b", "paid 7")]
RUN = [
    chat(1, TASK, *CALLS, more=tokens(100)),
    chat(11, TASK, *CALLS, more=tokens(90), parent=1, at=1.1, seconds=0.3),
    tool(2, "a", 5, "paid 5", seconds=0.25),
    tool(3, "b", 7, "paid 7", seconds=0.25),
    chat(4, ANSWERED, "Done."),
    chat(14, ANSWERED, "Done.", more=tokens(200), parent=50, at=4.1, seconds=0.3),
]


def test_parallel_calls_a_second_library_and_an_agent_s_total_count_nothing_again():
    log = SpanLog().send(*RUN, root(tokens(300)))
    assert used(log) == [100, None, 200]
    assert used(log, "seconds") == [0.75, 0.25, 0.5]


@given(st.permutations(RUN))
@settings(max_examples=15)
def test_late_and_repeated_spans_give_the_same_total(spans):
    log = SpanLog()
    for one in [*spans, *spans, root()]:
        log.send(one).wait(12)
    assert sum(filter(None, used(log, "tokens_out"))) == 14


def test_model_calls_at_the_same_time_each_count_on_their_own_step():
    wide = chat(1, TASK, "A", more=tokens(100), seconds=5, parent=50)
    beside, elsewhere = (
        chat(n, TASK, text, more=tokens(count), parent=parent)
        for n, text, count, parent in [(2, "B", 100, 50), (3, "C", 300, 51)]
    )
    assert used(SpanLog().send(wide, beside, elsewhere, root())) == [100, 100, 300]


def test_a_reply_without_a_step_counts_on_the_next_and_a_log_event_counts_once():
    details = log_event(2, "gen_ai.client.inference.operation.details", at=2, attributes=tokens(20))
    log = SpanLog().post(logs(details)).send(chat(1, TASK, more=tokens(100)), chat(2, TASK, "Hi"))
    assert used(log.wait(12).post(logs(details)).send(root())) == [120]


def offered(number, *output, inputs=TASK, more=(), **fields):
    return chat(number, inputs, *output, more=OFFERED | dict(more), **fields)


SEARCH = asks("s", 1) | {"name": "search"}
FIRST = offered(1, "Hello.")
IN_DOUBT = {
    "no root yet": [FIRST],
    "another trace may follow": [FIRST, root({"forewarn.run_id": "r"})],
    "other tools": [
        FIRST,
        offered(2, "Hi", more={"gen_ai.tool.definitions": [{"name": "b"}]}),
        root(),
    ],
    "another agent": [FIRST, chat(2, TASK, "Hi", more={"gen_ai.agent.name": "desk"}), root()],
    "a call with no list": [FIRST, chat(2, TASK, asks("a", 5)), root()],
    "a provider's tool": [offered(1, SEARCH), root()],
    "a retriever": [FIRST, span(2, {"gen_ai.operation.name": "retrieval"}, name="docs"), root()],
    "dropped attributes": [offered(1, "Hello.", droppedAttributesCount=1), root()],
    "cut JSON": [offered(1, "Hi", more={"gen_ai.tool.definitions": ['{"name": "ref']}), root()],
}


@pytest.mark.parametrize("doubt", IN_DOUBT)
def test_tools_that_may_not_be_all_are_left_out(doubt):
    assert SpanLog().send(*IN_DOUBT[doubt]).wait(11).start.tools == []


@pytest.mark.parametrize(("ran", "names"), [(False, ["refund"]), (True, [])])
def test_a_tool_outside_the_list_leaves_it_standing_unless_it_ran(ran, names):
    after = [*TASK, says("assistant", SEARCH), answers("s", "An answer")]
    own = span(2, {"gen_ai.tool.name": "search", "gen_ai.tool.call.result": "An answer"})
    spans = [offered(1, SEARCH), *[own] * ran, offered(3, "Done.", inputs=after), root()]
    assert [one.name for one in SpanLog().send(*spans).wait(11).start.tools] == names


def test_large_tools_lose_their_descriptions_and_cost_the_span_nothing():
    wordy = {"gen_ai.tool.definitions": [REFUND | {"description": "x" * 500_000}]}
    log = SpanLog().send(offered(1, "Hello.", more=wordy), root()).wait(11)
    assert log.start.tools == [Tool("refund", "", SCHEMA)]
    assert not log.of(Step)[0].otel_span.incomplete
