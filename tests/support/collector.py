"""An OTLP collector on loopback, which keeps what it is sent."""

from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from forewarn.schemas.otlp import wire
from tests.support.servers import listening


class Collector(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.spans, self.events, self.metrics, self.bodies = [], [], {}, []

    def lineage(self, span):
        """The names from its root down to it."""
        above = [s for s in self.spans if (s.trace_id, s.span_id) == (span.trace_id, span.parent)]
        return [*(self.lineage(above[0]) if above else []), span.name]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, kept = self.rfile.read(int(self.headers["Content-Length"])), self.server
        as_json = "json" in self.headers["Content-Type"]
        if self.path == "/v1/traces":
            kept.bodies.append(body)
            request = wire.decode(body, ExportTraceServiceRequest(), as_json=as_json)
            kept.spans += wire.spans_of(request)
        elif self.path == "/v1/logs":
            kept.events += wire.events_of(ExportLogsServiceRequest.FromString(body))
        else:
            (group,) = ExportMetricsServiceRequest.FromString(body).resource_metrics
            kept.metrics |= {metric.name: metric for metric in group.scope_metrics[0].metrics}
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


def collector():
    return listening(Collector())
