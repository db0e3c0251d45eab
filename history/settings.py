"""The ClickHouse settings that Forewarn sends, as far as a user's profile lets it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from clickhouse_connect.driver import Client

from forewarn.schemas.errors import ForewarnError

QUERY_SECONDS = 30
QUERY_BYTES = 4 * 2**30
RESULT_ROWS = 1_000_000
RESULT_BYTES = 256 * 2**20


class Settings(NamedTuple):
    wanted: Mapping[str, Any] = {}
    """Left out where the server lacks one, or the profile fixes it."""
    needed: Mapping[str, Any] = {}
    """A profile that fixes one at another value is refused."""

    def plus(self, other: "Settings") -> "Settings":
        return Settings({**self.wanted, **other.wanted}, {**self.needed, **other.needed})


# Statements name runs and subjects.
_UNLOGGED = {"log_queries": 0}
WRITING = Settings(
    # The tables drop copies by their sort keys. Dropping a repeated block as well would lose one
    # that is sent again after a deletion, and could skip views that its first insert did not reach.
    _UNLOGGED | {"insert_deduplicate": 0, "deduplicate_insert": "disable", "async_insert": 0},
    {"wait_for_async_insert": 1, "date_time_input_format": "best_effort"},
)
READING = Settings(
    _UNLOGGED
    | {
        "max_execution_time": QUERY_SECONDS,
        "max_result_rows": RESULT_ROWS,
        "max_result_bytes": RESULT_BYTES,
        "max_memory_usage": QUERY_BYTES,
        "max_query_size": 16 * 2**20,  # a page's keys are named in its statement
        "date_time_output_format": "iso",
        "output_format_json_quote_64bit_integers": 0,
        "output_format_json_escape_forward_slashes": 0,
        "output_format_json_validate_utf8": 1,
        "readonly": 1,
    }
)


def apply(client: Client, settings: Settings) -> None:
    known, every = client.server_settings, {**settings.wanted, **settings.needed}
    present = [name for name in every if name in known]
    fixed = [name for name in present if known[name].readonly]
    if refused := [n for n in fixed if n in settings.needed and known[n].value != str(every[n])]:
        changeable = ", ".join(f"{name} CHANGEABLE_IN_READONLY" for name in refused)
        raise SettingsFixed(
            "the ClickHouse user's profile fixes settings that Forewarn must change. Run: "
            f"ALTER USER `{client.command('SELECT currentUser()')}` MODIFY SETTINGS {changeable}"
        )
    # No setting can change after `readonly`.
    for name in sorted(set(present).difference(fixed), key=lambda name: name == "readonly"):
        client.set_client_setting(name, every[name])


class SettingsFixed(ForewarnError):
    """The message has the statement that frees them."""
