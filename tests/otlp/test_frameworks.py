"""Real agents, instrumentation and exporters, against a real `forewarn up`."""

import asyncio
import contextlib
import itertools
import json
import random
import uuid
from concurrent.futures import ThreadPoolExecutor

import agents
import openai
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from langchain.agents import create_agent
from openinference.instrumentation.langchain import LangChainInstrumentor
from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic_ai.capabilities import Instrumentation
from pydantic_ai.models.instrumented import InstrumentationSettings

from forewarn_sdk import Forewarn
from tests.sdk.frameworks import TASK, ChatModel, LangGraph, OpenAIAgents, PydanticAI
from tests.support.processes import eventually
from tests.support.spans import SpanLog

SCRIPT = (["Let me see.", 5], [7], [7], [30, 20], ["Done."])
PROTOBUF = {"Content-Type": "application/x-protobuf"}


@contextlib.contextmanager
def instrumented(instrumentor, provider):
    instrumentor.instrument(tracer_provider=provider)
    try:
        yield
    finally:
        instrumentor.uninstrument()


def pydantic_ai(provider):
    traced = Instrumentation(InstrumentationSettings(tracer_provider=provider))
    asyncio.run(PydanticAI(*SCRIPT).agent(capabilities=[traced]).run(TASK))


def langgraph(provider):
    clerk = LangGraph(*SCRIPT)
    with instrumented(LangChainInstrumentor(), provider):
        agent = create_agent(ChatModel(clerk=clerk), [clerk.refund], name="clerk")
        agent.invoke({"messages": [TASK]})


def openai_agents(provider):
    """Its scripted model puts no messages into spans, so the real one asks a scripted server."""
    clerk, ids = OpenAIAgents(*SCRIPT), itertools.count()

    async def reply(_):
        turn = clerk.script.pop(0)
        functions = [{"name": "refund", "arguments": f'{{"amount": {n}}}'} for n in _amounts(turn)]
        calls = [{"id": f"c{next(ids)}", "type": "function", "function": f} for f in functions]
        words = "".join(item for item in turn if isinstance(item, str)) or None
        message = {"role": "assistant", "content": words, "tool_calls": calls or None}
        usage = {"prompt_tokens": 100, "completion_tokens": 7, "total_tokens": 107}
        choices = [{"index": 0, "message": message}]
        return web.json_response({"id": "x", "choices": choices, "usage": usage})

    async def play():
        app = web.Application()
        app.router.add_post("/chat/completions", reply)
        async with (
            TestServer(app) as server,
            openai.AsyncOpenAI(base_url=str(server.make_url("/")), api_key="none") as client,
        ):
            model = agents.OpenAIChatCompletionsModel("scripted", client)
            tools = [agents.function_tool(clerk.refund)]
            await agents.Runner.run(agents.Agent("clerk", model=model, tools=tools), TASK)

    agents.set_trace_processors([])  # or it would send its own traces to OpenAI
    with instrumented(OpenAIAgentsInstrumentor(), provider):
        asyncio.run(play())
    agents.set_trace_processors([])


def _amounts(turn):
    return [item for item in turn if isinstance(item, int)]


def provider_of(fleet, processor):
    provider = TracerProvider(resource=Resource({"forewarn.fleet": fleet}))
    provider.add_span_processor(processor)
    return provider


def told(up, fleet):
    """The fleet's one run, once it has ended."""
    where = f"WHERE fleet = '{fleet}'"
    (run,) = eventually(lambda: up.rows(f"SELECT * FROM runs {where} AND status = 'finished'"))

    def steps():
        rows = up.rows(f"SELECT * FROM steps {where} AND phase = 'done' ORDER BY step")
        return len(rows) == run["steps"] and rows

    said = [
        (s["agent"], s["message"], s["tool"], json.loads(s["arguments"] or "{}"), s["result"])
        for s in eventually(steps)
    ]
    return run, said


def in_turns(steps):
    """Of two parallel calls, either may start first."""
    at = next(at for at, step in enumerate(steps) if step[3].get("amount", 0) >= 20)
    return [*steps[:at], sorted(steps[at : at + 2], key=str), *steps[at + 2 :]]


@pytest.mark.parametrize(
    ("framework", "play"),
    [(PydanticAI, pydantic_ai), (LangGraph, langgraph), (OpenAIAgents, openai_agents)],
)
def test_history_is_as_through_the_sdk(enforcing, framework, play):
    up, name = enforcing, uuid.uuid4().hex[:6]
    with Forewarn(up.url, fleet=f"sdk-{name}", timeout=30) as client, client.run(TASK):
        framework(*SCRIPT).play()
    exporters = {
        "http": over_http.OTLPSpanExporter(f"{up.url}/v1/traces", compression=Compression.Gzip),
        "grpc": over_grpc.OTLPSpanExporter(up.grpc, insecure=True),
    }
    for way, exporter in exporters.items():
        play(provider := provider_of(f"{way}-{name}", BatchSpanProcessor(exporter)))
        provider.shutdown()
    play(provider_of(f"mixed-{name}", SimpleSpanProcessor(kept := InMemorySpanExporter())))
    spans = random.Random(0).sample(kept.get_finished_spans() * 2, 2 * len(kept._finished_spans))
    bodies = [encode_spans(spans[n : n + 8]).SerializeToString() for n in range(0, len(spans), 8)]
    with ThreadPoolExecutor(len(bodies)) as pool:  # at once, so that all come within the hold
        answers = pool.map(lambda body: up.post("/v1/traces", body, headers=PROTOBUF), bodies)
    assert {answer.status_code for answer in answers} == {200}

    expected = told(up, f"sdk-{name}")[1]
    assert [step[3].get("amount") for step in expected[:4]] == [None, 5, 7, 7]
    for way in ("http", "grpc", "mixed"):
        run, steps = told(up, f"{way}-{name}")
        assert in_turns(steps) == in_turns(expected), way
        assert run["task"] == TASK
        assert (run["tokens_in"], run["tokens_out"]) == (100 * len(SCRIPT), 7 * len(SCRIPT)), way
    assert run["run_id"] == f"{spans[0].context.trace_id:032x}"
    verdicts = up.wait_for("verdicts", f"mixed-{name}", len(expected))
    assert {(v["status"], v["incomplete"]) for v in verdicts} == {("continue", False)}


def test_a_real_agent_s_model_and_tools():
    pydantic_ai(provider_of("f", SimpleSpanProcessor(kept := InMemorySpanExporter())))
    start = (
        SpanLog().post(encode_spans(kept.get_finished_spans()).SerializeToString()).wait(11).start
    )
    (tool,) = start.tools
    assert (tool.name, tool.description) == ("refund", "Pays an amount back.")
    assert tool.parameters["required"] == ["amount"] and start.model.startswith("function:")
