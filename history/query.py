"""Users' SQL, which may read history and nothing else.

ClickHouse holds it: by its grammar to one read, by `readonly=1` and limits, and by grants. `reach`
stands in where no grant can.
"""

import re
from collections.abc import Collection

from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import DatabaseError

from forewarn.history import grants, reach, scope
from forewarn.history.reading import QueryError, json_lines
from forewarn.history.store import History, Share

SQL_BYTES = 250_000

_LOOKS_AROUND = re.compile(r"DESCRIBE TABLE \w+|SHOW TABLES")
_SYNTAX_ERROR = 62


def query(
    history: History,
    sql: str,
    *,
    types: bool = False,
    share: Share | None = None,
    name: str = "",
    confined: bool = False,
    fleets: Collection[str] | None = None,
) -> bytes:
    """The result as one JSON object a line. Raises QueryError for anything but a read.

    With `types` each line is an array: the columns' names, their types, and then the rows. `name`
    is a word by which `cancel` finds the query. A `confined` one reads no other database, where
    ClickHouse keeps other people's queries. With `fleets` it is confined, and to their rows.
    """
    if not sql.strip():
        raise QueryError("the query is empty")
    if len(sql.encode(errors="replace")) > SQL_BYTES:
        raise QueryError(f"the query is longer than the limit of {SQL_BYTES:,} bytes")
    is_embedded, confined = history.identity is not None, confined or fleets is not None
    is_held = not (is_embedded or fleets is not None or grants.beyond_history(history))
    if fleets is not None:
        history, stand_ins = scope.for_users_sql(history, fleets)
    with history.client(
        readonly=True, share=share, role="reader" if is_embedded else None
    ) as client:
        canonical = _one_read(client, sql.encode(errors="replace").decode())
        if not is_held:
            reach.check_functions(client, canonical)
        if confined and not is_held:
            reach.check_databases(client, canonical, own_too=fleets is not None)
        if fleets is not None:
            canonical = reach.filtered(canonical, stand_ins)
        return json_lines(client, f"/* {name} */ {canonical}" if name else canonical, types=types)


def own_query(history: History, sql: str) -> bytes:
    """A statement of Forewarn's, which needs no guard."""
    with history.client(readonly=True) as client:
        return json_lines(client, history.comment + sql)


def cancel(history: History, name: str) -> None:
    """Tells a running query to stop, and does not wait for that."""
    with history.client(readonly=True) as client:
        client.raw_query(f"KILL QUERY WHERE {_is_named(name)}")


def share_read(history: History, name: str) -> float:
    """Of the rows that a running query expects to read."""
    share = "ifNotFinite(least(sum(read_rows) / sum(total_rows_approx), 1), 0)"
    with history.client(readonly=True) as client:
        return float(
            client.raw_query(f"SELECT {share} FROM system.processes WHERE {_is_named(name)}")
        )


def text_literal(text: str) -> str:
    """SQL for a text, for a query that goes through a gateway and so can have no parameters."""
    return f"unhex('{text.encode(errors='replace').hex()}')"


def _is_named(name: str) -> str:
    return f"startsWith(query, {text_literal(f'/* {name} */')})"


def _one_read(client: Client, sql: str) -> str:
    """Its canonical form, which has no comments and one way to quote.

    What could not be a subquery is no read: `INTO OUTFILE` and `SET ROLE` pass `readonly=1`.
    """

    def parsed(text: str) -> str:
        asked = "SELECT formatQuerySingleLine(materialize(%(sql)s))"
        return str(client.query(asked, parameters={"sql": text}).result_rows[0][0])

    if not _LOOKS_AROUND.fullmatch(canonical := parsed(sql)):
        try:
            parsed(f"SELECT 1 FROM (({canonical}) UNION ALL SELECT 1)")
        except DatabaseError as error:
            if error.code != _SYNTAX_ERROR:
                raise
            raise QueryError(
                "history is read-only: use SELECT, EXPLAIN, DESCRIBE or SHOW TABLES, "
                "with no FORMAT or INTO OUTFILE"
            ) from None
    return canonical
