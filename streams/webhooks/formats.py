"""An intervention or a notice as the body and headers of a post."""

import hashlib
import html
import shlex
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote

import msgspec
from standardwebhooks.webhooks import Webhook

from forewarn.schemas.records import ExplainedIntervention, Intervention, Notice
from forewarn.serving.quotes import excerpt
from forewarn.streams.notices import describe
from forewarn.streams.webhooks.endpoint import Endpoint

_KEY_CHARACTERS = 255
_SLACK_CHARACTERS = 3_000
_QUOTED_CHARACTERS = 500  # escaping can make a text five times as long


def request(endpoint: Endpoint, record: Intervention | Notice) -> tuple[bytes, dict[str, str]]:
    """Signed as of now, so each try needs its own. Raises ValueError as `Endpoint.key` does."""
    body = msgspec.json.encode(_slack(record) if endpoint.format == "slack" else _standard(record))
    identity = quote(record.id, safe="")
    if len(identity) > _KEY_CHARACTERS:
        identity = hashlib.sha256(record.id.encode()).hexdigest()
    headers = {
        "content-type": "application/json",
        "user-agent": "forewarn",
        "idempotency-key": identity,
    }
    if key := endpoint.key():
        # Dots separate the parts that are signed, so the standard allows none in an id.
        message_id, now = identity.replace(".", ":"), datetime.now(UTC)
        headers["webhook-id"] = message_id
        headers["webhook-timestamp"] = str(int(now.timestamp()))
        headers["webhook-signature"] = Webhook(key).sign(message_id, now, body)
    return body, headers


def _standard(record: Intervention | Notice) -> dict[str, Any]:
    kind = record.kind if isinstance(record, Notice) else "intervention"
    return {"type": f"{kind}.{record.state}", "timestamp": record.time, "data": record}


def _slack(record: Intervention | Notice) -> dict[str, Any]:
    """Slack finds links in `text` even when it is escaped, so users' words go only into blocks."""
    if isinstance(record, Notice):
        headline = f"Forewarn: false alarms are {record.state} budget"
        return _message(headline, [headline, describe(record)])
    headline = f"Forewarn: {record.action} {record.state}"
    by = f" by {excerpt(record.by)}" if record.by else ""
    lines = [
        headline + by,
        f"Run {excerpt(record.run_id, 256)} of the fleet {excerpt(record.fleet, 256)}, "
        f"attempt {record.attempt}",
    ]
    reason = record.reason or ""
    if isinstance(record, ExplainedIntervention) and record.source:
        found = record.alarm_reason or ""
        told = f"Alarm of {excerpt(record.source)} at step {record.step}: "
        lines.append(told + excerpt(found, _QUOTED_CHARACTERS - 100))
        reason = "" if found and reason.endswith(found) else reason
    lines.append(excerpt(reason, _QUOTED_CHARACTERS))
    if record.action == "pause" and record.state in ("requested", "enforced"):
        command = f"forewarn decide {shlex.quote(record.alarm_id)}"
        if not command.isprintable() or len(_escaped(f"{command} resume")) > _SLACK_CHARACTERS:
            command = "forewarn decide ALARM_ID"
        lines += ["Answer with one of:", f"{command} resume", f"{command} stop"]
    return _message(headline, lines)


def _message(headline: str, lines: list[str]) -> dict[str, Any]:
    blocks = [
        {"type": "section", "text": {"type": "plain_text", "text": _escaped(line), "emoji": False}}
        for line in lines
        if line
    ]
    return {"text": headline, "blocks": blocks}


def _escaped(text: str) -> str:
    return html.escape(text, quote=False)
