"""Checks of a canonical statement, for what ClickHouse's grants do not hold.

chDB asks for no grant for the function `file` or the database `system`. A server's user may have
grants beyond history. And grants know nothing of a token's fleets.
"""

import re

from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import DatabaseError

from forewarn.history.reading import QueryError

_TOKEN = re.compile(r"'(?:[^'\\]|\\.)*'|`(?:[^`\\]|\\.)*`|\w+|\S", re.DOTALL)
_HARMLESS_TABLE_FUNCTIONS = {"numbers", "generate_series"}
_REACH_OUT = {"file", "catboostevaluate", "hascolumnintable"}
# These take a table by its name in a text, call a model's server, or tell of the server itself.
_BEYOND_HISTORY = re.compile(
    r"(dict(get|has|isin)|joinget)\w*|ai(classify|embed|extract|filter|generate|redact|similarity"
    r"|translate)|assigncentroid|currentrequesturl|get(clienthttpheader|macro|serversetting)"
)
# PREWHERE runs ahead of the filter on fleets, and a plan counts the rows that it leaves out.
_AHEAD_OF_FILTERS = ("EXPLAIN", "PREWHERE", "SETTINGS")


def check_functions(client: Client, canonical: str) -> None:
    """Of the table functions that `readonly=1` lets through, some evaluate SQL in a text."""
    let_through = client.query(
        "SELECT lower(name) FROM system.table_functions"
        " WHERE allow_readonly OR getSetting('readonly') != 1"
    ).result_rows
    refused = {name for (name,) in let_through} - _HARMLESS_TABLE_FUNCTIONS | _REACH_OUT
    pairs = _pairs(canonical)
    for name, following in pairs:
        if name.lower() in refused and following == "(":
            raise QueryError(
                f"a query reads history alone, so `{name.lower()}(...)` is not allowed"
            )
    # A function can also be passed by its name alone. A column works under any other name too.
    if named := _REACH_OUT.intersection(name.lower() for name, _ in pairs):
        renamed = _TOKEN.sub(
            lambda t: f"`{word} `" if (word := t[0].strip("`")).lower() in named else t[0],
            canonical,
        )
        try:
            client.raw_query(f"EXPLAIN QUERY TREE SELECT 1 FROM (SELECT * FROM ({renamed}))")
        except DatabaseError:
            raise QueryError(
                f"a query reads history alone, so `{min(named)}` can only name a column. "
                "If it does, the query has another fault"
            ) from None


def check_databases(client: Client, canonical: str, *, own_too: bool) -> None:
    """History's own name before a table's would pass by that table's stand-in."""
    known = client.query("SELECT name, name = currentDatabase() FROM system.databases")
    closed = {name for name, own in known.result_rows if own_too or not own}
    closed |= {"system", "information_schema", "INFORMATION_SCHEMA"}
    for name, following in _pairs(canonical):
        # A name with an escape in it cannot be compared.
        if following == "." and (name in closed or "\\" in name):
            raise QueryError(f"with this token a query cannot name the database `{name}`")
        if _BEYOND_HISTORY.fullmatch(name.lower()):
            raise QueryError(f"a token reads history alone, so `{name}` is not allowed")


def filtered(canonical: str, stand_ins: dict[str, str]) -> str:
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


def _pairs(canonical: str) -> list[tuple[str, str]]:
    """Each token with the one that follows."""
    names = [token.strip("`") for token in _TOKEN.findall(canonical)]
    return list(zip(names, [*names[1:], ""], strict=True))
