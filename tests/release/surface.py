"""All that a user's program may rely on, a fact a line. `make surface` writes surface.txt."""

import importlib
import inspect
import json
import re
import tempfile
from pathlib import Path

import click
import msgspec

from forewarn.access.token_file import Entry
from forewarn.cli import main
from forewarn.history.store import History
from forewarn.schemas.json_schema import schema_files
from forewarn.schemas.topics import Topics
from forewarn.settings import Settings
from tests.support.site import description

PINNED = Path(__file__).with_suffix(".txt")
ROOT = Path(__file__).parents[2]
MODULES = {
    "forewarn_sdk": None,
    "forewarn_sdk.langgraph": None,
    "forewarn_sdk.openai_agents": None,
    "forewarn_sdk.pydantic_ai": None,
    "forewarn.training.curation": None,
    "forewarn.serving.auditor": "Auditor Blame Unaudited",
    "forewarn.serving.checks.names": "Evidence",
    "forewarn.training.fit": "Fit Options",
    "forewarn.serving.manifest": "Manifest",
    "forewarn.schemas.events": "Start Step End Outcome Decision Enforcement Feedback SpanRef",
    "forewarn.schemas.records": "Verdict ShadowVerdict Alarm Intervention Notice DeadLetter",
}


def surface():
    return {*python(), *commands(main, "forewarn"), *routes(), *schemas(), *views(), *others()}


def python():
    for module_name, names in MODULES.items():
        module = importlib.import_module(module_name)
        for name in names.split() if names else module.__all__:
            yield from member(f"python {module_name}.{name}", getattr(module, name))


def member(name, thing):
    yield name
    if inspect.isclass(thing):
        for owner in (c for c in thing.__mro__ if c.__module__.startswith("forewarn")):
            for part, value in vars(owner).items():
                if not part.startswith("_") or re.fullmatch("__a?(enter|exit)__", part):
                    yield from member(f"{name}.{part}", value)
        if issubclass(thing, BaseException) and "__init__" not in vars(thing):
            return
    elif not inspect.isfunction(thing):
        return
    if inspect.iscoroutinefunction(thing):
        yield f"{name} is async"
    for place, one in enumerate(inspect.signature(thing).parameters.values()):
        where = one.kind.description
        where += f" {place}" * (one.kind < one.VAR_POSITIONAL)
        yield f"{name}({one.name}) {where}"
        if one.default is not one.empty:
            plain = isinstance(one.default, str | int | float | None)
            yield f"{name}({one.name}) = {repr(one.default) if plain else '...'}"


def commands(command, name):
    yield f"command {name}"
    for place, one in enumerate(command.params):
        for flag in (*one.opts, *one.secondary_opts):
            own = f"command {name} {flag if isinstance(one, click.Option) else f'<{place}>'}"
            yield own + " VALUE" * (isinstance(one, click.Option) and not one.is_flag)
            yield from [f"{own} is optional"] * (not one.required)
            yield from (f"{own} takes {choice}" for choice in getattr(one.type, "choices", ()))
    for word, below in getattr(command, "commands", {}).items():
        yield from commands(below, f"{name} {word}")


def routes():
    for path, methods in description()["paths"].items():
        for method, operation in methods.items():
            name = f"route {method.upper()} {path}"
            yield from (f"{name} answers {status}" for status in operation["responses"])
            yield from (f"{name} takes {one['name']}" for one in operation.get("parameters", ()))


def schemas():
    found = dict(description()["components"]["schemas"])
    for text in schema_files().values():
        found |= json.loads(text)["$defs"]
    found |= msgspec.json.schema_components([Settings, Entry])[1]
    for title, schema in found.items():
        for field, shape in schema.get("properties", {}).items():
            name = f"schema {title}.{field}"
            yield from (f"{name} may be {kind}" for kind in kinds(shape))
            if field not in schema.get("required", ()):
                yield f"{name} = {json.dumps(shape.get('default'))}"


def kinds(shape):
    for one in shape.get("anyOf", [shape]):
        if "enum" in one:
            yield from map(json.dumps, one["enum"])
        else:
            yield one.get("type") or one.get("$ref", "anything").rpartition("/")[2]


def views():
    sql = "SELECT table, name, type FROM system.columns WHERE database = currentDatabase()"
    with (
        tempfile.TemporaryDirectory() as folder,
        History.in_folder(Path(folder)) as history,
        history.client(readonly=True) as client,
    ):
        rows = client.query(f"{sql} AND NOT startsWith(table, 'private_')").result_rows
    return [f"view {table}.{name} {kind}" for table, name, kind in rows]


def others():
    yield from (f"topic {topic}" for topic in Topics.with_prefix("forewarn"))
    for folder in ("forewarn", "serving", "streams"):
        for file in (ROOT / folder).rglob("*.py"):
            found = re.findall(r'(?:Counter|Gauge|Histogram|_Delays)\(\s*"(\w+)"', file.read_text())
            yield from (f"metric {name}" for name in found)


if __name__ == "__main__":
    kept = PINNED.read_text().splitlines() if PINNED.exists() else []
    PINNED.write_text("".join(f"{line}\n" for line in sorted({*kept, *surface()})))
