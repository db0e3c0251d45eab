"""Templates, and the words for times and numbers in them. All text is escaped."""

import contextlib
import itertools
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any
from urllib.parse import urlencode

import jinja2
import msgspec
from markupsafe import Markup

from forewarn.console import risk
from forewarn.console.outcomes import revision
from forewarn.history import run_list, run_window
from forewarn.history.run_report import Usage
from forewarn.schemas.events import as_text
from forewarn.schemas.wording import counted
from forewarn.serving.quotes import excerpt
from forewarn.training import card

_UNITS = (("d", 86_400), ("h", 3_600), ("min", 60))


def link(page: str, /, **parameters: Any) -> str:
    """Relative, so that a proxy may serve the console under a path."""
    query = urlencode({n: _spelt(value) for n, value in parameters.items() if value is not None})
    return f"./{page}{'?' * bool(query)}{query}"


def _spelt(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.astimezone(UTC).replace(tzinfo=None).isoformat().removesuffix(":00")
    return str(value).lower() if isinstance(value, bool) else value


@jinja2.pass_context
def here(context: jinja2.runtime.Context, **changes: Any) -> str:
    """This page with all of its filters but for these, and from its first row."""
    return link(context["path"], **{**context["query"], "cursor": None, **changes})


def run_link(
    fleet: str, run_id: str, attempt: int | None = None, step: int | None = None, **more: Any
) -> str:
    """The id is no part of the path, in which a browser would resolve one such as `..`."""
    first = step and step - step % run_window.STEPS
    page = link("run", fleet=fleet, id=run_id, attempt=attempt, first=first or None, **more)
    return page if step is None else f"{page}#step-{step}"


def marked(text: str, words: Sequence[str]) -> Markup:
    """With each of these words highlighted, in any case."""
    pattern = "|".join(map(re.escape, sorted(words, key=len, reverse=True))) or "(?!)"
    return _wrapped(re.split(f"({pattern})", text, flags=re.IGNORECASE), "mark")


def sentence(text: str) -> Markup:
    """One of our messages, which begin in lower case and have code between backticks."""
    return _wrapped(re.split("`([^`]*)`", f"{text[:1].upper()}{text[1:].rstrip('.')}."), "code")


def _wrapped(parts: Sequence[str], tag: str) -> Markup:
    """Every second part goes into such an element."""
    forms = itertools.cycle((Markup("{}"), Markup(f"<{tag}>{{}}</{tag}>")))
    return Markup().join(form.format(part) for part, form in zip(parts, forms, strict=False))


def ago(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    if not -60 < seconds < 7 * 86_400:
        return f"{moment:%Y-%m-%d}"
    older = (f"{seconds // size:.0f} {unit} ago" for unit, size in _UNITS if seconds >= size)
    return next(older, "just now")


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{1000 * seconds:.0f} ms"
    longer = (f"{seconds / size:.1f} {unit}" for unit, size in _UNITS if seconds >= 2 * size)
    return next(longer, f"{seconds:.1f} s")


def usage_facts(usage: Usage) -> list[str]:
    """A cost has no unit, since events name no currency."""
    tokens = {"in": usage.tokens_in, "out": usage.tokens_out}
    facts = [f"{counted(n, 'token')} {way}" for way, n in tokens.items() if n is not None]
    if (cost := usage.cost) is not None:
        facts.append(f"cost {cost:,.2f}" if cost >= 1 else f"cost {cost:.3g}")
    if usage.seconds is not None:
        facts.append(f"{duration(usage.seconds)} in steps")
    return facts


def share(value: float) -> str:
    """Only all is 100%, and only none is 0%."""
    shown = value if value in (0, 1) else min(max(value, 0.001), 0.999)
    return f"{round(100 * shown, 1):g}%"


def named_values(text: str) -> list[tuple[str, str]] | None:
    """The fields of a JSON object, if they say all that its text does."""
    with contextlib.suppress(ValueError, RecursionError):
        fields = msgspec.json.decode(text, type=dict[str, Any])
        if 0 < len(fields) <= 20 and as_text(fields) == text:
            return [(n, "null" if v is None else as_text(v)) for n, v in fields.items()]
    return None


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("forewarn.console"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals |= {
    "link": link,
    "here": here,
    "run_link": run_link,
    "revision": revision,
    "beginning": run_list.BEGINNING,
    "describe_rule": card.describe_rule,
    "risk": risk,
    "limits": run_window,
    "version": version("forewarn"),
}
_TEMPLATES.filters |= {
    "ago": ago,
    "builtins": msgspec.to_builtins,
    "counted": counted,
    "duration": duration,
    "excerpt": excerpt,
    "marked": marked,
    "sentence": sentence,
    "named_values": named_values,
    "number": "{:,}".format,
    "points": lambda value: f"{100 * value:+.1f}".replace("-", "\N{MINUS SIGN}"),
    "share": share,
    "usage_facts": usage_facts,
    "utc": "{:%Y-%m-%d %H:%M:%S} UTC".format,
}


def render(template: str, facts: Mapping[str, Any]) -> bytes:
    return _TEMPLATES.get_template(f"{template}.html").render(facts).encode(errors="replace")
