import json
import os
import subprocess
import sys
import zlib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from forewarn.schemas import json_values, limits
from forewarn.schemas.otlp import wire
from forewarn.schemas.otlp.reader import read_spans
from forewarn.schemas.payloads import Malformed, TooLarge, read_events
from forewarn.schemas.runs import read_runs
from tests.schemas import past_limits
from tests.schemas.past_limits import CASES, END, STEP, chat, field, scope


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the memory cap")
def test_input_past_each_limit_is_refused_under_a_memory_cap():
    done = subprocess.run(
        [sys.executable, "-m", past_limits.__name__, "--lowered"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        check=True,
    )
    causes = {line["case"]: line["cause"] for line in map(json.loads, done.stdout.splitlines())}
    assert {name: causes[name] for name in CASES if CASES[name][2] not in causes[name]} == {}


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_gateway_does_not_unpack_a_gzip_bomb(enforcing):
    def peak_mib():
        status = Path(f"/proc/{enforcing.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) // 1024

    packer = zlib.compressobj(wbits=31)
    head, mib = (packer.compress(bytes(2**20)) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    before = peak_mib()
    reply = enforcing.post("/v1/events", head + mib * 1023, headers={"Content-Encoding": "gzip"})
    assert (reply.status_code, "33,554,432 bytes" in reply.text) == (413, True)
    assert peak_mib() - before < 700


@pytest.mark.parametrize("join", [b"\n".join, lambda parts: b" [" + b",".join(parts) + b"]\n"])
def test_a_crowded_payload_still_keeps_a_bad_events_neighbours(join):
    odd = STEP + b'["\\ud800\\\\", NaN, "],[\\""], "fleet": null}'
    huge = STEP + b"[" + b"0," * limits.EVENT_BYTES + b"0]}"
    payload = join([END, huge, odd, b"7", b'{"run_id": "r", "step": 1}'])
    events, refusals = read_events(payload, last_is_step=True)
    assert (events[1].result, events[2].step) == (["\ufffd\\", None, '],["'], 1)
    assert [(r.position, type(r.cause)) for r in refusals] == [(1, TooLarge), (3, Malformed)]


values = st.recursive(
    st.integers() | st.text('\\",[]{}'),
    lambda inner: st.lists(inner) | st.dictionaries(st.text('\\"'), inner),
    max_leaves=8,
)


@settings(max_examples=40)
@given(st.lists(values, min_size=1, max_size=4))
def test_values_are_counted_as_a_parser_finds_them(items):
    def count(value):
        if not isinstance(value, list | dict):
            return 0
        inner = value.values() if isinstance(value, dict) else value
        return max(1, len(inner)) + sum(map(count, inner))

    text = json.dumps(items).encode()
    assert json_values.count_values(text) == count(items)
    assert not json_values.holds_more(text, count(items))
    assert count(items) < 3 or json_values.holds_more(text, count(items) - 3)


def test_a_large_request_within_the_limits_is_counted_and_read():
    parts = json.dumps([{"role": "user", "parts": ["word"] * 20_000}])
    body = scope(chat(parts) + field(2, field(5, b"n" * 50)) * (limits.SPANS_PER_REQUEST - 1))
    request = wire.decode(body, ExportTraceServiceRequest(), as_json=False)
    reading = read_spans(wire.spans_of(request))
    assert (reading.spans[0].prompt.count("word"), reading.dropped) == (20_000, 49_999)
    with pytest.raises(Malformed, match="not an OTLP request"):
        wire.decode(body[:-60], ExportTraceServiceRequest(), as_json=False)


def test_a_conversation_of_lines_and_a_parquet_row_have_a_runs_limits(tmp_path, monkeypatch):
    from benchmarks.fuzz.seeds import as_parquet

    lines = b'{"role": "assistant", "content": "Hi"}\n' * 30
    for name, content, cause in (
        ("RUN_VALUES", lines, "more than 20 JSON values"),
        ("TURNS_PER_RUN", lines, "more than 20 turns"),
        ("STEPS_PER_RUN", lines, "steps"),
        ("RUN_LINE_BYTES", as_parquet([{"run_id": "r" * 50}]), "rows are longer than 20 bytes"),
    ):
        (tmp_path / "runs").write_bytes(content)
        with monkeypatch.context() as patch:
            patch.setattr(limits, name, 20)
            assert not list(read_runs([tmp_path / "runs"], (faults := []).append))
        assert cause in faults[0]
