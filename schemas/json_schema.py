"""Writes the JSON Schemas of events and records from their types: `make schemas`."""

import json
import sys
from pathlib import Path
from typing import Any, get_args

import msgspec

from forewarn.schemas.events import Event
from forewarn.schemas.gate import GateAnswer
from forewarn.schemas.records import Alarm, DeadLetter, Intervention, Notice, Verdict

_TYPES: dict[str, Any] = {
    "event": Event,
    **{kind.__struct_config__.tag: kind for kind in get_args(Event)},
    "verdict": Verdict,
    "alarm": Alarm,
    "intervention": Intervention,
    "notice": Notice,
    "gate-answer": GateAnswer,
    "dead-letter": DeadLetter,
}


def for_senders(definitions: dict[str, Any]) -> dict[str, Any]:
    """Takes out, in place, what holds only for the decoder."""
    if "Step" in definitions:  # one with no number leaves `step` out, and may not send -1
        del definitions["Step"]["properties"]["step"]["default"]
    if "Tool" in definitions:
        del definitions["Tool"]["additionalProperties"]
    return definitions


def schema_files() -> dict[str, str]:
    """Each file's name and text."""
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    files = {}
    for name, kind in _TYPES.items():
        schema: dict[str, Any] = dialect | msgspec.json.schema(kind)
        for_senders(schema["$defs"])
        files[f"{name}.json"] = json.dumps(schema, indent=2) + "\n"
    return files


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(exist_ok=True)
    for name, text in schema_files().items():
        (folder / name).write_text(text, encoding="utf-8")
