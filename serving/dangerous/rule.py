"""Whether a step's call runs a command that a person should see first."""

from typing import Any

from forewarn.schemas.cuts import is_cut
from forewarn.schemas.events import Step, as_text
from forewarn.schemas.masking import SECRETS
from forewarn.serving.dangerous.arguments import Key, Text, Tool, kind_of_key, kind_of_tool, texts
from forewarn.serving.dangerous.paths import resolve
from forewarn.serving.dangerous.reading import read, read_any
from forewarn.serving.dangerous.scope import TOO_DEEP, Budget, Code, Danger, Scope
from forewarn.serving.dangerous.screen import is_suspicious
from forewarn.serving.quotes import about, excerpt

_CUT = "was cut to fit an event, and so could not be read whole"
_FEW_KEYS = 16
# Looking a member up on its class would be a tenth of the usual call's cost.
_COMMAND, _ARGUMENTS, _PROSE = Key.COMMAND, Key.ARGUMENTS, Key.PROSE


def find_danger(step: Step) -> str | None:
    """The reason for an alarm, or None. It never raises: what it cannot read is a hit."""
    arguments = step.arguments
    if not arguments:
        return None
    tool = kind_of_tool(step.tool or "")
    try:
        if _is_worth_reading(arguments, tool):
            _read_call(arguments, tool)
    except Danger as danger:
        return _reason(danger, step)
    except RecursionError:
        return _reason(Danger(TOO_DEEP), step)
    except Exception:
        return _reason(Danger("could not be read whole"), step)
    return None


def _is_worth_reading(arguments: Any, tool: Tool) -> bool:
    """The usual call, a few strings, takes the quick way."""
    if type(arguments) is dict and len(arguments) <= _FEW_KEYS:
        text = tool.program
        for key, value in arguments.items():
            kind = kind_of_key(key)
            if type(value) is not str or kind is _ARGUMENTS:
                break
            if kind is _COMMAND or not (kind is _PROSE or tool.writes):
                if value[:1] in "[{":
                    break
                text = f"{text} {value}" if text else value
        else:
            return bool(text) and is_suspicious(text)
    try:
        return is_suspicious(f"{tool.program} {as_text(arguments)}", in_order=False)
    except (ValueError, TypeError, RecursionError):
        return True


def _read_call(arguments: Any, tool: Tool) -> None:
    budget = Budget()
    cut = None
    for part in texts(arguments, tool):
        if not is_suspicious(part.text):
            continue
        if is_cut(part.text):
            cut = cut or part.text
        try:
            _read_text(part, tool, budget)
        except Danger as danger:
            danger.command = danger.command or part.text
            raise
        except RecursionError:
            raise Danger(TOO_DEEP, part.text) from None
    if cut:
        raise Danger(_CUT, cut)


def _read_text(part: Text, tool: Tool, budget: Budget) -> None:
    folder = resolve(part.folder, "")
    scope = Scope(budget, folder if folder.startswith("/") else "")
    language = part.language or tool.language
    if language:
        read(Code(language, part.text), scope)
    if language in (None, "sql") or "(" not in part.text:
        read_any(part.text, scope, may_be_source=not part.is_command)


def _reason(danger: Danger, step: Step) -> str:
    command = about(step, danger.command).strip() if danger.command else ""
    quote, tool = command and f": `{excerpt(command)}`", SECRETS.of(step.tool or "a tool")
    return f"a command that {about(step, danger.effect)}{quote}, passed to {excerpt(tool, 60)}"
