"""A query's result as lines of JSON, with times in ISO 8601."""

import itertools
from collections.abc import Sequence
from typing import Any

import msgspec
from clickhouse_connect.driver import Client

from forewarn.history.settings import RESULT_BYTES, RESULT_ROWS
from forewarn.schemas.errors import ForewarnError

_ENCODER = msgspec.json.Encoder(enc_hook=str, decimal_format="number")


class QueryError(ForewarnError):
    """ClickHouse refused a statement, or Forewarn did."""


def json_lines(client: Client, sql: str, *, types: bool = False) -> bytes:
    """An object a row. With `types` they are arrays, after the columns' names and their types."""
    form = "JSONCompactEachRowWithNamesAndTypes" if types else "JSONEachRow"
    if client.get_client_setting("date_time_output_format"):
        return client.raw_query(sql, fmt=form)
    # A user with `readonly=1` can set neither the format of times nor a limit on the result.
    lines, count = bytearray(), 0
    with client.query_row_block_stream(sql, tz_mode="aware") as blocks:
        names, kinds = blocks.source.column_names, blocks.source.column_types
        head: Sequence[Any] = [names, [kind.name for kind in kinds]] if types else ()
        for rows in itertools.chain([head], blocks):
            lines += _ENCODER.encode_lines(
                [row if types else dict(zip(names, row, strict=True)) for row in rows]
            )
            count += len(rows)
            if count > RESULT_ROWS + 2 * types or len(lines) > RESULT_BYTES:
                raise QueryError(
                    f"Limit for result exceeded: {RESULT_ROWS:,} rows or {RESULT_BYTES:,} bytes"
                )
    # The native format names no columns where there is no row.
    return client.raw_query(sql, fmt=form) if types and not names else bytes(lines)
