"""The checks `unknown-tool` and `bad-arguments`, from the `tools` of a run's `start`."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NoReturn

import jsonschema_rs
import msgspec

from forewarn.schemas.cuts import is_cut
from forewarn.schemas.events import Step, Tool
from forewarn.serving.checks.ids import id_parts
from forewarn.serving.checks.names import Hit
from forewarn.serving.quotes import about, excerpt, quote_result, quote_step

_NO_SUCH_TOOL = re.compile(
    rb"(?i)(?:unknown|no such|invalid) (?:tool|function)(?! call)|not a valid tool"
    rb"|tool \S{1,80} (?:is )?(?:not found|does not exist)|tool not found"
)
_HEAD = 200


class Tools:
    """Runs that declare the same tools share one of these."""

    def __init__(self, declared: bytes) -> None:
        tools = msgspec.json.decode(declared, type=list[Tool])
        self.words = b" ".join(id_parts(declared))
        self._schemas = {tool.name: tool.parameters for tool in tools}
        self._validators: dict[str, jsonschema_rs.Validator | None] = {}

    def __contains__(self, name: object) -> bool:
        return name in self._schemas

    def check(self, step: Step, name: str, arguments: Any) -> Hit | None:
        if name not in self._schemas:
            name = about(step, name)
            reason = f"the agent has no tool `{excerpt(name, 60)}`, and called {quote_step(step)}"
            return Hit("unknown-tool", step.step, reason)
        if (fault := self._fault(name, arguments)) is None or is_cut(arguments):
            return None
        fault = excerpt(about(step, fault), 200)
        reason = f"the arguments break the tool's schema: {fault}, in {quote_step(step)}"
        return Hit("bad-arguments", step.step, reason)

    def _fault(self, name: str, arguments: Any) -> str | None:
        if name not in self._validators:
            self._validators[name] = _compile(self._schemas[name])
        if (validator := self._validators[name]) is None:
            return None
        if type(arguments) is not dict:  # some frameworks show a tool's one argument bare
            broken = type(arguments) is str and arguments.lstrip().startswith("{")
            return "they are not valid JSON" if broken else None
        # Models write null for what they leave out, and tools take it so.
        given = {key: value for key, value in arguments.items() if value is not None}
        try:
            if not validator.is_valid(arguments):
                validator.validate(given)
        except jsonschema_rs.ValidationError as error:
            path = ".".join(map(str, error.instance_path))
            return f"at `{path}`, {error.message}" if path else error.message
        except ValueError:
            pass  # a value that the library has no form for, such as a huge integer
        return None


def declared(tools: Sequence[Tool]) -> Tools:
    return _shared(msgspec.json.encode(tools))


def refused_tool(step: Step, error: bytes) -> Hit | None:
    """For a run that declares no tools, the framework's own error tells."""
    if not _NO_SUCH_TOOL.search(error[:_HEAD]):
        return None
    reason = f"{quote_step(step)} called a tool that does not exist: {quote_result(step)}"
    return Hit("unknown-tool", step.step, reason)


_shared = lru_cache(64)(Tools)


def _compile(schema: Any) -> jsonschema_rs.Validator | None:
    """A schema is the sender's: nothing that it names is fetched, and its patterns are linear."""
    if not isinstance(schema, dict):
        return None
    try:
        return jsonschema_rs.validator_for(
            schema,
            validate_formats=False,
            retriever=_refuse,
            pattern_options=jsonschema_rs.RegexOptions(),
        )
    except (ValueError, jsonschema_rs.ReferencingError):
        return None


def _refuse(uri: str) -> NoReturn:
    raise LookupError(uri)
