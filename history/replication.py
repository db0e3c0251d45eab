"""History on several replicas: a database that passes its DDL on to each, or ClickHouse Cloud's."""

import re
from typing import Any

from clickhouse_connect.driver import Client

from forewarn.history.settings import Settings
from forewarn.schemas.errors import ForewarnError

ENGINE = "Replicated"

# Each wait ends before the client's own 40 s.
WRITING: dict[str, Any] = {
    "insert_quorum": "auto",  # a majority
    "insert_quorum_parallel": 1,
    "insert_quorum_timeout": 20_000,
    "insert_keeper_max_retries": 5,
    "distributed_ddl_task_timeout": 30,
    "distributed_ddl_output_mode": "none_only_active",  # a replica that is away catches up later
}

SETTINGS = {
    ENGINE: (Settings(), Settings(WRITING, {"insert_quorum": "auto", "async_insert": 0})),
    # Its tables become Shared…MergeTree by themselves, and every insert is a quorum's. A replica
    # learns of it a moment later, and an erasure must not take that for the rows being gone.
    "Shared": (Settings({"select_sequential_consistency": 1}), Settings({"alter_sync": 2})),
}
"""By a database's engine, those for reading and for writing."""

_KEEP_BLOCKS = "replicated_deduplication_window = 0"
_TABLE_ENGINE = re.compile(r"\bENGINE = (\w*MergeTree)\b")


def create_database(client: Client, database: str, cluster: str) -> None:
    sql = "SELECT uniqExact(shard_num) FROM system.clusters WHERE cluster = %(cluster)s"
    shards = client.query(sql, parameters={"cluster": cluster}).result_rows[0][0]
    if not shards:
        raise ForewarnError(f"ClickHouse has no cluster `{cluster}`: see its system.clusters")
    if shards > 1:
        raise ForewarnError(f"the cluster `{cluster}` has {shards} shards, and history needs one")
    path = f"/clickhouse/databases/{cluster}/{database}"
    client.command(
        f"CREATE DATABASE IF NOT EXISTS `{database}` ON CLUSTER `{cluster}`"
        f" ENGINE = {ENGINE}('{path}', '{{shard}}', '{{replica}}')",
        settings={name: value for name, value in WRITING.items() if "ddl" in name},
    )


def engine_of(client: Client, database: str) -> str:
    sql = "SELECT engine FROM system.databases WHERE name = %(name)s"
    return str(client.command(sql, parameters={"name": database}))


def replicated(statement: str) -> str:
    """A migration's statement, with the replicated kind of a new table's engine."""
    if not (engine := _TABLE_ENGINE.search(statement)):
        return statement
    head, tail = statement[: engine.start(1)], statement[engine.start(1) :].rstrip()
    return f"{head}{ENGINE}{tail}{',' if 'SETTINGS' in tail else ' SETTINGS'} {_KEEP_BLOCKS}"
