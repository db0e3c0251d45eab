"""One `[webhooks.NAME]` table of the settings."""

import base64
import os
import re
from typing import Literal
from urllib.parse import urlsplit

from msgspec import Struct

from forewarn.schemas.fields import Action, Fleet
from forewarn.schemas.records import Intervention, Notice
from forewarn.serving.policy.restraints import BACKFILL

_SECRET_BYTES = 24
_MAKE_SECRET = "make one with `echo whsec_$(openssl rand -base64 32)`"


class Endpoint(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """No message shows a URL, since it may hold a token."""

    url: str
    """Where to post. It appears in no log, error or dead letter."""
    secret: str | None = None
    """The signing secret. The format `standard` needs this or `secret_env`."""
    secret_env: str | None = None
    """The environment variable that holds the secret."""
    format: Literal["standard", "slack"] = "standard"
    """Standard Webhooks, or a Slack message."""
    fleets: tuple[Fleet, ...] | None = None
    """Only these fleets."""
    actions: tuple[Action, ...] | None = None
    """Only these actions. By default, all but `none`."""
    states: tuple[Literal["requested", "enforced", "failed", "expired"], ...] | None = None
    """Only interventions in these states."""
    notices: bool = False
    """Whether drift notices are posted too. With `actions = []`, only those are."""

    def __post_init__(self) -> None:
        if not _is_url(self.url):
            raise ValueError("`url` must look like http[s]://HOST[:PORT]/PATH")
        if self.secret is not None and self.secret_env is not None:
            raise ValueError("give `secret` or `secret_env`, not both")
        if self.secret is not None:
            _decoded(self.secret, "`secret`")
        elif self.secret_env is not None:
            if not re.fullmatch(r"(?!whsec_)[A-Za-z_]\w*", self.secret_env, re.ASCII):
                raise ValueError("`secret_env` must be the name of an environment variable")
        elif self.format == "standard":
            raise ValueError(f"a webhook needs `secret` or `secret_env`: {_MAKE_SECRET}")
        for name in ("fleets", "actions", "states"):
            if getattr(self, name) == () and (name == "fleets" or not self.notices):
                raise ValueError(f"an empty `{name}` would post nothing: leave it out for all")

    def __repr__(self) -> str:
        return f"<a {self.format} webhook>"

    def key(self) -> bytes | None:
        """What signs the posts. Raises ValueError for a bad `secret_env`.

        The variable is not read at load, since processes that post nothing share the settings.
        """
        if self.secret_env is None:
            return None if self.secret is None else _decoded(self.secret, "`secret`")
        if not (secret := os.environ.get(self.secret_env)):
            raise ValueError(f"the variable {self.secret_env} is not set")
        return _decoded(secret, f"the variable {self.secret_env}")

    def wants(self, record: Intervention | Notice) -> bool:
        if self.fleets is not None and record.fleet not in self.fleets:
            return False
        if isinstance(record, Notice):
            return self.notices
        if (record.reason or "").startswith(BACKFILL):
            return False
        return (self.states is None or record.state in self.states) and (
            record.action != "none" if self.actions is None else record.action in self.actions
        )


def _is_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        reachable = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return reachable and url.isprintable() and " " not in url


def _decoded(secret: str, source: str) -> bytes:
    text = secret.strip().removeprefix("whsec_").rstrip("=")
    try:
        key = base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        key = b""
    if len(key) < _SECRET_BYTES:
        raise ValueError(
            f"{source} must be {_SECRET_BYTES} bytes or more in base64: {_MAKE_SECRET}"
        )
    return key
