"""`make bench-sdk`: what reporting a step costs an agent, against recording one span.

Both get the same recorded steps, in turns. The SDK sends them over HTTP to another process. The
spans' exporter throws them away unencoded, which favours OpenTelemetry.
"""

import json
import multiprocessing
import statistics
import time
from collections.abc import Callable, Sequence
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import click
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

from forewarn_sdk import Forewarn

Step = dict[str, Any]

# Within the span queue's default size, so that neither side gains by dropping.
BURST = 2_000
ATTRIBUTES = {
    "tool": "gen_ai.tool.name",
    "arguments": "gen_ai.tool.call.arguments",
    "result": "gen_ai.tool.call.result",
    "error": "error.type",
    "agent": "gen_ai.agent.name",
    "message": "gen_ai.output.messages",
    "thought": "gen_ai.output.reasoning",
}


class _Sink(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        self.wfile.write(b"HTTP/1.1 202 Accepted\r\ncontent-length: 0\r\n\r\n")


class _Discard(SpanExporter):
    count = 0

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        self.count += len(spans)
        return SpanExportResult.SUCCESS


def _cost(
    record: Callable[[Step], object], steps: list[Step], flush: Callable[[], bool]
) -> tuple[float, float]:
    """Microseconds a step: in the agent's thread, and of CPU in all threads until it has left."""
    cpu, began = time.process_time(), time.perf_counter()
    for step in steps:
        record(step)
    in_call = time.perf_counter() - began
    if not flush():
        raise click.ClickException("a flush timed out")
    return 1e6 * in_call / len(steps), 1e6 * (time.process_time() - cpu) / len(steps)


def _as_attributes(step: Step) -> Step:
    return {ATTRIBUTES[k]: v if isinstance(v, str) else json.dumps(v) for k, v in step.items()}


@click.command()
@click.argument("file", type=click.Path(exists=True, path_type=Path))
@click.option("--turns", default=15, type=click.IntRange(1, 40))
def main(file: Path, turns: int) -> None:
    recorded = (s for line in file.read_bytes().splitlines() for s in json.loads(line)["steps"])
    steps = cycle([{k: v for k, v in s.items() if k in ATTRIBUTES and v} for s in recorded])
    with HTTPServer(("127.0.0.1", 0), _Sink) as sink:
        multiprocessing.get_context("fork").Process(target=sink.serve_forever, daemon=True).start()
    exporter, provider = _Discard(), TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(exporter))
    tracer = provider.get_tracer("bench")

    def record_span(attributes: Step) -> None:
        tracer.start_span("execute_tool", attributes=attributes).end()

    ours, theirs = [], []
    with Forewarn(f"http://127.0.0.1:{sink.server_port}") as client, client.run() as run:
        for _ in range(turns):
            burst = list(islice(steps, BURST))
            ours.append(_cost(lambda step: run.step(**step), burst, client.flush))
            # A span gets its values as ready text, and is never made the current one.
            theirs.append(_cost(record_span, [*map(_as_attributes, burst)], provider.force_flush))
    if client.dropped or exporter.count != turns * BURST:
        raise click.ClickException("steps or spans were dropped, so the figures would flatter")
    ratios = []
    for column, label in enumerate(("In the call", "CPU of all threads")):
        step, span = (statistics.median(turn[column] for turn in side) for side in (ours, theirs))
        ratios.append(step / span)
        click.echo(f"{label}: a step {step:.1f} µs, a span {span:.1f} µs, ratio {step / span:.2f}")
    if max(ratios) > 1:
        raise click.ClickException("the aim is a ratio of at most 1")


if __name__ == "__main__":
    main()
