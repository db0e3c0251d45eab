"""What a worker has that outlasts a rebalance."""

from dataclasses import dataclass, field

from forewarn.streams.acting.policy import Policies
from forewarn.streams.kafka.broker import Broker
from forewarn.streams.kafka.producer import Producer
from forewarn.streams.kafka.scanner import Scanner
from forewarn.streams.worker.lineup import Lineup
from forewarn.streams.worker.screen import Screen
from forewarn.streams.worker.timers import Patience


@dataclass(frozen=True)
class Equipment:
    broker: Broker
    lineup: Lineup
    policies: Policies
    patience: Patience
    audit_seconds: float
    producer: Producer
    replier: Producer
    """For replies, which must not wait for a batch to fill."""
    shadower: Producer
    """For shadow verdicts and checkpoints, whose backlog must hold nothing up."""
    scanner: Scanner
    screen: Screen = field(default_factory=Screen)
