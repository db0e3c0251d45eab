import json
import re
import tomllib
from pathlib import Path

import msgspec
import pytest
from standardwebhooks.webhooks import Webhook

from forewarn.streams.webhooks.endpoint import Endpoint
from forewarn.streams.webhooks.formats import request
from tests.support.webhooks import SECRET, TOKEN, intervention

URL = f"http://127.0.0.1/{TOKEN}"
SIGNED, SLACK = Endpoint(url=URL, secret=SECRET), Endpoint(url=URL, format="slack")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"url": f"127.0.0.1/{TOKEN}"}, "`url` must look like"),
        ({"url": f"http://127.0.0.1:{TOKEN}/"}, "`url` must look like"),
        ({"url": URL + "\n"}, "`url` must look like"),
        ({"secret": None}, "needs `secret` or `secret_env`"),
        ({"secret": TOKEN + "abc"}, "24 bytes or more"),
        ({"secret": f"{TOKEN} é" * 9}, "in base64"),
        ({"secret_env": "NAME"}, "not both"),
        ({"secret": None, "secret_env": SECRET}, "name of an environment variable"),
        ({"actions": []}, "would post nothing"),
        ({"states": ["done"]}, "states"),
        ({"fleet": "f"}, "unknown field"),
    ],
)
def test_a_bad_table_is_refused_without_showing_its_secrets(fields, cause):
    with pytest.raises(ValueError, match=cause) as error:
        msgspec.convert({"url": URL, "secret": SECRET} | fields, Endpoint)
    assert not re.search(f"{TOKEN}|{SECRET}", f"{error.value} {SIGNED!r}")


def test_the_manuals_examples(monkeypatch):
    page = (Path(__file__).parents[3] / "docs/reference/webhooks.md").read_text()
    settings, code = (
        re.search(rf"```{kind}\n(.*?)```", page, re.S)[1] for kind in ("toml", "python")
    )
    endpoints = msgspec.convert(tomllib.loads(settings)["webhooks"], dict[str, Endpoint])
    monkeypatch.setenv("OPS_WEBHOOK_SECRET", SECRET)
    names = dict(zip(("body", "headers"), request(endpoints["ops"], intervention()), strict=True))
    exec(code, names)
    assert names["intervention"]["action"] == "pause"


def test_filters():
    assert SIGNED.wants(intervention(action="notify", state="failed"))
    assert not SIGNED.wants(intervention(action="none"))
    narrow = Endpoint(url=URL, secret=SECRET, fleets=("f",), actions=("none",), states=("failed",))
    match = {"action": "none", "state": "failed"}
    assert narrow.wants(intervention(**match))
    for change in ({"fleet": "g"}, {"action": "stop"}, {"state": "expired"}):
        assert not narrow.wants(intervention(**match | change))


def test_any_id_gives_a_key_of_its_own_that_a_header_can_hold(monkeypatch):
    monkeypatch.setenv("HOOK_SECRET", SECRET + "\n")
    endpoint = Endpoint(url=URL, secret_env="HOOK_SECRET")
    ids = ["a.b", "a:b", "a%3Ab", "é\r\nX: y", "x" * 8000, "x" * 8001]
    keys = set()
    for name in ids:
        body, headers = request(endpoint, intervention(id=name))
        assert Webhook(SECRET).verify(body, headers)["data"]["id"] == name
        assert re.fullmatch(r"[\w%:~-]{1,255}", headers["webhook-id"], re.ASCII)
        keys.add(headers["webhook-id"])
    assert len(keys) == len(ids)
    assert request(endpoint, intervention())[1]["idempotency-key"] == "a.pause.requested"


def slack_lines(record):
    message = json.loads(request(SLACK, record)[0])
    assert message["text"] == f"Forewarn: {record.action} {record.state}"
    assert {block["text"]["type"] for block in message["blocks"]} == {"plain_text"}
    lines = [block["text"]["text"] for block in message["blocks"]]
    assert all(0 < len(line) <= 3000 and "<" not in line for line in lines)
    return lines


def test_slack_gets_users_text_as_text_and_the_way_to_answer_a_pause():
    loud = "<!channel> <@U1> <http:x|y>"
    lines = slack_lines(intervention("abc", run_id=loud, fleet=loud, by=loud, reason=loud))
    assert "".join(lines).count("&lt;!channel&gt;") == 4
    assert lines[-2:] == ["forewarn decide abc resume", "forewarn decide abc stop"]
    assert "decide" not in "".join(slack_lines(intervention(state="expired")))
    assert slack_lines(intervention("a; b"))[-1] == "forewarn decide 'a; b' stop"
    long = intervention("x" * 4000, run_id="&" * 256, fleet="&" * 256, reason="&" * 60_000)
    assert slack_lines(long)[-1] == "forewarn decide ALARM_ID stop"
