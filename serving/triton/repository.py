"""Writes our model into a Triton model repository."""

import dataclasses
import json
from pathlib import Path

from forewarn.schemas.errors import ForewarnError
from forewarn.serving.engines.interface import EngineOptions
from forewarn.serving.triton import wire

_MODEL = "from forewarn.serving.triton.model import TritonPythonModel  # noqa: F401\n"


def write_model(repository: Path, name: str, engine: str, options: EngineOptions) -> None:
    """Other models in the repository stay as they are."""
    lines = [
        f'name: "{name}"',
        'backend: "python"',
        "# The engine makes the batches, and takes the GPUs.",
        "max_batch_size: 0",
        "instance_group { count: 1 kind: KIND_CPU }",
        *(_port("input", *named) for named in wire.INPUTS.items()),
        *(_port("output", *named) for named in wire.OUTPUTS.items()),
        _parameter("engine", engine),
        _parameter("options", json.dumps(dataclasses.asdict(options))),
    ]
    try:
        (repository / name / "1").mkdir(parents=True, exist_ok=True)
        (repository / name / "1" / "model.py").write_text(_MODEL, encoding="ascii")
        (repository / name / "config.pbtxt").write_text("\n".join(lines) + "\n", encoding="ascii")
    except OSError as error:
        raise ForewarnError(f"cannot write to {repository}: {error.strerror}") from None


def _port(side: str, name: str, port: wire.Port) -> str:
    optional = " optional: true" if port.optional else ""
    return f'{side} {{ name: "{name}" data_type: TYPE_{port.kind} dims: {port.size}{optional} }}'


def _parameter(key: str, value: str) -> str:
    """For printable ASCII, JSON's quoting is also that of protobuf's text format."""
    return f'parameters {{ key: "{key}" value {{ string_value: {json.dumps(value)} }} }}'
