"""Users' SQL, which may read history and nothing else.

`readonly=1` is not enough: under it chDB still obeys `INTO OUTFILE`, the function `file`, and
`DESCRIBE file(...)`. So ClickHouse first rewrites a statement in its canonical form, which has no
comments and one way to quote, and that form is checked and then run.
"""

import re
from collections.abc import Collection

from forewarn.history import scope
from forewarn.history.store import History, QueryError, Share

SQL_BYTES = 250_000

_TOKEN = re.compile(r"'(?:[^'\\]|\\.)*'|`(?:[^`\\]|\\.)*`|\w+|\S", re.DOTALL)
_READS = re.compile(
    r"(EXPLAIN [\w =,]*)?\(*(SELECT|WITH) .*|DESCRIBE TABLE \w+|SHOW TABLES", re.DOTALL
)
_HARMLESS_TABLE_FUNCTIONS = {"numbers", "generate_series"}
# These reach outside the database, and can be passed by their name alone: arrayMap(file, paths).
_REACH_OUT = {"file", "outfile", "catboostevaluate", "hascolumnintable"}


# These take a table by its name in a text, call a model's server, or tell of the server itself.
_BEYOND_HISTORY = re.compile(
    r"(dict(get|has|isin)|joinget)\w*|ai(classify|embed|extract|filter|generate|redact|similarity"
    r"|translate)|assigncentroid|currentrequesturl|get(clienthttpheader|macro|serversetting)"
)
# PREWHERE runs ahead of the filter on fleets, and a plan counts the rows that it leaves out.
_AHEAD_OF_FILTERS = ("EXPLAIN", "PREWHERE", "SETTINGS")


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
    if fleets is not None:
        history, stand_ins = scope.for_users_sql(history, fleets)
    with history.client(readonly=True, share=share) as client:
        canonical, table_functions = client.query(
            "SELECT formatQuerySingleLine(materialize(%(sql)s)), groupArray(lower(name))"
            " FROM system.table_functions",
            parameters={"sql": sql.encode(errors="replace").decode()},
        ).result_rows[0]
        _check(canonical, set(table_functions) - _HARMLESS_TABLE_FUNCTIONS)
        if confined or fleets is not None:
            known = client.query("SELECT name, name = currentDatabase() FROM system.databases")
            # History's own name before a table's would pass by the stand-in.
            closed = {base for base, own in known.result_rows if fleets is not None or not own}
            _check_confined(canonical, closed)
        if fleets is not None:
            canonical = _filtered(canonical, stand_ins)
        form = "JSONCompactEachRowWithNamesAndTypes" if types else "JSONEachRow"
        return client.raw_query(f"/* {name} */ {canonical}" if name else canonical, fmt=form)


def cancel(history: History, name: str) -> None:
    """Tells a running query to stop, and does not wait for that."""
    with history.client(readonly=True) as client:
        client.raw_query(f"KILL QUERY WHERE startsWith(query, {text_literal(f'/* {name} */')})")


def text_literal(text: str) -> str:
    """SQL for a text, for a query that goes through a gateway and so can have no parameters."""
    return f"unhex('{text.encode(errors='replace').hex()}')"


def _check(canonical: str, table_functions: set[str]) -> None:
    if not _READS.fullmatch(canonical):
        raise QueryError("history is read-only: use SELECT, EXPLAIN, DESCRIBE or SHOW TABLES")
    names = [token.strip("`").lower() for token in _TOKEN.findall(canonical)]
    for name, following in zip(names, [*names[1:], ""], strict=True):
        if name in _REACH_OUT:
            raise QueryError(
                f"a query cannot read or write files, so the name `{name}` is not allowed, "
                "even for a column"
            )
        if name in table_functions and following == "(":
            raise QueryError(f"a query reads history alone, so `{name}(...)` is not allowed")


def _check_confined(canonical: str, databases: set[str]) -> None:
    names = [token.strip("`") for token in _TOKEN.findall(canonical)]
    for name, following in zip(names, [*names[1:], ""], strict=True):
        # A name with an escape in it cannot be compared.
        if following == "." and (name in databases or "\\" in name):
            raise QueryError(f"with this token a query cannot name the database `{name}`")
        if _BEYOND_HISTORY.fullmatch(name.lower()):
            raise QueryError(f"a token reads history alone, so `{name}` is not allowed")


def _filtered(canonical: str, stand_ins: dict[str, str]) -> str:
    for token in (tokens := _TOKEN.findall(canonical)):
        # Virtual columns, such as _part_offset, place a row among those of other fleets.
        if token in _AHEAD_OF_FILTERS or re.match(r"`?_\w", token):
            raise QueryError(f"only a token for all fleets may use `{token.strip('`')}`")
    names = {token.strip("`") for token in tokens}
    named = [text for table, text in stand_ins.items() if table in names]
    if not named or canonical.startswith("DESCRIBE "):
        return canonical
    inner = _TOKEN.sub(lambda token: "" if token[0] == "FINAL" else token[0], canonical)
    return f"WITH {', '.join(named)} SELECT * FROM ({inner})"
