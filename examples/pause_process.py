"""Pauses, resumes and stops the processes of agents that do not call the gate.

    python examples/pause_process.py HOST:PORT

It needs confluent-kafka and psutil, and nothing of Forewarn. A run names its process with the tags
`pid` and `job`, and the process must have been started with FOREWARN_JOB set to that same unique
value. So a reused pid, another machine's pid or a made-up tag touches nothing.
"""

import argparse
import contextlib
import json
import sys
from dataclasses import dataclass, field
from typing import Any

import psutil
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition

Record = dict[str, Any]


@dataclass
class Job:
    process: psutil.Process
    seen: set[str] = field(default_factory=set)
    # By alarm. The process goes on only when the last of them is answered.
    pauses: dict[str, Record] = field(default_factory=dict)
    released: list[Record] = field(default_factory=list)
    stop: Record | None = None

    def note(self, record: Record) -> None:
        if record["id"] in self.seen:  # delivery is at least once
            return
        self.seen.add(record["id"])
        action, alarm = record["action"], record["alarm_id"]
        if action == "pause":
            self.pauses[alarm] = record
        elif action == "stop" or (action == "rollback" and alarm in self.pauses):
            self.stop = record
        elif action in ("resume", "warn") and alarm in self.pauses:
            del self.pauses[alarm]
            self.released.append(record | {"action": "resume"})

    def enforce(self) -> list[Record]:
        """Brings the process into the state that was asked for, and says how that went."""
        if self.stop:
            orders, signals = [self.stop], [self.process.terminate, self.process.resume]
        elif self.pauses:
            orders, signals = list(self.pauses.values()), [self.process.suspend]
        elif self.released:
            orders, signals, self.released = self.released, [self.process.resume], []
        else:
            return []
        try:
            signals[0]()
        except psutil.Error as error:
            return [enforcement(order, str(error)) for order in orders]
        with contextlib.suppress(psutil.Error):
            for signal in signals[1:]:  # a suspended process must wake to take its SIGTERM
                signal()
        cannot = "a process cannot be rolled back, so it was stopped"
        return [enforcement(o, cannot if o["action"] == "rollback" else None) for o in orders]


def enforcement(order: Record, failure: str | None) -> Record:
    same = {key: order[key] for key in ("fleet", "run_id", "attempt", "alarm_id", "action")}
    state = "failed" if failure else "enforced"
    return {"type": "enforcement", **same, "state": state, "reason": failure}


def find(tags: dict[str, str], jobs: dict[str, Job]) -> Job | None:
    with contextlib.suppress(KeyError, ValueError, OverflowError, psutil.Error):
        if tags["job"] not in jobs:
            process = psutil.Process(int(tags["pid"]))
            if process.environ()["FOREWARN_JOB"] != tags["job"]:
                return None
            for gone in [name for name, job in jobs.items() if not job.process.is_running()]:
                del jobs[gone]
            jobs[tags["job"]] = Job(process)
        return jobs[tags["job"]]
    return None


def take(value: bytes, jobs: dict[str, Job]) -> Job | None:
    """The job on this machine that an intervention gives an order for, if there is one."""
    try:
        record = json.loads(value)
        is_order = record["state"] == "requested" and record.get("mode") != "shadow"
        if is_order and (job := find(record.get("tags", {}), jobs)):
            job.note(record)
            return job
    except (ValueError, KeyError, TypeError) as error:
        print(f"Skipped a record: {error!r}", file=sys.stderr)
    return None


def main(servers: str, prefix: str) -> None:
    topic, kafka = f"{prefix}.interventions", {"bootstrap.servers": servers}
    producer = Producer(kafka | {"partitioner": "murmur2_random"})
    # It commits nothing: reading the topic from its start is how a restart finds the open pauses.
    options = {"enable.auto.commit": False, "enable.partition.eof": True, "fetch.wait.max.ms": 50}
    consumer = Consumer({**kafka, **options, "group.id": "pause-process"})
    behind = set(consumer.list_topics(topic, timeout=30).topics[topic].partitions)
    if not behind:
        sys.exit(f"{servers} has no topic {topic}")
    consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in behind])
    jobs: dict[str, Job] = {}
    while True:
        due: list[Job] = []
        if (message := consumer.poll(0.5)) is None:
            continue
        if not (error := message.error()):
            due = [job] if (job := take(message.value() or b"", jobs)) else []
        elif error.code() != KafkaError._PARTITION_EOF:
            print(error, file=sys.stderr)
        elif behind:
            behind -= {message.partition()}
            due = list(jobs.values())
        # Until it has caught up, a pause that it reads may have been answered long ago.
        for event in [event for job in due if not behind for event in job.enforce()]:
            key = f"{event['fleet']}/{event['run_id']}"
            producer.produce(f"{prefix}.steps", json.dumps(event), key)
            producer.flush(10)
            print(event["run_id"], event["action"], event["state"], flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("servers", metavar="HOST:PORT", help="Kafka; `forewarn up` prints it")
    parser.add_argument("--prefix", default="forewarn", help="of the topics")
    with contextlib.suppress(KeyboardInterrupt):
        main(**vars(parser.parse_args()))
