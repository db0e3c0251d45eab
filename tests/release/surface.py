"""The names that the manual shows, on which programs may rely. `make surface` lists them."""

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
from forewarn.schemas.gate import GateAnswer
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
}


def surface():
    return {*python(), *commands(main, "forewarn"), *routes(), *schemas(), *views(), *others()}


def shown(facts):
    """Those whose last name stands in the manual as code."""
    pages = [ROOT / "README.md", ROOT / "docs/tutorial.md", *ROOT.glob("docs/*/*.md")]
    code = " ".join(
        part for page in pages for part in re.findall(r"```.*?```|`.*?`", page.read_text(), re.S)
    )
    words = set(re.findall(r"\w+", code))
    return {
        fact
        for fact in facts
        if re.findall(r"\w+", fact)[-1].removeprefix("forewarn_") in words
        or fact.startswith("metric")
    }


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
                if not part.startswith("_"):
                    yield from member(f"{name}.{part}", value)
        if issubclass(thing, BaseException | msgspec.Struct):
            return
    if inspect.isclass(thing) or inspect.isfunction(thing):
        yield from (
            f"{name}({one})" for one in inspect.signature(thing).parameters if one != "self"
        )


def commands(command, name):
    yield f"command {name}"
    for option in (one for one in command.params if isinstance(one, click.Option)):
        yield from (f"command {name} {flag}" for flag in option.opts if not option.hidden)
    for word, below in getattr(command, "commands", {}).items():
        yield from commands(below, f"{name} {word}")


def routes():
    for path, methods in description()["paths"].items():
        for method, operation in methods.items():
            yield (name := f"route {method.upper()} {path}")
            asked = (one for one in operation.get("parameters", ()) if one["in"] == "query")
            yield from (f"{name}?{one['name']}" for one in asked)


def schemas():
    found = msgspec.json.schema_components([Settings, Entry, GateAnswer])[1]
    for text in schema_files().values():
        found |= json.loads(text)["$defs"]
    for title, schema in found.items():
        yield from (f"field {title}.{field}" for field in schema.get("properties", {}))


def views():
    sql = "SELECT table, name FROM system.columns WHERE database = currentDatabase()"
    with (
        tempfile.TemporaryDirectory() as folder,
        History.in_folder(Path(folder)) as history,
        history.client(readonly=True) as client,
    ):
        rows = client.query(f"{sql} AND NOT startsWith(table, 'private_')").result_rows
    return [f"view {table}.{name}" for table, name in rows]


def others():
    yield from (f"topic {topic}" for topic in Topics.with_prefix("forewarn"))
    for folder in ("forewarn", "serving", "streams"):
        for file in (ROOT / folder).rglob("*.py"):
            found = re.findall(r'(?:Counter|Gauge|Histogram|_Delays)\(\s*"(\w+)"', file.read_text())
            yield from (f"metric {name}" for name in found)


if __name__ == "__main__":
    kept = PINNED.read_text().splitlines() if PINNED.exists() else []
    PINNED.write_text("".join(f"{line}\n" for line in sorted({*kept, *shown(surface())})))
