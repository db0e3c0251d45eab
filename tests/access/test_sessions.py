"""Two gateways that share a file of tokens and a history."""

import time

import pytest

from forewarn.access.token_file import digest
from forewarn.gateway import sessions
from forewarn.history.store import History, HistoryUnavailable
from forewarn.serving.store import BundleStore
from tests.support.processes import eventually
from tests.support.site import bearing, issue, revoke, serving


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sessions")
    store, tokens = BundleStore(folder / "bundles"), folder / "tokens.toml"
    secrets = {name: issue(tokens, name, "read") for name in ("ada", "leaving")}
    with (
        History.in_folder(folder) as history,
        serving(history, store, tokens=tokens) as one,
        serving(history, store, tokens=tokens) as other,
    ):
        one.secrets, one.tokens = secrets, tokens
        yield one, other


def sign_in(site, name="ada"):
    cookie = site.client.post("/sign-in", data={"token": site.secrets[name]}).cookies
    site.client.cookies.clear()
    return cookie[sessions.COOKIE]


def holding(cookie):
    return {"Cookie": f"{sessions.COOKIE}={cookie}"}


def statuses(sites, cookie):
    return {site.client.get("/v1/runs", headers=holding(cookie)).status_code for site in sites}


def test_the_cookie_is_not_the_token_and_neither_stands_for_the_other(sites):
    cookie, secret = sign_in(sites[0]), sites[0].secrets["ada"]
    assert statuses(sites, cookie) == {200}
    assert secret[3:15] not in cookie and digest(secret)[:12] not in cookie
    assert sites[0].client.get("/v1/runs", headers=bearing(cookie)).status_code == 401
    for wrong in (secret, digest(secret), cookie[:-9], f"{cookie[:13]}%", "."):
        assert statuses(sites, wrong) == {401}


def test_signing_out_ends_that_session_everywhere_and_no_other(sites):
    first, second = sign_in(sites[0]), sign_in(sites[0])
    assert sites[1].client.post("/sign-out", headers=holding(first)).status_code == 303
    assert statuses(sites, first) == statuses(sites, f"{first}==") == {401}
    assert statuses(sites, second) == {200}


def test_a_session_expires_whatever_the_browser_keeps(sites, monkeypatch):
    monkeypatch.setattr(sessions, "SESSION_SECONDS", 0.01)
    cookie = sign_in(sites[0])
    time.sleep(0.02)
    assert statuses(sites, cookie) == {401}


def test_it_ends_with_its_token(sites):
    cookie = sign_in(sites[0], "leaving")
    assert statuses(sites, cookie) == {200}
    revoke(sites[0].tokens, "leaving")
    eventually(lambda: statuses(sites, cookie) == {401}, 10)


def test_while_history_is_away_the_last_list_of_sign_outs_stands(sites, monkeypatch):
    ended, going = sign_in(sites[0]), sign_in(sites[0])
    sites[0].client.post("/sign-out", headers=holding(ended))
    assert statuses(sites, going) == {200}

    def away(_):
        raise HistoryUnavailable

    monkeypatch.setattr(sessions, "signed_out", away)
    assert (statuses(sites, ended), statuses(sites, going)) == ({401}, {200})
