"""The client, and its place in the life of the process."""

import atexit
import math
import multiprocessing
import multiprocessing.util
import os
import re
import ssl
import time
import uuid
from collections.abc import Callable, Iterable, Mapping
from typing import Literal, Self
from urllib.parse import urlsplit

from forewarn_sdk import _encoding, _tools
from forewarn_sdk._answers import Rollback
from forewarn_sdk._attempt import Settings
from forewarn_sdk._outbox import Outbox
from forewarn_sdk._run import Run

DEFAULT_URL = "http://127.0.0.1:8470"
LONGEST_SECONDS = 86_400
# For the fields of every event, whose ids may be written as escapes.
_ENVELOPE_BYTES = 4_096

_open: set["Forewarn"] = set()


class Forewarn:
    """A connection to a gateway. Make one for a process and fleet, and share it.

    `timeout` bounds a gate call that is not paused. If it gets no usable answer, the call runs
    (`on_fault="continue"`) or the run stops (`"stop"`). By default the run stops if the gate's
    latest answer said that the fleet is outside shadow mode, and `timeout` is then 30 s in place
    of 2 s, to wait out a restart. A bad setting raises ValueError.

    `token` is a secret with the scope `ingest`, and `url_ca` a PEM file of the authority behind
    the gateway's certificate. By default they come from FOREWARN_TOKEN and FOREWARN_URL_CA.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        fleet: str = "default",
        timeout: float | None = None,
        on_fault: Literal["continue", "stop"] | None = None,
        max_pause: float | None = None,
        buffer_bytes: int = 16 * 2**20,
        exit_timeout: float = 2.0,
        headers: Mapping[str, str] | None = None,
        token: str | None = None,
        url_ca: str | os.PathLike[str] | None = None,
    ) -> None:
        url = (url or os.environ.get("FOREWARN_URL") or DEFAULT_URL).rstrip("/")
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError(f"url must look like {DEFAULT_URL}, got {url!r}")
        if not fleet or "/" in fleet or _encoding.name(fleet) != fleet:
            raise ValueError(f"fleet must be 1 to 256 characters and no slash, got {fleet!r}")
        if on_fault not in ("continue", "stop", None):
            raise ValueError(f"on_fault must be 'continue', 'stop' or None, got {on_fault!r}")
        timely = timeout is None or 0 < timeout <= LONGEST_SECONDS
        if not (timely and 0 <= exit_timeout <= LONGEST_SECONDS):
            raise ValueError("timeout must be above 0, exit_timeout 0 or more, both at most a day")
        max_pause = math.inf if max_pause is None else max_pause
        if not (max_pause >= 0 and buffer_bytes > 0):
            raise ValueError("max_pause must be 0 or more, and buffer_bytes above 0")
        self._outbox = Outbox(url, _with_token(headers or {}, token), buffer_bytes, _trust(url_ca))
        self._settings = Settings(self._outbox, fleet, timeout, on_fault, max_pause, exit_timeout)
        _open.add(self)
        if multiprocessing.parent_process():
            _close_with_child(self)
        multiprocessing.util.register_after_fork(self, _close_with_child)

    @property
    def dropped(self) -> int:
        """Events that were lost: the buffer was full, they were refused, or unsent at the close."""
        return self._outbox.dropped

    @property
    def faults(self) -> int:
        """Gate calls that got no usable answer, and so went by `on_fault`."""
        return self._settings.faults

    def run(
        self,
        task: str = "",
        *,
        run_id: str | None = None,
        instructions: str = "",
        tags: Mapping[str, object] | None = None,
        agent_version: str | None = None,
        group: str | None = None,
        subject: str | None = None,
        parent_run_id: str | None = None,
        on_rollback: Callable[[Rollback], object] | None = None,
        model: str | None = None,
        tools: Iterable[object] | None = None,
    ) -> Run:
        """Starts a run. A `run_id` must be new to the fleet, and is random by default.

        `tools` are all that any agent of the run may call, as definitions, functions or names.
        """
        names = {
            "agent_version": agent_version,
            "group": group,
            "subject": subject,
            "parent_run_id": parent_run_id,
            "model": model,
        }
        start: dict[str, object] = {
            "task": _encoding.text(task or ""),
            "instructions": _encoding.text(instructions or ""),
            "tags": _encoding.tags(tags or {}),
            **{key: _encoding.name(value) for key, value in names.items() if value is not None},
        }
        if tools is not None:
            room = _encoding.EVENT_BYTES - _ENVELOPE_BYTES - len(_encoding.encode(start))
            start["tools"] = _tools.definitions(tools, room)
        return Run(self._settings, _encoding.name(run_id or uuid.uuid4().hex), start, on_rollback)

    def flush(self, timeout: float = 10.0) -> bool:
        """Waits until nothing is left to send, and says whether it came to that."""
        return self._outbox.flush(min(timeout, LONGEST_SECONDS))

    def close(self) -> None:
        """Sends what it can within `exit_timeout`, and drops the rest. Exit does this too."""
        _open.discard(self)
        self._outbox.close(self._settings.exit_timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _with_token(headers: Mapping[str, str], token: str | None) -> dict[str, str]:
    """The argument beats a header of the caller's, which beats the variable."""
    others = {name: value for name, value in headers.items() if name.lower() != "authorization"}
    if token is None and len(others) == len(headers):
        token = os.environ.get("FOREWARN_TOKEN")
    if not (token := (token or "").strip()):
        return dict(headers)
    if not re.fullmatch(r"[!-~]+", token):  # the HTTP library's own error would quote it
        raise ValueError("the token has a space or a character that no secret has")
    return others | {"authorization": f"Bearer {token}"}


def _trust(authority: str | os.PathLike[str] | None) -> ssl.SSLContext | None:
    if not (authority := authority or os.environ.get("FOREWARN_URL_CA")):
        return None
    try:
        return ssl.create_default_context(cafile=authority)
    except OSError:
        raise ValueError(f"url_ca must be a file of PEM certificates, got {authority}") from None


def _close_all() -> None:
    began = time.monotonic()
    for client in list(_open):
        _open.discard(client)
        client._outbox.close(max(began + client._settings.exit_timeout - time.monotonic(), 0))


def _close_with_child(_: Forewarn) -> None:
    # A child of multiprocessing leaves by `os._exit`, which skips `atexit`.
    multiprocessing.util.Finalize(None, _close_all, exitpriority=0)


def _after_fork() -> None:
    for client in _open:
        client._outbox.after_fork()


atexit.register(_close_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
