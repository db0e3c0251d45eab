"""History as it looks to a reader of some fleets. ClickHouse filters every table as it reads it."""

import re
from collections.abc import Collection

from forewarn.history.store import History

# Left to itself, ClickHouse tries a query's conditions on rows before the filter has dropped them,
# and on the keys in its indexes. An error would then quote another fleet's text, and `throwIf`
# would answer any question about it.
_FILTER_FIRST = {
    "enable_analyzer": "1",
    "enable_join_runtime_filters": "0",
    "optimize_use_projections": "0",
    "query_plan_filter_push_down": "0",
    "query_plan_merge_filters": "0",
    "use_partition_pruning": "0",
    "use_primary_key": "0",
    "use_query_condition_cache": "0",
    "use_skip_indexes": "0",
    "use_statistics": "0",
    "use_statistics_for_part_pruning": "0",
}
# The second guard, for optimisations that are yet to come: no condition may move below a LIMIT.
_FENCE = f"LIMIT {2**62}"
_STAND_INS = {"enable_global_with_statement": "1", "final": "1"}
_CODED = re.compile(r"LowCardinality\((Nullable\(\w+\)|\w+)\)")


def for_own_sql(history: History, fleets: Collection[str]) -> History:
    """For Forewarn's statements, which keep their indexes. It covers the tables that exist now."""
    return history.reading_with(_filters(_tables(history), fleets))


def for_users_sql(history: History, fleets: Collection[str]) -> tuple[History, dict[str, str]]:
    """For one statement, with the subquery that must stand in for each table that it names.

    A LowCardinality column keeps its whole dictionary when rows are dropped, and functions run on
    all of that. So a stand-in has plain columns. It is always read as FINAL.
    """
    tables, stand_ins = _tables(history), {}
    for (database, table), columns in tables.items():
        plain = {name: _CODED.sub(r"\1", kind) for name, kind in columns.items()}
        listed = ", ".join(
            _name(name) if kind == columns[name] else f"{_name(name)}::{kind} AS {_name(name)}"
            for name, kind in plain.items()
            if "LowCardinality" not in kind
        )
        source = f"{_name(database)}.{_name(table)}"
        stand_ins[table] = f"{_name(table)} AS (SELECT {listed} FROM {source} {_FENCE})"
    return history.reading_with(_filters(tables, fleets) | _FILTER_FIRST | _STAND_INS), stand_ins


def _tables(history: History) -> dict[tuple[str, str], dict[str, str]]:
    """The types of their columns. Views are among them."""
    tables: dict[tuple[str, str], dict[str, str]] = {}
    with history.client(readonly=True) as client:
        for database, table, name, kind in client.query(
            "SELECT database, table, name, type FROM system.columns"
            " WHERE database = currentDatabase() ORDER BY table, position"
        ).result_rows:
            tables.setdefault((database, table), {})[name] = kind
    return tables


def _filters(
    tables: dict[tuple[str, str], dict[str, str]], fleets: Collection[str]
) -> dict[str, str]:
    """A table with no `fleet` column looks empty.

    Those come first, since a table takes the first filter that matches its name or its alias.
    """
    own = f"fleet IN ({', '.join(map(_quoted, sorted(fleets)))})" if fleets else "0"
    pairs = (
        f"{_quoted('.'.join(place))}: {_quoted(own if 'fleet' in tables[place] else '0')}"
        for place in sorted(tables, key=lambda place: "fleet" in tables[place])
    )
    return {"additional_table_filters": f"{{{', '.join(pairs)}}}"}


def _name(name: str) -> str:
    return _quoted(name, "`")


def _quoted(text: str, mark: str = "'") -> str:
    return mark + text.replace("\\", "\\\\").replace(mark, f"\\{mark}").replace("\0", "\\0") + mark
