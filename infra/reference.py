"""`make reference`: writes the pages on commands, settings and routes from the code."""

import ast
import inspect
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, cast

import click
import msgspec

from forewarn.cli import command_named
from forewarn.cli.overview import EXAMPLES, GROUPS
from forewarn.gateway.auth import ROUTES
from forewarn.gateway.route import Route
from forewarn.gateway.routes import Gateway, application
from forewarn.schemas.allowed import allowed
from forewarn.serving.policy.policy import Policy
from forewarn.serving.policy.rules import Rule
from forewarn.settings import Settings
from forewarn.streams.webhooks.endpoint import Endpoint

FOLDER = Path(__file__).parents[1] / "docs" / "reference"

_NOTICE = "<!-- `make reference` writes this page from the code. -->"
_SHARED_BY = 4
"""An option that so many commands have is described once."""
_TABLES = {
    "The process": Settings,
    "`[fleets.NAME]`": Policy,
    "`[[fleets.NAME.rules]]`": Rule,
    "`[webhooks.NAME]`": Endpoint,
}


def commands() -> Iterator[str]:
    named = {words: command_named(words) for words in EXAMPLES}
    every = [_option(one) for command in named.values() for one in _options(command)]
    shared = [row for row in dict.fromkeys(every) if every.count(row) >= _SHARED_BY]
    yield "# Commands"
    yield (
        "Each command prints for people, or with `--json` only JSON. A fault is one line on "
        "standard error, with the exit status 1. `forewarn --verbose COMMAND` logs more, and "
        "`forewarn --version` names the release. These options mean the same wherever they stand:"
    )
    yield _table(("Option", "Meaning"), shared)
    for job, names in GROUPS.items():
        yield f"## {job}"
        for words in (words for name in names for words in named if words.split()[0] == name):
            if isinstance(command := named[words], click.Group):
                continue
            arguments = command.collect_usage_pieces(click.Context(command))[1:]
            yield f"### `{' '.join(['forewarn', words, *arguments])}`"
            yield f"```sh\nforewarn {words} {EXAMPLES[words]}\n```"
            rows = [*map(_option, _options(command))]
            common = ", ".join(f"{row[0].split()[0].rstrip('`')}`" for row in rows if row in shared)
            yield " ".join((command.help or "").split()) + f" It takes {common}." * bool(common)
            if own := [row for row in rows if row not in shared]:
                yield _table(("Option", "Meaning"), own)


def _options(command: click.Command) -> list[click.Option]:
    return [one for one in command.params if isinstance(one, click.Option) and not one.hidden]


def _option(option: click.Option) -> tuple[str, str]:
    flags, meaning = cast(tuple[str, str], option.get_help_record(click.Context(click.Command(""))))
    return f"`{flags}`", " ".join(meaning.split())


def settings() -> Iterator[str]:
    yield "# Settings"
    yield '```toml\ngap_seconds = 30\n\n[fleets.support]\nmode = "enforce"\n```'
    yield (
        "Name the TOML file with `--config` or `FOREWARN_CONFIG`. A variable `FOREWARN_NAME` beats "
        "the file, and a flag beats both. Paths are relative to the working directory. Edits of "
        "`fleets` and `webhooks` take effect within about a second. A bad edit is logged, and the "
        "old settings stand."
    )
    for title, kind in _TABLES.items():
        yield f"## {title}"
        yield _table(("Setting", "Default", "Meaning"), _fields(kind))


def _fields(kind: Any) -> Iterator[tuple[str, str, str]]:
    """A field's description is the string that follows it."""
    body = cast(ast.ClassDef, ast.parse(inspect.getsource(kind)).body[0]).body
    described = {
        ast.unparse(one.target): ast.literal_eval(following.value)
        for one, following in itertools.pairwise(body)
        if isinstance(one, ast.AnnAssign) and isinstance(following, ast.Expr)
    }
    for field in msgspec.structs.fields(kind):
        if field.name not in ("fleets", "webhooks", "rules") or kind is Endpoint:
            has_default = isinstance(field.default, str | int | float)
            default = f"`{msgspec.json.encode(field.default).decode()}`" if has_default else ""
            words = allowed(field.type) or ""
            choices = f" It is {words}." if words.startswith("one of") else ""
            meaning = described[field.name] + choices
            yield f"`{field.name}`", "required" if field.required else default, meaning


def routes() -> Iterator[str]:
    nothing = cast(Any, None)
    app = application(dict, nothing, Gateway(nothing, nothing, None))
    yield "# HTTP routes"
    yield "```sh\ncurl 'http://127.0.0.1:8470/v1/runs?outcome=failure&limit=10'\n```"
    yield (
        '`/openapi.json` has each route\'s bodies and statuses. An error is `{"error": …}`. A list '
        "answers with `items` and `next`, which you pass as `cursor` until it is null. Where the "
        "gateway has [tokens](../guides/secure.md), a request needs one with the route's scope."
    )
    yield _table(("Route", "Scope", "Meaning", "Parameters"), map(_route, app[ROUTES].values()))


def _route(route: Route) -> tuple[str, ...]:
    scope = " or ".join(route.scopes) + ", for all fleets" * route.all_fleets
    parameters = ", ".join(f"`{name}`" for name in route.parameters)
    return (
        f"`{route.method} {route.path.replace(':(?s:.+)', '')}`",
        scope,
        route.summary,
        parameters,
    )


def _table(head: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = (
        "|".join(["", *(cell.replace("|", "\\|") for cell in row), ""]) for row in (head, *rows)
    )
    first, *rest = lines
    return "\n".join([first, "|---" * len(head) + "|", *rest])


def pages() -> dict[Path, str]:
    return {
        FOLDER / f"{write.__name__}.md": "\n\n".join([_NOTICE, *write()]) + "\n"
        for write in (commands, settings, routes)
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
