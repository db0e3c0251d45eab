"""The gateway's reads and the console over a history that the test writes, with no Kafka."""

import asyncio
import contextlib
import threading
from datetime import UTC, datetime

import httpx
import msgspec
from aiohttp import web

from forewarn.access import token_file
from forewarn.access.keyring import Keyring
from forewarn.console.routes import Console
from forewarn.console.sources import Sources
from forewarn.gateway import openapi
from forewarn.gateway.auth import ROUTES
from forewarn.gateway.routes import Gateway, application
from forewarn.history.rows import Batch
from forewarn.schemas.ids import alarm_id, intervention_id, verdict_id
from forewarn.schemas.records import Alarm, DeadLetter, Intervention, SignOut, Verdict
from forewarn.schemas.topics import Topics
from forewarn.streams.asks import Reply


class Site:
    def __init__(self, url, client, history, store):
        self.url, self.client, self.history = url, client, history
        self.store = store

    def page(self, path, status=200, **params):
        reply = self.client.get(path, params=params or None)
        assert reply.status_code == status, reply.text
        return reply.text


class Worker:
    """Stands in for `Replies`. It keeps what it is asked, and gives or raises its `reply`."""

    def __init__(self):
        self.asked, self.reply = [], Reply(alarm_id="given")

    async def ask(self, events, seconds):
        self.asked += events
        if isinstance(self.reply, Exception):
            raise self.reply
        return self.reply


class Recording:
    """Stands in for `Ingest` and a recorder, for what people say."""

    topics = Topics.with_prefix("t")

    def __init__(self, history):
        self.history = history

    async def publish_record(self, topic, key, value):
        write(self.history, msgspec.json.decode(value, type=SignOut))

    async def publish(self, events):
        write(self.history, *events)


def description():
    return openapi.description(application(dict, None, Gateway(None, None, None))[ROUTES].values())


@contextlib.contextmanager
def serving(history, store, origins=(), tokens=None, faults=dict, replies=None, **limits):
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    keyring = Keyring(tokens)
    gateway = Gateway(Recording(history), replies, history, keyring=keyring, **limits)
    sources = Sources(gateway.lanes, Recording.topics, store, None, 7)
    app = application(faults, None, gateway, origins, keyring)
    Console(gateway, sources, faults, keyring).add_to(app)

    async def start():
        runner = web.AppRunner(app, shutdown_timeout=1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        return runner

    thread.start()
    try:
        runner = asyncio.run_coroutine_threadsafe(start(), loop).result(30)
        following = asyncio.run_coroutine_threadsafe(keyring.follow(), loop)
        url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        with httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
            yield Site(url, client, history, store)
        following.cancel()
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result(30)
    finally:
        gateway.close()
        loop.call_soon_threadsafe(loop.stop)
        thread.join(30)


def issue(path, name, scopes, fleets="*"):
    """Adds a token to the file, and returns its secret. The lists are words with spaces between."""
    secret = token_file.new_secret()
    with token_file.editing(path) as entries:
        entries[name] = token_file.Entry(token_file.digest(secret), scopes.split(), fleets.split())
    return secret


def revoke(path, name):
    with token_file.editing(path) as entries:
        del entries[name]


def bearing(secret):
    return {"Authorization": f"Bearer {secret}"} if secret else {}


def write(history, *items):
    batch = Batch()
    for item in items:
        batch.add(item, datetime.now(UTC))
    batch.write(history)


def _about(item):
    place = {name: getattr(item, name) for name in ("fleet", "run_id", "attempt")}
    return place | {"time": item.time or datetime.now(UTC)}


def verdict(step, score, bundle="b", **fields):
    usual = {"status": "unaudited" if score is None else "continue", "calibrated": False}
    usual |= {"incomplete": False, "step": step.step, "phase": step.phase, **_about(step)}
    return Verdict(id=verdict_id(step), score=score, bundle=bundle, **usual | fields)


def alarm(step, source="rule", **fields):
    usual = {"step": step.step, "blamed_step": step.step, "agent": step.agent, "reason": "why"}
    usual |= {"score": None, "bundle": None, "calibrated": False, **_about(step)}
    return Alarm(id=alarm_id(step, source), source=source, **usual | fields)


def answer(alarm, action, state="requested", **fields):
    usual = {"alarm_id": alarm.id, "action": action, "state": state, **_about(alarm)}
    return Intervention(id=intervention_id(alarm.id, action, state), **usual | fields)


def dead_letter(name, **fields):
    usual = {"time": datetime.now(UTC), "cause": "not JSON", "topic": "steps", "key": b""}
    usual |= {"partition": 0, "offset": 0, "value": b"{", "size": 1}
    return DeadLetter(id=name, **usual | fields)
