"""The console's sessions. A cookie proves itself to any gateway, and history lists the ended ones.

A cookie is the token, an id and a deadline, encrypted with a key that derives from the token's
hash. So it gives nothing away without the file of tokens, and that file alone forges none.
"""

import asyncio
import base64
import contextlib
import secrets
import time
from datetime import UTC, datetime

import msgspec
from cryptography.fernet import Fernet, InvalidToken
from msgspec import Struct

from forewarn.access.grants import Denied, Grant
from forewarn.access.keyring import Keyring
from forewarn.access.token_file import digest
from forewarn.gateway.reading import Lane
from forewarn.history.sign_outs import signed_out
from forewarn.history.store import HistoryUnavailable
from forewarn.schemas.records import SignOut
from forewarn.schemas.topics import SIGN_OUT_KEY
from forewarn.streams.ingest import Ingest

COOKIE = "forewarn_session"
SESSION_SECONDS = 12 * 3_600
_LOOK_SECONDS = 2
_RECORDING_SECONDS = 5


class _Session(Struct, array_like=True):
    secret: str
    id: str
    ends: float


class Sessions:
    def __init__(self, keyring: Keyring, ingest: Ingest, lane: Lane) -> None:
        self._keyring, self._ingest, self._lane = keyring, ingest, lane
        self._recorded: set[str] | None = None
        """The ids of the sessions that were signed out, as history last told them."""
        self._ended_here: dict[str, float] = {}

    def begin(self, secret: str) -> str:
        """The cookie, for a valid token."""
        session = _Session(secret, secrets.token_hex(16), time.time() + SESSION_SECONDS)
        sealed = _cipher(hashed := digest(secret)).encrypt(msgspec.json.encode(session))
        return f"{_label(hashed)}.{sealed.decode().rstrip('=')}"

    async def holder(self, cookie: str) -> Grant:
        if (session := self._open(cookie)) is None:
            raise Denied("the session has expired, or its token was revoked", 401)
        if await self._is_recorded(session) or session.id in self._ended_here:
            raise Denied("the session was signed out", 401)
        if self._recorded is None:
            raise Denied("a session cannot be checked while history is out of reach", 401)
        return self._keyring.holder(session.secret)

    async def end(self, cookie: str) -> None:
        """Returns once Kafka has it, and history too unless its recorder is behind."""
        if (session := self._open(cookie)) is None:
            return
        now = time.time()
        self._ended_here = {name: ends for name, ends in self._ended_here.items() if ends > now}
        self._ended_here[session.id] = session.ends
        record = SignOut(id=session.id, time=datetime.fromtimestamp(session.ends, UTC))
        topic = self._ingest.topics.outcomes
        await self._ingest.publish_record(topic, SIGN_OUT_KEY, msgspec.json.encode(record))
        while not await self._is_recorded(session) and time.time() < now + _RECORDING_SECONDS:
            await asyncio.sleep(0.05)

    def _open(self, cookie: str) -> _Session | None:
        label, _, sealed = cookie.partition(".")
        for hashed in (one for one in self._keyring.hashes if _label(one) == label):
            with contextlib.suppress(InvalidToken, ValueError):
                opened = _cipher(hashed).decrypt(f"{sealed}==")
                session = msgspec.json.decode(opened, type=_Session)
                if digest(session.secret) == hashed and time.time() < session.ends:
                    return session
        return None

    async def _is_recorded(self, session: _Session) -> bool:
        """While history is away it records no sign-out either, so the last list stands."""
        with contextlib.suppress(HistoryUnavailable, TimeoutError):
            self._recorded = await asyncio.wait_for(self._lane.look_up(signed_out), _LOOK_SECONDS)
        return session.id in (self._recorded or ())


def _label(hashed: str) -> str:
    return digest(f"label/{hashed}")[:12]


def _cipher(hashed: str) -> Fernet:
    return Fernet(base64.urlsafe_b64encode(bytes.fromhex(digest(f"session/{hashed}"))))
