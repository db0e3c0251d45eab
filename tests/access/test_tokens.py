"""The file of tokens, its command, and what a process refuses to start with."""

import asyncio
import hashlib
import json
import re
import socket
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest

from forewarn.access import keyring, token_file
from forewarn.access.grants import Denied, Grant
from forewarn.access.intake import vet_events
from forewarn.access.keyring import Keyring
from forewarn.front import Front
from forewarn.schemas.errors import ForewarnError
from forewarn.settings import Settings
from tests.support.commands import command
from tests.support.processes import json_lines
from tests.support.runs import event
from tests.support.site import issue, revoke

HASH = hashlib.sha256(b"s").hexdigest()
GOOD = f'[tokens.a]\nsha256 = "{HASH}"\nscopes = ["read"]\nfleets = ["*"]\n'


@pytest.fixture
def file(tmp_path):
    return tmp_path / "tokens.toml"


def test_create_list_and_revoke(file):
    def token(*arguments, **options):
        return command("token", *arguments, "--tokens", file, **options)

    odd = 'é "\\\x7f😀'
    secret = token("create", "a.b@c", "--scope", "ingest", "--fleet", odd).stdout.strip()
    assert re.fullmatch(r"fw_[\w-]{32,}", secret) and secret not in file.read_text()
    entry = {"sha256": hashlib.sha256(secret.encode()).hexdigest(), "scopes": ["ingest"]}
    assert tomllib.loads(file.read_text()) == {"tokens": {"a.b@c": entry | {"fleets": [odd]}}}
    file.chmod(0o640)
    made = json.loads(token("create", "ops", "--scope", "read", "--all-fleets", "--json").stdout)
    assert Keyring(file).holder(made["secret"]) == ("ops", {"read"}, None)
    assert file.stat().st_mode & 0o777 == 0o640
    for arguments, cause in [
        (["create", "ops", "--scope", "read", "--all-fleets"], "has a token named `ops`"),
        (["create", "x", "--scope", "read"], "either --fleet"),
        (["create", "Controller", "--scope", "decide", "--all-fleets"], "decides under that name"),
        (["create", "a/b", "--scope", "read", "--all-fleets"], "letters, digits"),
        (["revoke", secret], "no token of that name"),
    ]:
        told = token(*arguments, status=1).stderr
        assert cause in told and secret not in told
    token("revoke", "a.b@c")
    listed = json_lines(token("list", "--json").stdout)
    assert listed == [{"name": "ops", "scopes": ["read"], "fleets": ["*"]}]


def test_editors_at_once_lose_no_edit(file):
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda number: issue(file, f"t{number}", "read"), range(8)))
    assert len(token_file.read(file)) == 8


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (GOOD.replace(HASH, "fw_" + "s" * 43), "64 hex digits"),
        (GOOD.replace(HASH, hashlib.sha256().hexdigest()), "SHA-256 of a secret"),
        (GOOD.replace("read", "fw_" + "s" * 43), "scopes"),
        (GOOD.replace('["*"]', "[]"), "fleets"),
        (GOOD.replace('fleets = ["*"]', ""), "fleets"),
        (GOOD.replace('"*"', '"*", "a"'), "wildcard"),
        (GOOD.replace("tokens.", "token."), "unknown field `token`"),
        (GOOD + GOOD.replace(".a]", ".b]"), "have one secret"),
        (GOOD[:30], "no file of tokens"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(file, text, cause):
    file.write_text(text)
    with pytest.raises(ForewarnError, match=cause) as refusal:
        Keyring(file)
    assert "sssss" not in str(refusal.value)


def test_edits_are_followed_and_none_opens_the_gateway(file, monkeypatch, caplog):
    monkeypatch.setattr(keyring, "LOOK_SECONDS", 0.005)
    first = issue(file, "first", "read")
    keys = Keyring(file)

    async def valid_after(edit, *secrets):
        caplog.clear()
        secrets += (made,) if isinstance(made := edit(), str) else ()
        async with asyncio.timeout(30):
            while not caplog.records:
                await asyncio.sleep(0.005)
        names = []
        for secret in ("", "wrong", *secrets):
            try:
                names.append(keys.holder(secret).name)
            except Denied as cause:
                assert cause.status == 401
        return names

    async def edits():
        following = asyncio.create_task(keys.follow())
        assert await valid_after(lambda: issue(file, "next", "read"), first) == ["first", "next"]
        assert await valid_after(lambda: revoke(file, "first"), first) == []
        assert await valid_after(lambda: file.write_text(GOOD), "s") == ["a"]
        for broken in (b"[tokens", b"\xff"):
            assert await valid_after(lambda b=broken: file.write_bytes(b), "s") == ["a"]
            assert "the old tokens stand" in caplog.text
        assert await valid_after(lambda: file.write_text(""), "s") == []
        assert await valid_after(lambda: file.write_text(GOOD), "s") == ["a"]
        assert await valid_after(file.unlink, "s") == []
        following.cancel()

    asyncio.run(edits())


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"host": "0.0.0.0"}, "only loopback"),
        ({"host": "::"}, "only loopback"),
        ({"host": "localhost.example"}, "only loopback"),
        ({"host": "0.0.0.0", "tokens": "missing.toml"}, "cannot read missing.toml"),
        ({"tls_cert": __file__}, "both `tls_cert` and `tls_key`"),
        ({"tls_cert": __file__, "tls_key": __file__}, "a certificate and its key"),
    ],
)
def test_a_process_refuses_before_it_listens(monkeypatch, settings, cause):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it would listen"))
    with pytest.raises(ForewarnError, match=cause):
        Front(Settings(**settings))


@pytest.mark.parametrize(("said", "stored"), [(None, "ci"), ("the-boss", "ci/the-boss")])
def test_an_outcomes_source_begins_with_who_signed_in(said, stored):
    outcome = event("outcome", success=True, source=said)
    assert not vet_events(Grant("ci", frozenset(["decide"]), None), [outcome])
    assert outcome.source == stored
