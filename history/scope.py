"""History as it looks to a reader of some fleets. ClickHouse filters every table as it reads it."""

from collections.abc import Collection

from forewarn.history.store import History

# Left to itself, ClickHouse tries a query's conditions on rows before the filter has dropped them,
# and on the keys in its indexes. An error would then quote another fleet's text, and `throwIf`
# would answer any question about it.
_FILTER_FIRST = {
    "enable_analyzer": "1",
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


def for_own_sql(history: History, fleets: Collection[str]) -> History:
    """For Forewarn's statements, which keep their indexes. It covers the tables that exist now."""
    return history.reading_with(_filters(history, fleets))


def for_users_sql(history: History, fleets: Collection[str]) -> History:
    """For one statement that passes the checks in query.py."""
    return history.reading_with(_filters(history, fleets) | _FILTER_FIRST)


def _filters(history: History, fleets: Collection[str]) -> dict[str, str]:
    """A table with no `fleet` column looks empty.

    Those come first, since a table takes the first filter that matches its name or its alias.
    """
    with history.client(readonly=True) as client:
        tables = client.query(
            "SELECT concat(database, '.', table) AS place, max(name = 'fleet') AS has_fleet"
            " FROM system.columns WHERE database = currentDatabase()"
            " GROUP BY place ORDER BY has_fleet, place"
        ).result_rows
    names = ", ".join(map(_quoted, sorted(fleets)))
    own = f"fleet IN ({names})" if names else "0"
    pairs = (f"{_quoted(place)}: {_quoted(own if has else '0')}" for place, has in tables)
    return {"additional_table_filters": f"{{{', '.join(pairs)}}}"}


def _quoted(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace("'", "\\'").replace("\0", "\\0")
    return f"'{escaped}'"
