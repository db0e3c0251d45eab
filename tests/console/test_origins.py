"""Which browsers' requests the gateway takes."""

import pytest

from forewarn.schemas.errors import ForewarnError
from forewarn.settings import load_settings
from tests.support.site import description, serving

PROXY = "https://forewarn.example"
BROWSER = {"User-Agent": "Mozilla/5.0", "Accept-Language": "en"}


@pytest.fixture(scope="module")
def client():
    origins = load_settings(None, {"origins": f"http://other.example:81, {PROXY}/"}).origin_list
    with serving(None, None, origins) as site:
        yield site.client


@pytest.mark.parametrize(
    ("headers", "taken"),
    [
        ({}, True),
        ({"Accept-Language": "*", "Sec-Fetch-Mode": "cors"}, True),
        ({"Host": "gateway:8470"}, False),
        ({"Host": "forewarn.example"}, True),
        ({"Host": "10.1.2.3:8470"}, True),
        ({"Sec-Fetch-Site": "same-origin"}, True),
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, True),
        ({"Host": "[::1]:1", "Origin": "http://[::1]:1"}, True),
        ({"Host": "forewarn.example", "Origin": PROXY, "Sec-Fetch-Site": "same-origin"}, True),
        ({"Origin": "http://other.example:81"}, True),
        ({"Origin": "https://unlisted.example", "Sec-Fetch-Site": "same-origin"}, True),
        ({"Sec-Fetch-Site": "cross-site"}, False),
        ({"Origin": "http://127.0.0.1:1", "Sec-Fetch-Site": "same-site"}, False),
        ({"Origin": "http://127.0.0.1:1"}, False),
        ({"Origin": "null"}, False),
        ({"Origin": "http://["}, False),
        ({"Origin": f"{PROXY}.elsewhere.example"}, False),
        ({"Host": "rebound.example:1", "Origin": "http://rebound.example:1"}, False),
        ({"Host": "rebound.example", "Sec-Fetch-Site": "same-origin"}, False),
    ],
)
def test_who_may_post(client, headers, taken):
    reply = client.post("/v1/query", content=b"not JSON", headers=headers)
    assert reply.status_code == (400 if taken else 403)


def test_every_post_route_is_guarded(client):
    for path in [path for path, methods in description()["paths"].items() if "post" in methods]:
        reply = client.post(path, headers={"Sec-Fetch-Site": "cross-site"})
        assert reply.status_code == 403 and "`origins`" in reply.json()["error"]


def test_a_link_from_elsewhere_opens_but_a_rebound_name_reads_nothing(client):
    linked = client.get("/alarms", headers=BROWSER | {"Sec-Fetch-Site": "cross-site"})
    assert "has no history" in linked.text
    assert "default-src 'none'" in linked.headers["Content-Security-Policy"]
    for path in ("/alarms", "/v1/runs", "/v1/runs/r", "/metrics"):
        assert client.get(path, headers={"Host": "rebound.example"}).status_code == 403


@pytest.mark.parametrize("origins", ["forewarn.example", "https://*.example", f"{PROXY}/path"])
def test_the_setting_takes_only_origins(origins):
    with pytest.raises(ForewarnError, match="origins"):
        load_settings(None, {"origins": origins})
