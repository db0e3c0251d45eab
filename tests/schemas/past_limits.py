"""Input past each limit, read under a cap on memory and on processor time.

`python -m tests.schemas.past_limits` prints a JSON line for each: the refusal, the
reader's seconds, and the process's peak memory, which includes the input.
"""

import json
import os
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy  # noqa: F401 (or each case would import it anew)
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import KeyValue

from forewarn.schemas import limits
from forewarn.schemas.otlp import wire
from forewarn.schemas.otlp.reader import read_spans
from forewarn.schemas.payloads import Malformed, parse_json, read_events
from forewarn.schemas.runs import read_runs

CPU_SECONDS = 60
REQUEST_MIB, FILE_MIB = 384, 1024
STEP = b'{"type":"step","run_id":"r","step":0,"result":'
END = b'{"type":"end","run_id":"r"}'
SPAN_IDS = b"\x0a\x10" + b"t" * 16 + b"\x12\x08" + b"s" * 8


def filled(head, piece, tail=b"", size=None):
    size = size or limits.REQUEST_BYTES - 100
    return b"".join([head, piece * ((size - len(head) - len(tail)) // len(piece)), tail])


def field(number, content):
    size, length = len(content), bytearray()
    while size > 127:
        length.append(size & 127 | 128)
        size >>= 7
    return bytes([number << 3 | 2, *length, size]) + content


def attribute(number, key, text):
    return field(number, KeyValue(key=key, value={"string_value": text}).SerializeToString())


def scope(spans, resource=b""):
    return field(1, field(1, resource) + field(2, spans))


def chat(messages):
    return field(2, SPAN_IDS + attribute(9, "gen_ai.input.messages", messages))


def events(payload):
    accepted, refusals = read_events(payload)
    return "accepted" if accepted else str(refusals[0])


def traces(body):
    request = wire.decode(body, ExportTraceServiceRequest(), as_json=body.startswith(b"{"))
    return read_spans(wire.spans_of(request)).refused[0]


def logs(body):
    request = wire.decode(body, ExportLogsServiceRequest(), as_json=False)
    return read_spans(wire.events_of(request)).refused[0]


def runs(path):
    faults = []
    return "accepted" if list(read_runs([path], faults.append)) else faults[0]


def run(steps):
    return b'{"run_id":"r","steps":[' + steps + b"{}]}"


HALF = limits.REQUEST_BYTES // 2
# Each is a reader, its input, and the cause.
CASES = {
    "event of text": (events, lambda: filled(STEP + b'"', b"x", b'"}'), "limit is 1,000,000"),
    "event of objects": (events, lambda: filled(STEP + b"[", b"{},", b"0]}"), "limit of 1,000,000"),
    "event of digits": (events, lambda: filled(STEP, b"9", b"}"), "not JSON"),
    "events just too large": (
        events,
        lambda: filled(b"", STEP + b"[" + b"{}," * 340_000 + b"0]}\n"),
        "limit is 1,000,000",
    ),
    "array of objects": (events, lambda: filled(b"[", b"{},", b"{}]"), "4,000,000 JSON values"),
    "array of events": (events, lambda: filled(b"[", END + b",", END + b"]"), "100,000 events"),
    "lines of events": (events, lambda: filled(b"", END + b"\n"), "100,000 events"),
    "lines of numbers": (events, lambda: filled(b"", b"10\n"), "100,000 events"),
    "newlines": (events, lambda: filled(b"{", b"\n"), "not JSON"),
    "brackets": (events, lambda: filled(b"", b"["), "4,000,000 JSON values"),
    "nesting": (events, lambda: STEP + b"[" * 400_000 + b"]" * 400_000 + b"}", "100 levels"),
    "step number": (events, lambda: STEP.replace(b":0", b":100000") + b"0}", "<= 99999"),
    "name": (events, lambda: filled(STEP + b'0,"tool":"', b"x", b'"}'), "length <= 256"),
    "tags": (
        events,
        lambda: filled(b'{"type":"start","run_id":"r","tags":["', b"x", b'"]}'),
        "8,192 bytes",
    ),
    "other JSON body": (parse_json, lambda: filled(b"[", b"{},", b"0]"), "4,000,000 JSON values"),
    "spans": (traces, lambda: scope(filled(b"", b"\x12\x00")), "50,000 spans"),
    "log records": (logs, lambda: scope(filled(b"", b"\x12\x00")), "50,000 spans"),
    "span events": (
        traces,
        lambda: scope(field(2, filled(b"", b"\x5a\x00"))),
        "000 protobuf fields",
    ),
    "spans as JSON": (
        traces,
        lambda: b'{"resourceSpans":[{"scopeSpans":[{"spans":[' + b"{}," * 999_000 + b"{}]}]}]}",
        "50,000 spans",
    ),
    "OTLP objects": (traces, lambda: filled(b'{"a":[', b"{},", b"0]}"), "1,000,000 JSON objects"),
    "OTLP arrays": (traces, lambda: filled(b'{"a":[', b"[],", b"0]}"), "4,000,000 JSON values"),
    "messages": (
        traces,
        lambda: scope(filled(b"", chat(json.dumps([{"role": 1}] * 50_000)))),
        "000 messages",
    ),
    "a resource's tags": (
        traces,
        lambda: scope(
            chat("[]") * 2_000,
            b"".join(attribute(1, f"forewarn.tags.{n}", "x" * 50) for n in range(20_000)),
        ),
        "tags are larger",
    ),
    "run's line": (
        runs,
        lambda: filled(b'"', b"x", b'"', limits.RUN_LINE_BYTES + 1),
        "line 1 is longer than",
    ),
    "run's document": (
        runs,
        lambda: filled(b'{\n"a":\n', b" ", b"1}", limits.RUN_LINE_BYTES + 9),
        "bytes: put one run on a line",
    ),
    "run's values": (runs, lambda: run(b"{}," * 6_000_000), "10,000,000 JSON"),
    "document's values": (runs, lambda: filled(b'{\n"a":[', b"{},", b"0]}"), "10,000,000 values"),
    "unknown items": (runs, lambda: filled(b"[\n", b"{},\n", b"0]"), "no known format fits"),
    "run's steps": (runs, lambda: run(b"{}," * 4_900_000), "100,000 steps"),
    "run's turns": (runs, lambda: filled(b"[", b'{"role":"user"},', b"0]", HALF), "500,000 turns"),
}
# Reaching these limits takes seconds, so `--lowered` stops sooner.
SLOW = {
    "span events": ("REQUEST_VALUES", 100_000),
    "messages": ("MESSAGES_PER_REQUEST", 10_000),
    "run's line": ("RUN_LINE_BYTES", 2**20),
    "run's document": ("RUN_LINE_BYTES", 2**20),
} | dict.fromkeys(
    ("event of text", "event of digits", "newlines", "name", "tags"), ("REQUEST_BYTES", 2**21)
)


def measure(name):
    reader, make, _ = CASES[name]
    with tempfile.TemporaryDirectory() as folder:
        given, cap = make(), REQUEST_MIB
        if reader is runs:
            (path := Path(folder, "runs.json")).write_bytes(given)
            given, cap = path, FILE_MIB
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + cap * 2**20,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS,) * 2)
        began = time.process_time()
        try:
            cause = reader(given)
        except (Malformed, MemoryError) as error:
            cause = str(error) or "out of memory"
    return {
        "case": name,
        "seconds": round(time.process_time() - began, 2),
        "peak_mib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
        "cause": cause,
    }


if __name__ == "__main__":
    for name in CASES:
        if not (child := os.fork()):
            if "--lowered" in sys.argv and name in SLOW:
                setattr(limits, *SLOW[name])
            print(json.dumps(measure(name)), flush=True)
            sys.exit()
        if status := os.waitpid(child, 0)[1]:
            print(json.dumps({"case": name, "cause": f"ended with status {status}"}), flush=True)
