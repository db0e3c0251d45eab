"""Our containers, as Compose and Helm render them, moved into folders of this machine."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import yaml

from forewarn.cli import main
from forewarn.settings import Settings, load_settings
from tests.real_parts import cannot_have

ROOT = Path(__file__).parents[2]
INFRA = ROOT / "infra"
CHART = INFRA / "helm" / "forewarn"
VARIABLES = {f"FOREWARN_{name.upper()}" for name in ("config", *Settings.__struct_fields__)}
PASSWORDS = {"CLICKHOUSE_PASSWORD": "ch-password", "GRAFANA_PASSWORD": "grafana-password"}


def program(name):
    places = os.pathsep.join([str(ROOT / ".cache/deploy/bin"), *os.get_exec_path()])
    if (found := shutil.which(name, path=places)) is None:
        cannot_have(name, "it is neither in .cache/deploy/bin nor on PATH")
    return found


def tool(name, *arguments, status=0, **options):
    command = [program(name), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def compose(variables=PASSWORDS, status=0):
    flags = ("--file", INFRA / "compose.yaml", "--env-file", os.devnull, "--profile", "*")
    return tool("docker-compose", *flags, "config", "--format=json", env=variables, status=status)


def helm(values, status=0):
    command = ("template", "forewarn", CHART, "--values", "-")
    return tool("helm", *command, input=json.dumps(values), status=status)


def chart(values):
    """By kind and name."""
    objects = [one for one in yaml.safe_load_all(helm(values).stdout) if one]
    named = {(one["kind"], one["metadata"]["name"]): one for one in objects}
    assert len(named) == len(objects)
    return named


def entry_point(dockerfile):
    (line,) = re.findall(r"^ENTRYPOINT (.*)", (ROOT / dockerfile).read_text(), re.MULTILINE)
    program, *arguments = json.loads(line)
    assert program == "forewarn"
    return arguments


@dataclass
class Container:
    arguments: list[str]
    variables: dict[str, str]
    mounts: dict[str, Path]
    probes: list[tuple[str, str]] = field(default_factory=list)
    """Each one's scheme and path."""
    ports: set[int] = field(default_factory=set)
    """Those that are probed or published."""

    def __post_init__(self):
        assert {name for name in self.variables if name.startswith("FOREWARN_")} <= VARIABLES
        self.arguments = [self._moved(argument) for argument in self.arguments]
        self.variables = {name: self._moved(value) for name, value in self.variables.items()}

    def parse(self):
        """The command's flags, as click reads them."""
        name, *rest = self.arguments
        with mock.patch.dict(os.environ, self.variables):
            return main.commands[name].make_context(name, rest).params

    def settings(self):
        flags = self.parse()
        known = {name: flags[name] for name in flags.keys() & set(Settings.__struct_fields__)}
        return load_settings(flags["config"], known, self.variables)

    def _moved(self, text):
        def move(path):
            places = [place for place in self.mounts if Path(path[0]).is_relative_to(place)]
            assert places, f"nothing is mounted for {path[0]}"
            return str(self.mounts[places[0]] / Path(path[0]).relative_to(places[0]))

        return re.sub(r"(?:^|(?<==))/[^&]*", move, text)


def of_compose(services, folder):
    """Each volume is a folder of its name."""
    containers = {}
    for name, service in services.items():
        if "build" in service:
            dockerfile = service["build"]["dockerfile"]
        elif service["image"] == services["cli"]["image"]:
            dockerfile = services["cli"]["build"]["dockerfile"]
        else:
            continue
        check = " ".join(service.get("healthcheck", {}).get("test", ()))
        probes = re.findall(r"(http)://127.0.0.1:(\d+)(/\w*)", check)
        containers[name] = Container(
            entry_point(dockerfile) + (service["command"] or []),
            service.get("environment", {}),
            {volume["target"]: folder / volume["source"] for volume in service["volumes"]},
            [(scheme, path) for scheme, _, path in probes],
            {int(port) for _, port, _ in probes} | {p["target"] for p in service.get("ports", ())},
        )
    return containers


def pods(objects):
    for (kind, _), one in objects.items():
        if kind in ("Deployment", "StatefulSet", "CronJob"):
            yield one["spec"].get("jobTemplate", one)["spec"]["template"]


def of_chart(objects, secrets, folder):
    """`secrets` are the Secrets that the cluster has, by name and key."""
    containers = {}
    for pod in pods(objects):
        (spec,) = pod["spec"]["containers"]
        volumes = {v["name"]: _volume(v, objects, secrets, folder) for v in pod["spec"]["volumes"]}
        variables = {}
        for source in spec.get("envFrom", ()):
            variables |= secrets[source["secretRef"]["name"]]
        for variable in spec["env"]:
            key = variable.get("valueFrom", {}).get("secretKeyRef")
            value = secrets[key["name"]][key["key"]] if key else variable["value"]
            variables[variable["name"]] = value
        ports = {port["name"]: port["containerPort"] for port in spec.get("ports", ())}
        probes = [probe for name, probe in spec.items() if name.endswith("Probe")]
        asked = [probe.get("httpGet") or probe["tcpSocket"] for probe in probes]
        assert {one["port"] for one in asked} <= ports.keys()
        dockerfile = "infra/triton/Dockerfile" if "triton" in spec["image"] else "infra/Dockerfile"
        containers[spec["name"]] = Container(
            entry_point(dockerfile) + spec["args"],
            variables,
            {mount["mountPath"]: volumes[mount["name"]] for mount in spec["volumeMounts"]},
            [(one["scheme"].lower(), one["path"]) for one in asked if "path" in one],
            set(ports.values()),
        )
    return containers


def _volume(volume, objects, secrets, folder):
    files = {}
    if "configMap" in volume:
        files = objects["ConfigMap", volume["configMap"]["name"]]["data"]
    elif "secret" in volume:
        files = secrets[volume["secret"]["secretName"]]
    (place := folder / volume["name"]).mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (place / name).write_text(text)
    return place
