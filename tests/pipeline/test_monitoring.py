import contextlib
import json
import re
import subprocess
from collections import defaultdict
from pathlib import Path

import httpx
import yaml
from prometheus_client.parser import text_string_to_metric_families

from forewarn.serving.model_settings import ModelSettings
from forewarn.training.judges import Recipe, make_judge
from infra.kafka.local import free_port
from tests.infra.containers import program, tool
from tests.support.chat_server import chat_server, says
from tests.support.processes import HTTP, Up, eventually

MONITORING = Path(__file__).parents[2] / "infra" / "monitoring"
SERIES = {"counter": ["_total"], "gauge": [""], "histogram": ["_bucket", "_sum", "_count"]}


def test_each_metric_of_the_dashboard_and_the_alerts_is_served(enforcing):
    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    (group,) = yaml.safe_load((MONITORING / "alerts.yml").read_text())["groups"]
    queries = [one["expr"] for one in [*group["rules"], *(t for p in panels for t in p["targets"])]]
    named = {name for query in queries for name in re.findall(r"forewarn[_:][\w:]+", query)}
    families = text_string_to_metric_families(enforcing.get("/metrics").text)
    served = {one.name + suffix for one in families for suffix in SERIES.get(one.type, ())}
    assert len(named) > 12
    assert named - served == {rule["record"] for rule in group["rules"] if "record" in rule}


def test_every_alert_passes_its_unit_test():
    tool("promtool", "test", "rules", MONITORING / "alerts.test.yml")
    (group,) = yaml.safe_load((MONITORING / "alerts.yml").read_text())["groups"]
    tested = re.findall(r'alertname="(\w+)"', (MONITORING / "alerts.test.yml").read_text())
    assert set(tested) == {rule["alert"] for rule in group["rules"] if "alert" in rule}


def test_prometheus_loads_the_alerts_and_scrapes_a_pipeline(enforcing, tmp_path):
    targets = [{"targets": [enforcing.url.removeprefix("http://")]}]
    config = {"global": {"scrape_interval": "200ms", "evaluation_interval": "200ms"}}
    config |= {"rule_files": [str(MONITORING / "alerts.yml")]}
    config |= {"scrape_configs": [{"job_name": "forewarn", "static_configs": targets}]}
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]

    def asked(path):
        with contextlib.suppress(httpx.TransportError, ValueError):
            return HTTP.get(f"http://{address}/api/v1/{path}").json()["data"]

    command = [program("prometheus"), *flags, f"--web.listen-address={address}"]
    with subprocess.Popen(command, cwd=tmp_path, env={}) as server:
        try:
            eventually(lambda: (asked("query?query=forewarn_open_runs") or {}).get("result"))
            (group,) = asked("rules")["groups"]
        finally:
            server.kill()
    assert [rule["health"] for rule in group["rules"]] == ["ok"] * 10


def test_the_alert_fires_on_the_metrics_of_a_pipeline_whose_auditor_falls_silent(tmp_path):
    """Each scrape stands for a minute."""
    series = defaultdict(dict)
    with chat_server(lambda _: says("CONT", {"CONT": 0.9, "AL": 0.1})) as model:
        make_judge(Recipe(model="m"), ModelSettings(openai_url=model.url), tmp_path / "judge")
        with Up(tmp_path, auditor="judge", openai_url=model.url) as up:
            up.ready()
            for minute in range(20):
                if minute == 7:
                    model.answer, model.welcomes = lambda _: (503, {}), False
                up.gate({"run_id": f"r{minute}", "step": 0, "tool": "ls"})
                for line in re.findall(r"^forewarn_.*", up.get("/metrics").text, re.M):
                    series[line.rpartition(" ")[0]][minute] = line.rpartition(" ")[2]
    expression = 'count(ALERTS{alertname="ForewarnAuditorStopped", alertstate="firing"})'
    case = {
        "interval": "1m",
        "input_series": [
            {
                "series": name,
                "values": " ".join(f"{float(at[n]):f}" if n in at else "_" for n in range(20)),
            }
            for name, at in series.items()
        ],
        "promql_expr_test": [
            {"expr": expression, "eval_time": "12m", "exp_samples": []},
            {"expr": expression, "eval_time": "19m", "exp_samples": [{"labels": "{}", "value": 1}]},
        ],
    }
    told = {"rule_files": [str(MONITORING / "alerts.yml")], "tests": [case]}
    (file := tmp_path / "silent.yml").write_text(yaml.safe_dump(told))
    tool("promtool", "test", "rules", file)
