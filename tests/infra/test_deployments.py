"""The Compose file and the chart, rendered by their own tools and read by our own command."""

import json
import os
import re
import shlex
import shutil
import subprocess
import tomllib
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from forewarn.access import token_file
from forewarn.streams.roles import ROLES
from tests.infra.containers import (
    CHART,
    INFRA,
    ROOT,
    Container,
    chart,
    compose,
    helm,
    of_chart,
    of_compose,
    pods,
    tool,
)
from tests.support.commands import command

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def check_roles(containers):
    for role in ROLES:
        container, settings = containers[role], containers[role].settings()
        assert container.parse()["roles"] == (role,)
        assert container.ports == {settings.port, settings.grpc_port} - {None}
        assert (settings.host, settings.log_format) == ("0.0.0.0", "json")
        assert settings.kafka and settings.tokens and settings.bundles
        assert bool(settings.clickhouse) == (role in ("gateway", "recorder"))
        assert "ada@example.com" not in settings.masking.text("write to ada@example.com")


def test_compose_gives_each_container_a_command_and_settings_that_are_ours(services, tmp_path):
    containers = of_compose(services, tmp_path)
    assert containers.keys() == {*ROLES, "cli", "triton"}
    assert all(containers[role].probes == [("http", "/healthz")] for role in ROLES)
    check_roles(containers)
    containers["cli"].arguments = ["query", "SELECT 1"]
    assert (
        containers["cli"].settings().url
        == f"http://gateway:{containers['gateway'].settings().port}"
    )
    assert (
        containers["worker"].settings().triton == f"triton:{containers['triton'].parse()['port']}"
    )


def test_compose_publishes_on_loopback_mounts_what_exists_and_has_no_password(services):
    published = {n: {p["host_ip"] for p in s["ports"]} for n, s in services.items() if "ports" in s}
    assert published == {"gateway": {"127.0.0.1"}, "grafana": {"127.0.0.1"}}
    always = [service for service in services.values() if "gpu" not in service.get("profiles", ())]
    bound = [v["source"] for s in always for v in s["volumes"] if v["type"] == "bind"]
    assert [source for source in bound if not Path(source).exists()] == []
    for given in ("CLICKHOUSE_PASSWORD", "GRAFANA_PASSWORD"):
        assert "run compose/setup.sh" in compose({given: "x"}, status=1).stderr


def test_prometheus_and_grafana_find_their_files_and_every_role(services):
    def mounted(name):
        return {volume["target"]: Path(volume["source"]) for volume in services[name]["volumes"]}

    config = yaml.safe_load(mounted("prometheus")["/etc/prometheus/prometheus.yml"].read_text())
    (job,), (secret,) = config["scrape_configs"], services["prometheus"]["secrets"]
    assert [mounted("prometheus")[f].name for f in config["rule_files"]] == ["alerts.yml"]
    assert job["authorization"]["credentials_file"] == secret["target"]
    found = [f"{name}:{dns['port']}" for dns in job["dns_sd_configs"] for name in dns["names"]]
    assert {*found, *job["static_configs"][0]["targets"]} == {f"{role}:8470" for role in ROLES}
    (provider,) = yaml.safe_load((INFRA / "compose/grafana-dashboards.yml").read_text())[
        "providers"
    ]
    assert (
        mounted("grafana")[f"{provider['options']['path']}/forewarn.json"].name == "dashboard.json"
    )


def test_the_first_start_makes_passwords_and_tokens_once(tmp_path):
    """In place of docker is a script that notes its arguments, which then go to our command."""
    shutil.copytree(INFRA / "compose", tmp_path / "compose")
    (docker := tmp_path / "docker").write_text('#!/bin/sh\necho "$*" >> calls\necho secret\n')
    docker.chmod(0o755)
    variables, written = {"PATH": f"{tmp_path}:{os.defpath}"}, set()
    for _ in range(2):
        subprocess.run([tmp_path / "compose/setup.sh"], env=variables, check=True, timeout=30)
        written.add((tmp_path / ".env").read_text())
    (text,) = written
    made = dict(line.split("=") for line in text.splitlines())
    assert (tmp_path / ".env").stat().st_mode & 0o077 == 0
    assert len({made[f"{name}_PASSWORD"] for name in ("CLICKHOUSE", "GRAFANA")}) == 2
    rendered = json.loads(compose(made).stdout)
    assert rendered["services"]["cli"]["environment"]["FOREWARN_TOKEN"] == made["ADMIN_TOKEN"]
    assert rendered["secrets"]["metrics-token"]["environment"] in made
    for call in re.findall(r"run .* cli (.*)", (tmp_path / "calls").read_text()):
        printed = command(*shlex.split(call), "--tokens", tmp_path / "tokens.toml").stdout
        assert re.fullmatch(r"[\w-]+\n", printed)  # fit for a line of .env
    assert token_file.read(tmp_path / "tokens.toml").keys() == {"admin", "metrics", "agent"}


@pytest.mark.parametrize("folder", [INFRA, INFRA / "triton"])
def test_an_image_is_given_all_that_its_build_reads(folder):
    admitted = re.findall(r"^!(.*)", (folder / "Dockerfile.dockerignore").read_text(), re.MULTILINE)
    project, packages = PROJECT["project"], PROJECT["tool"]["setuptools"]["package-dir"]
    needed = {project["readme"], *project["license-files"], *packages.values()}
    assert set(admitted) == needed | {"pyproject.toml", "constraints.txt"}


