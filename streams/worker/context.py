"""What a worker has that outlasts its partitions."""

from dataclasses import dataclass

from forewarn.serving.policy.policy import Policies
from forewarn.serving.stages.decode import Decoder
from forewarn.streams.kafka.broker import Broker
from forewarn.streams.kafka.producer import Producer
from forewarn.streams.kafka.scanner import Scanner
from forewarn.streams.worker.bundles.router import BundleRouter
from forewarn.streams.worker.limits import RunLimits


@dataclass(frozen=True)
class WorkerContext:
    broker: Broker
    router: BundleRouter
    policies: Policies
    limits: RunLimits
    audit_seconds: float
    decoder: Decoder
    scanner: Scanner
    producer: Producer
    replier: Producer
    """For replies, which must not wait for a batch to fill."""
    background: Producer
    """For shadow verdicts and checkpoints, whose backlog must hold nothing up."""
