"""The chart's commands, run as processes. Only addresses and the topics' prefix are replaced."""

import contextlib
import os
import ssl
import subprocess

import httpx

from forewarn.streams.roles import ROLES
from infra.clickhouse.front import clickhouse_front
from infra.kafka.local import free_port
from tests.infra.containers import of_chart
from tests.support.commands import command
from tests.support.processes import FOREWARN, eventually, fresh_prefix


@contextlib.contextmanager
def started(container, places, folder):
    """Yields it and its port. A flag's last value stands."""
    ports = ["--port", str(port := free_port())]
    if container.settings().grpc_port:
        ports += ["--grpc-port", "0"]
    arguments = [FOREWARN, *container.arguments, "--host", "127.0.0.1", *ports]
    replaced = {name: places.get(name, value) for name, value in container.variables.items()}
    variables = os.environ | replaced | {"FOREWARN_TOPIC_PREFIX": places["FOREWARN_TOPIC_PREFIX"]}
    with subprocess.Popen(arguments, env=variables, cwd=folder) as process:
        try:
            yield process, port
        finally:
            process.kill()


def test_the_roles_start_answer_their_probes_and_audit_a_step(everything, secrets, kafka, tmp_path):
    tokens = tmp_path / "tokens.toml"
    scopes = ("--scope", "ingest", "--scope", "read", "--all-fleets", "--tokens", tokens)
    secret = command("token", "create", "test", *scopes).stdout.strip()
    secrets["forewarn-tokens"]["tokens.toml"] = tokens.read_text()
    containers, bearer = (
        of_chart(everything, secrets, tmp_path),
        {"Authorization": f"Bearer {secret}"},
    )
    trust = ssl.create_default_context(cadata=secrets["authorities"]["ca.pem"])
    (empty := tmp_path / "empty").mkdir()

    with contextlib.ExitStack() as stack:
        http = stack.enter_context(httpx.Client(verify=trust, trust_env=False, timeout=30))
        places = {"FOREWARN_KAFKA": kafka, "FOREWARN_TOPIC_PREFIX": fresh_prefix()}
        front = clickhouse_front(tmp_path / "history", free_port())
        places["FOREWARN_CLICKHOUSE"] = stack.enter_context(front)
        running = {r: stack.enter_context(started(containers[r], places, empty)) for r in ROLES}

        def answers(url):
            assert [role for role, (p, _) in running.items() if p.poll() is not None] == []
            with contextlib.suppress(httpx.TransportError):
                return http.get(url).status_code == 200

        urls = {}
        for role, (_, port) in running.items():
            for scheme, path in containers[role].probes:
                urls[role] = f"{scheme}://127.0.0.1:{port}"
                eventually(lambda url=urls[role] + path: answers(url), 150)
            assert http.get(f"{urls[role]}/metrics").status_code == 401
            assert http.get(f"{urls[role]}/metrics", headers=bearer).status_code == 200

        step = {"type": "step", "run_id": "r", "step": 0, "message": "to ada@example.com"}
        events = [{"type": "start", "run_id": "r"}, step]
        assert http.post(f"{urls['gateway']}/v1/events", json=events, headers=bearer).is_success

        def run():
            return http.get(f"{urls['gateway']}/v1/runs/r", headers=bearer).json()

        eventually(lambda: run().get("verdicts") and run()["steps"])
        assert "ada@example.com" not in run()["steps"][0]["message"]
    # In a pod, the working folder and the store are read-only.
    assert [*empty.iterdir(), *(tmp_path / "bundles").iterdir()] == []
