"""Spans written by hand, and a partition that turns them into steps with no Kafka in the way."""

import json

import msgspec
from msgspec.structs import replace
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from forewarn.schemas.events import Start, Step
from forewarn.schemas.otlp import wire
from forewarn.schemas.otlp.reader import read_spans
from forewarn.schemas.traces.passages import Passage
from forewarn.serving.stages import order
from forewarn.serving.stages.decode import Decoder
from forewarn.serving.stages.run import Order, Run
from forewarn.streams.kafka.record import Record
from forewarn.streams.spans.fold import Spans
from forewarn.streams.spans.records import KEY, PARCELS, SpanBatch, to_records
from forewarn.streams.worker.limits import RunLimits
from forewarn.streams.worker.runs import Runs

TRACE = "ab" * 16
SECOND = 10**9
BEGAN = 1_780_000_000 * SECOND


def value(plain):
    if isinstance(plain, dict):
        return {"kvlistValue": {"values": pairs(plain)}}
    if isinstance(plain, list):
        return {"arrayValue": {"values": list(map(value, plain))}}
    return {{str: "stringValue", int: "intValue", bool: "boolValue"}[type(plain)]: plain}


def pairs(attributes):
    return [{"key": key, "value": value(plain)} for key, plain in attributes.items()]


def span(number, attributes, *, at=None, seconds=0.5, parent=99, trace=TRACE, **fields):
    """By default it starts `number` seconds in. 99 stands for the root."""
    start = BEGAN + int((number if at is None else at) * SECOND)
    return {
        "traceId": trace,
        "spanId": f"{number:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "startTimeUnixNano": str(start),
        "endTimeUnixNano": start + int(seconds * SECOND),
        "attributes": pairs(attributes),
    } | fields


def root(attributes=(), **fields):
    agent = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "clerk"}
    return span(99, agent | dict(attributes), at=0, seconds=90, parent=None, **fields)


def says(role, *parts):
    texts = [{"type": "text", "content": p} if isinstance(p, str) else p for p in parts]
    return {"role": role, "parts": texts}


def asks(call_id, amount):
    return {"type": "tool_call", "id": call_id, "name": "refund", "arguments": {"amount": amount}}


def answers(call_id, result):
    return says("tool", {"type": "tool_call_response", "id": call_id, "response": result})


def chat(number, inputs, *output, more=(), **fields):
    content = {
        "gen_ai.input.messages": json.dumps(inputs),
        "gen_ai.output.messages": json.dumps([says("assistant", *output)]),
    }
    return span(number, {"gen_ai.operation.name": "chat"} | content | dict(more), **fields)


def tool(number, call_id, amount, result, **fields):
    call = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "refund"}
    call |= {"gen_ai.tool.call.arguments": {"amount": amount}, "gen_ai.tool.call.result": result}
    return span(number, call | ({"gen_ai.tool.call.id": call_id} if call_id else {}), **fields)


def traces(*spans, resource=()):
    group = {"resource": {"attributes": pairs(dict(resource))}, "scopeSpans": [{"spans": spans}]}
    return json.dumps({"resourceSpans": [group]}).encode()


def logs(*records):
    return json.dumps({"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}).encode()


def log_event(number, name, *, at, attributes=(), body=None, trace=TRACE):
    record = {"traceId": trace, "spanId": f"{number:016x}", "eventName": name}
    record |= {"timeUnixNano": BEGAN + int(at * SECOND), "attributes": pairs(dict(attributes))}
    return record | ({"body": value(body)} if body else {})


def read(body):
    if body.startswith(b'{"resourceLogs'):
        return read_spans(
            wire.events_of(wire.decode(body, ExportLogsServiceRequest(), as_json=True))
        )
    request = wire.decode(body, ExportTraceServiceRequest(), as_json=body.startswith(b"{"))
    return read_spans(wire.spans_of(request))


def records(*spans):
    return to_records(read(traces(*spans)).spans)


class SpanLog:
    """Every record of the worker's own reaches the log twice, as it may after a crash."""

    def __init__(self, **limits):
        self.runs, self.now = Runs(), 0
        self.fold = Spans(RunLimits(**limits), self.runs, Decoder())
        self.records, self.events, self.refused = [], [], []

    def send(self, *spans, resource=()):
        return self.post(traces(*spans, resource=resource))

    def post(self, body):
        reading = read(body)
        assert not reading.refused
        for key, record in to_records(reading.spans):
            self._append(key, record)
        return self

    def wait(self, seconds):
        for _ in range(seconds):
            self.now += 1
            if timers := self.fold.due_timers(self.now):
                for _ in range(2):
                    self._append(KEY, msgspec.json.encode(SpanBatch(timers)))
        return self

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def start(self):
        (start,) = self.of(Start)
        return start

    @property
    def steps(self):
        """The done ones, as what was said or called."""
        done = sorted((s for s in self.of(Step) if s.phase == "done"), key=lambda s: s.step)
        assert [step.step for step in done] == list(range(len(done)))
        return [(s.tool, s.arguments, s.error or s.result) if s.tool else s.message for s in done]

    def _append(self, key, value):
        assert len(value) < 10**6
        self.records.append(Record("t", 0, len(self.records), key, value, 0))
        out, refused = self.fold.take(PARCELS.decode(value), self.records[-1], self.now)
        self.refused += refused
        for event in [one for one in out if not isinstance(one, Passage)] * 2:
            run = self.runs.live.setdefault(name := f"{event.fleet}/{event.run_id}", Run(name))
            event = replace(event)
            if order.take(run.orders.setdefault(0, Order()), event, 0, []) != "copy":
                self.events.append(event)
        for record in [*to_records(one for one in out if isinstance(one, Passage))] * 2:
            self._append(*record)
