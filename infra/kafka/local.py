"""One Apache Kafka node on loopback, for `make kafka`, the tests and the benchmark."""

import base64
import contextlib
import hashlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path

import click

POM = Path(__file__).with_name("pom.xml")
CACHE = Path(__file__).parents[2] / ".cache" / "kafka"
FETCH_SECONDS = 300
START_SECONDS = 90

_COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"


class KafkaUnavailable(Exception):
    """Java or the jars cannot be had."""


class KafkaFailed(Exception):
    """The broker did not start."""


def fetch_jars() -> Path:
    """Downloads them once for each version of the POM."""
    if shutil.which("java") is None:
        raise KafkaUnavailable("Apache Kafka needs Java 17, and `java` is not on PATH")
    # A broker of an older Java fails with a class version error, and macOS has a stub `java`.
    probe = ["java", "--list-modules"]
    modules = subprocess.run(probe, capture_output=True, text=True, timeout=60).stdout
    major = modules.partition("@")[2][:2]
    if not major.isdigit() or int(major) < 17:
        raise KafkaUnavailable("Apache Kafka needs Java 17 or later, and `java` is not that")
    jars = CACHE / f"jars-{hashlib.sha256(POM.read_bytes()).hexdigest()[:8]}"
    if jars.is_dir():
        return jars
    if shutil.which("mvn") is None:
        raise KafkaUnavailable("Apache Kafka is fetched with Maven, and `mvn` is not on PATH")
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        command = [
            "mvn",
            "-B",
            "-q",
            "-f",
            str(POM),
            _COPY_JARS,
            f"-DoutputDirectory={scratch}/new",
        ]
        try:
            subprocess.run(
                command, check=True, capture_output=True, text=True, timeout=FETCH_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise KafkaUnavailable(f"Maven did not fetch Kafka within {FETCH_SECONDS} s") from None
        except subprocess.CalledProcessError as error:
            said = next((line for line in error.stdout.splitlines() if "ERROR" in line), "")
            raise KafkaUnavailable(f"Maven could not fetch Kafka: {said[:300]}") from None
        Path(scratch, "new").rename(jars)
    return jars


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port: int = listener.getsockname()[1]
        return port


def apache_kafka(
    folder: Path, port: int, more: Mapping[str, str] | None = None
) -> contextlib.AbstractContextManager[subprocess.Popen[bytes]]:
    """Serves 127.0.0.1:`port` from `folder`, with the topics that an earlier start left there.

    `more` are properties. One that it has already, such as `listeners`, is added to.
    """
    properties = node_properties(folder, port, 1, {1: free_port()})
    for name, value in (more or {}).items():
        properties[name] = f"{properties[name]},{value}" if name in properties else value
    return node(folder, port, properties, new_cluster_id())


def new_cluster_id() -> str:
    return base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")


@contextlib.contextmanager
def node(
    folder: Path, port: int, properties: Mapping[str, str], cluster: str
) -> Iterator[subprocess.Popen[bytes]]:
    """A broker that is also a controller. It starts only once most of the controllers have."""
    java = ["java", "-Xmx1g", "-XX:+UseSerialGC", "-cp", f"{fetch_jars()}/*"]
    if is_listening(port):
        raise KafkaFailed(f"port {port} is in use")
    folder.mkdir(parents=True, exist_ok=True)
    config, log = str(folder / "server.properties"), folder / "server.log"
    Path(config).write_text("".join(f"{k}={v}\n" for k, v in properties.items()), encoding="utf-8")
    with log.open("wb") as output:
        if not (folder / "log" / "meta.properties").exists():
            storage = ["kafka.tools.StorageTool", "format", f"--cluster-id={cluster}", "-c", config]
            subprocess.run([*java, *storage], stdout=output, stderr=output, timeout=START_SECONDS)
        broker = subprocess.Popen([*java, "kafka.Kafka", config], stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + START_SECONDS
        while b"Kafka Server started" not in log.read_bytes():
            if broker.poll() is not None or time.monotonic() > deadline:
                raise KafkaFailed(f"Apache Kafka did not start: see {log}")
            time.sleep(0.2)
        yield broker
    finally:
        broker.terminate()
        try:
            broker.wait(30)
        except subprocess.TimeoutExpired:
            broker.kill()
            broker.wait()


def node_properties(
    folder: Path, port: int, number: int, controllers: Mapping[int, int]
) -> dict[str, str]:
    """`controllers` has each node's controller port. Every node gets a replica of everything."""
    replicas, majority = str(len(controllers)), str(len(controllers) // 2 + 1)
    return {
        "process.roles": "broker,controller",
        "node.id": str(number),
        "listeners": f"PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controllers[number]}",
        "advertised.listeners": f"PLAINTEXT://127.0.0.1:{port}",
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.voters": ",".join(f"{n}@127.0.0.1:{p}" for n, p in controllers.items()),
        "log.dirs": (folder / "log").resolve().as_posix(),
        "auto.create.topics.enable": "false",
        "default.replication.factor": replicas,
        "min.insync.replicas": majority,
        "group.initial.rebalance.delay.ms": "0",
        "offsets.topic.num.partitions": "1",
        "offsets.topic.replication.factor": replicas,
        "transaction.state.log.num.partitions": "1",
        "transaction.state.log.replication.factor": replicas,
        "transaction.state.log.min.isr": majority,
    }


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(2)
        return probe.connect_ex(("127.0.0.1", port)) == 0


@click.command()
@click.option("--port", default=9092, envvar="KAFKA_PORT")
def main(port: int) -> None:
    """Run Apache Kafka until Ctrl-C."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder = CACHE / f"broker-{port}"
    click.echo("Starting Apache Kafka. The first start fetches it with Maven.")
    try:
        with apache_kafka(folder, port) as broker:
            click.echo(
                f"It listens on 127.0.0.1:{port}, with its topics in {os.path.relpath(folder)}."
            )
            click.echo(f"Use it with: forewarn up --kafka 127.0.0.1:{port}")
            sys.exit(f"Apache Kafka ended with status {broker.wait()}")
    except (KafkaUnavailable, KafkaFailed) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    main()
