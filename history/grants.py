"""The grants that Forewarn needs on a server: docs/reference/history.md."""

import re

from forewarn.history.address import Address
from forewarn.history.store import History

_NARROW = (
    r"GRANT .* ON (`?{}`?\.\S+|system\.(mutations|clusters)) TO .*|GRANT CLUSTER ON .*|REVOKE .*"
)


def needs(database: str) -> dict[str, list[str]]:
    """By what they are for."""
    own = f"ON `{database}`.*"
    return {
        "reading": [f"SELECT {own}"],
        "recording": [f"INSERT {own}"],
        "migrations and retention": [
            f"CREATE TABLE, CREATE VIEW, DROP TABLE, DROP VIEW, ALTER TABLE, ALTER VIEW {own}"
        ],
        "erasing": [f"ALTER DELETE {own}", "SELECT(database, table, is_done) ON system.mutations"],
    }


def to_begin(address: Address) -> str:
    """The statements for a user whose database is not there yet."""
    every = [f"CREATE DATABASE ON `{address.database}`.*"]
    every += ["SELECT ON system.clusters", "CLUSTER ON *.*"] if address.cluster else []
    every += (one for grants in needs(address.database).values() for one in grants)
    return "; ".join(f"GRANT {one} TO `{address.user}`" for one in every)


def lacking(history: History) -> dict[str, str]:
    """By what they are for, the statements that give the user what it lacks."""
    user = history.about_user("SELECT currentUser()").strip()
    statements = {
        purpose: "; ".join(f"GRANT {one} TO `{user}`" for one in grants if not _has(history, one))
        for purpose, grants in needs(history.database).items()
    }
    return {purpose: text for purpose, text in statements.items() if text}


def beyond_history(history: History) -> list[str]:
    """The user's grants that reach further than history."""
    narrow = re.compile(_NARROW.format(re.escape(history.database)))
    held = history.about_user("SHOW GRANTS FINAL").splitlines()
    wide = [grant for grant in held if " ON " in grant and not narrow.fullmatch(grant)]
    if not wide and _has(history, "SELECT ON system.processes"):
        wide.append("all of `system`, until the server sets select_from_system_db_requires_grant")
    return wide


def _has(history: History, grant: str) -> bool:
    return bool(int(history.about_user(f"CHECK GRANT {grant}")))
