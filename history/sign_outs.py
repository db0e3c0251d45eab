"""The console's sessions that were ended before their time."""

from forewarn.history.paging import select
from forewarn.history.store import History


def signed_out(history: History) -> set[str]:
    sql = "SELECT id FROM private_sign_outs WHERE time > now() - INTERVAL 1 HOUR"
    return {row["id"] for row in select(history, dict[str, str], sql)}
