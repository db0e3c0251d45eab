"""Sends traces, metrics and evaluations to a collector, from threads with bounded queues."""

import contextlib
import logging
import threading
import time
import uuid
from collections.abc import Callable, Collection, Iterator
from importlib.metadata import version

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.metrics.export import MetricExportResult
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from forewarn.schemas.otlp.reader import OWN_NAMESPACE
from forewarn.streams.roles import ROLES
from forewarn.streams.telemetry.bridge import snapshot
from forewarn.streams.telemetry.evaluations import EVALUATIONS, Which
from forewarn.streams.telemetry.tracing import DERIVED, TRACING

try:
    from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
    from opentelemetry.sdk.logs import LoggerProvider
    from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
except ImportError:  # their names before 1.46, to which Pydantic AI holds an environment
    from opentelemetry.exporter.otlp.proto.http._log_exporter import OTLPLogExporter
    from opentelemetry.sdk._logs import LoggerProvider
    from opentelemetry.sdk._logs.export import BatchLogRecordProcessor

log = logging.getLogger(__name__)

METRICS_SECONDS = 15
EXPORT_SECONDS = 5
"""For each try, and for what is left when the process stops."""
QUEUED = 8_192
_BATCH_MILLISECONDS = 1_000


class _DerivedIds(RandomIdGenerator):
    def generate_trace_id(self) -> int:
        return ids[0] if (ids := DERIVED.get()) else super().generate_trace_id()

    def generate_span_id(self) -> int:
        return ids[1] if (ids := DERIVED.get()) else super().generate_span_id()


@contextlib.contextmanager
def exporting(url: str, roles: Collection[str], share: float, which: Which) -> Iterator[None]:
    name = "forewarn" if set(roles) == set(ROLES) else "-".join(["forewarn", *roles])
    resource = Resource.create(
        {
            "service.namespace": OWN_NAMESPACE,
            "service.name": name,
            "service.version": version("forewarn"),
            "service.instance.id": str(uuid.uuid4()),
        }
    )
    base = f"{url.rstrip('/')}/v1"
    batching = {"max_queue_size": QUEUED, "schedule_delay_millis": _BATCH_MILLISECONDS}
    # Steps are sampled before a span is made.
    spans = TracerProvider(ALWAYS_ON, resource, shutdown_on_exit=False, id_generator=_DerivedIds())
    to_traces = OTLPSpanExporter(f"{base}/traces", timeout=EXPORT_SECONDS)
    spans.add_span_processor(BatchSpanProcessor(to_traces, **batching))  # type: ignore[arg-type]
    trace.set_tracer_provider(spans)
    TRACING.tracer, TRACING.share = spans.get_tracer("forewarn"), share
    events = LoggerProvider(resource, shutdown_on_exit=False)
    if which != "none":
        to_logs = OTLPLogExporter(f"{base}/logs", timeout=EXPORT_SECONDS)
        events.add_log_record_processor(BatchLogRecordProcessor(to_logs, **batching))  # type: ignore[arg-type]
        EVALUATIONS.logger, EVALUATIONS.which = events.get_logger("forewarn"), which
    stopping = threading.Event()
    counting = _in_thread(lambda: _keep_counting(f"{base}/metrics", resource, stopping))
    try:
        yield
    finally:
        TRACING.share, EVALUATIONS.logger = 0, None
        stopping.set()
        deadline = time.monotonic() + EXPORT_SECONDS
        for thread in (counting, _in_thread(spans.shutdown), _in_thread(events.shutdown)):
            thread.join(max(0, deadline - time.monotonic()))


def _keep_counting(url: str, resource: Resource, stopping: threading.Event) -> None:
    """The library's own complaints are not shown, so this one tells of a collector that is away."""
    exporter, worked, stopped = OTLPMetricExporter(url, timeout=EXPORT_SECONDS), True, False
    while not stopped:
        stopped = stopping.wait(METRICS_SECONDS)
        works = exporter.export(snapshot(resource)) == MetricExportResult.SUCCESS
        if worked and not works:
            log.warning("the collector at `otlp_endpoint` takes no metrics: --verbose says why")
        worked = works


def _in_thread(job: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=job, name="telemetry", daemon=True)
    thread.start()
    return thread