def test_the_chart_passes_lint_and_has_the_projects_version():
    tool("helm", "lint", "--strict", CHART)
    tool("helm", "lint", "--strict", CHART, "--values", Path(__file__).with_name("everything.yaml"))
    described = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert described["appVersion"] == PROJECT["project"]["version"]


@pytest.mark.parametrize("version", ["1.30", "1.37"])
def test_the_chart_meets_kubernetes_schemas(everything, version):
    """The schemas of KEDA's and the Prometheus operator's kinds are not Kubernetes' own."""
    for one in (*chart({}).values(), *everything.values()):
        if not one["apiVersion"].startswith(("keda.sh/", "monitoring.coreos.com/")):
            kubernetes_validate.validate(one, version, strict=True)
    worker = everything["Deployment", "forewarn-worker"]
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(
            worker | {"spec": worker["spec"] | {"replica": 1}}, version, strict=True
        )


def test_the_charts_defaults_give_commands_and_settings_that_are_ours(secrets, tmp_path):
    containers = of_chart(chart({}), secrets, tmp_path)
    assert containers.keys() == set(ROLES)
    check_roles(containers)
    assert {path for _, path in containers["gateway"].probes} == {"/livez"}


def test_so_does_the_chart_with_everything_on(everything, secrets, tmp_path):
    containers = of_chart(everything, secrets, tmp_path)
    check_roles(containers)
    worker, retrain, triton = (containers[name] for name in ("worker", "retrain", "triton"))
    settings = worker.settings()
    assert settings.kafka.endswith(f"?ca={tmp_path}/authorities/ca.pem")
    assert [rule.name for rule in settings.fleets["Support_EU"].rules] == ["big-refund"]
    assert "ACME-123456" not in settings.masking.text("order ACME-123456")
    assert (triton.parse()["gpus"], triton.ports) == (2, {triton.parse()["port"]})
    assert settings.model.triton == tuple(f"forewarn-triton-{n}.forewarn-triton:8001" for n in "01")
    assert retrain.parse()["fleet"] in ("support-eu", "Support_EU") and retrain.parse()["shadow"]
    assert retrain.settings().clickhouse and retrain.settings().bundles == settings.bundles
    jobs = [name for kind, name in everything if kind == "CronJob"]
    assert len(jobs) == 2 and all(re.fullmatch(r"[a-z0-9-]{1,52}", name) for name in jobs)


def test_workers_scale_on_their_own_lag_and_no_further_than_the_partitions(everything):
    scaling = everything["ScaledObject", "forewarn-worker"]["spec"]
    (trigger,) = scaling["triggers"]
    assert (scaling["minReplicaCount"], scaling["maxReplicaCount"]) == (2, 3)
    assert "replicas" not in everything["Deployment", scaling["scaleTargetRef"]["name"]]["spec"]
    watched = [trigger["metadata"][key] for key in ("consumerGroup", "topic", "lagThreshold")]
    assert watched == ["agents.worker", "agents.steps", "2000000"]
    assert ("TriggerAuthentication", trigger["authenticationRef"]["name"]) in everything


def test_every_pod_is_confined_and_every_selector_finds_one(everything):
    for pod in (template["spec"] for template in pods(everything)):
        (container,) = pod["containers"]
        assert pod["securityContext"]["runAsNonRoot"] and not pod["enableServiceLinks"]
        assert container["securityContext"]["capabilities"] == {"drop": ["ALL"]}
        assert container["resources"]["limits"].keys() >= {"cpu", "memory"}
        if container["name"] in ROLES:
            assert pod["terminationGracePeriodSeconds"] > 50
            assert ("PodDisruptionBudget", f"forewarn-{container['name']}") in everything
    labels = [pod["metadata"]["labels"].items() for pod in pods(everything)]
    for name, one in everything.items():
        if selector := one.get("spec", {}).get("selector"):
            assert any(selector.get("matchLabels", selector).items() <= has for has in labels), name


def test_a_store_at_a_url_needs_no_volume_and_a_new_policy_no_restart(secrets, tmp_path):
    store = {"bundles": {"url": "s3://bucket/forewarn"}}
    before, policy, other = (
        chart(store | {"settings": settings})
        for settings in ({}, {"fleets": {"a": {"mode": "pilot"}}}, {"gap_seconds": 5})
    )
    assert "PersistentVolumeClaim" not in {kind for kind, _ in before}
    assert (
        of_chart(before, secrets, tmp_path)["worker"].settings().bundles == store["bundles"]["url"]
    )
    assert list(pods(before)) == list(pods(policy)) != list(pods(other))


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"roles": {"worker": {"replica": 3}}}, "replica"),
        ({"settings": {"clickhouse": "http://user:password@host"}}, "clickhouse"),
        ({"settings": {"webhooks": {"a": {"secret": "whsec_x"}}}}, "use secret_env"),
        ({"autoscaling": {"enabled": True}}, "needs bootstrapServers"),
        ({"triton": {"enabled": True}}, "needs a bundle"),
    ],
)
def test_the_chart_refuses_values_that_cannot_work_or_would_show_a_secret(values, cause):
    assert cause in helm(values, status=1).stderr


@pytest.mark.parametrize("variables", [{"FOREWARN_KAFAK": "x"}, {"FOREWARN_TOKENS": "/unmounted"}])
def test_these_tests_notice_a_misspelt_variable_and_a_missing_mount(variables):
    with pytest.raises(AssertionError):
        Container(["up"], variables, {})
