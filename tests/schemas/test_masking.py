import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.masking import SECRETS, Mask
from forewarn.schemas.payloads import read_events
from forewarn.schemas.sensitive import KINDS
from forewarn.schemas.spans import Span
from forewarn.settings import load_settings
from tests.support.runs import event

MASK = Mask(KINDS, [r"CUST-\d{6}", r"pin (\d{4})"])
KEY = "sk-" + "a1B2" * 6
PEM = "-----BEGIN RSA PRIVATE KEY-----%s-----END RSA PRIVATE KEY-----\nok"
FOUND = {
    f"use {KEY}.": "use [secret]#6c54.",
    "id AKIA" + "IOSFODNN7EXAMPLE": "id [secret]#1a5d",
    "curl -H 'Authorization: Basic dXNlcjpwYXNz' x": "curl -H 'Authorization: Basic [secret]' x",
    "postgres://app:s3cr@t-pw@db/x": "postgres://app:[secret]@db/x",
    "export DB_PASSWORD=hunter2hunter2; ls": "export DB_PASSWORD=[secret]; ls",
    "export AWS_SECRET_ACCESS_KEY=wJalr/K7MDENG+bPx": "export AWS_SECRET_ACCESS_KEY=[secret]#252e",
    "API_TOKEN='two words here'": "API_TOKEN='[secret]'",
    "password: abc": "password: ***",
    PEM % "\nMIIE\nvQ\n": PEM % "[secret]",
    "cut -----BEGIN PRIVATE KEY-----\nMIIE": "cut -----BEGIN PRIVATE KEY-----*****",
    "eyJhbGciOiJIUzI1.eyJzdWIiOiIxMjM0.c2ln": "[secret]#6af5",
    "to ada.l+x@mail.example.org, zoë@example.de.": "to [email], [email].",
    "?to=ada%40example.com": "?to=[email]",
    "4111111111111111 4111 1111 1111 1111,3782-822463-10005": "[card] [card],[card]",
    "order 2024 4111 1111 1111 1111 card_4111111111111111": "order 2024 [card] card_[card]",
    "password='it\"s-hunter22'": "password='[secret]'",
    "mysql --password hunter2222 --host db": "mysql --password [secret] --host db",
    "CI_TOKEN=abcdefgh1 curl x?a=1&token=abcdefgh1": "CI_TOKEN=[secret] curl x?a=1&token=[secret]",
    "-H 'Cookie: sid=abc; b=2' x": "-H 'Cookie: [secret]' x",
    '{"X-Api-Key": ["abcdefgh1"]}': '{"X-Api-Key":["[secret]"]}',
    '{"name": "DB_PASSWORD", "value": "abcdefgh1"}': '{"name":"DB_PASSWORD","value":"[secret]"}',
    "curl -s -u ada:hunter22 x": "curl -s -u ada:[secret] x",
    "mysql -u a -phunter22": "mysql -u a -p[secret]",
    f"\x1b[32m{KEY}\x1b[0m": "\x1b[32m[secret]#6c54\x1b[0m",
    f"https://a.example/?v=1&key={KEY}&b=2": "https://a.example/?v=1&key=[secret]#6c54&b=2",
    f'said {{"token": "{KEY[3:]}a1"}}': 'said {"token": "[secret]#1713"}',
    "PASSWORD: myapp_password": "PASSWORD: [secret]",
    "CUST-123456 has pin 1234": "[masked] has pin ****",
    json.dumps({"text": f"a\nada@example.com\n{KEY}"}): '{"text":"a\\n[email]\\n[secret]#6c54"}',
    '{"to": "ada\\u0040example.com"}': '{"to":"[email]"}',
    'said {\\"password\\": \\"open sesame\\"}': 'said {\\"password\\": \\"[secret]\\"}',
}
KEPT = [
    "4111111111111112 fails the check, and 0.4111111111111111 is a fraction",
    "task-0123456789abcdefghij, 1767225600000 and user@localhost",
    "MAX_TOKENS=100 login --password --stdin",
    "max_tokens=100, and if password == other",
    "api_key = os.getenv('A'); SECRET = process.env.JWT_SECRET; f(password=password)",
    "TOKEN=$DEPLOY_TOKEN API_KEY=${{ secrets.A }} password=${DB_PASS} secret: str",
    "https://a.example/?key=name&code=200",
    '{"spaced": [1,  2.50]}',
]


@pytest.mark.parametrize(("text", "masked"), [*FOUND.items(), *zip(KEPT, KEPT, strict=True)])
def test_what_is_found(text, masked):
    step = event("step", step=0, thought=text, result=[{"deep": text}])
    assert SECRETS.of(step) == Mask(["secrets"]).of(step)
    step = MASK.of(step)
    assert (step.thought, step.result) == (masked, [{"deep": masked}])
    assert MASK.text(masked) == masked


def test_names_and_numbers_are_masked_and_no_entry_is_lost():
    arguments = {"ada@example.com": 1, "bob@example.com": 2, "card": 4111111111111111}
    arguments |= {"apiKey": "abcdefgh1", "max_tokens": 5, "password": 12345678901}
    step = MASK.of(event("step", step=0, arguments=arguments))
    assert step.arguments == {"[email]": 1, "[email]2": 2, "card": "[card]"} | {
        "apiKey": "[secret]",
        "max_tokens": 5,
        "password": "[secret]",
    }


@pytest.mark.parametrize(
    ("name", "value", "is_secret"),
    [
        ("CI_JOB_TOKEN", "abcdefgh1", True),
        ("jira_token", "a1B2" * 6, True),
        ("X-Vault-Token", "s." + "a1B2" * 6, True),
        ("oauthToken", "a1B2" * 6 + "==", True),
        ("eos_token", "<|endoftext|>", False),
        ("from_token", "USDC", False),
        ("max_tokens", "a1B2" * 6, False),
    ],
)
def test_a_token_is_judged_alike_in_a_text_and_in_a_field(name, value, is_secret):
    forms = [f"{name}={value}", {name: value}, json.dumps({name: value})]
    forms += [{"name": name, "value": value}, {"Key": name, "Value": value}]
    for form in forms:
        step = event("step", step=0, arguments={"env": form})
        assert SECRETS.of(step) == Mask(["secrets"]).of(step)
        assert (value not in json.dumps(SECRETS.of(step).arguments)) == is_secret, form


def test_ids_stay_so_that_a_run_can_be_found_and_erased():
    names = dict.fromkeys(("run_id", "fleet", "subject", "group"), "ada@example.com")
    start = MASK.of(event("start", **names, task="ada@example.com", tags=["ada@example.com"]))
    assert start == event("start", **names, task="[email]", tags=["[email]"])


def test_a_tool_is_masked_and_its_schema_stays_a_schema():
    def start(word, secret):
        password = {"type": "string", "description": word, "anyOf": [{"const": secret}]}
        schema = {"properties": {"password": password}, "default": {"secret": {"a": secret}}}
        tool = {"name": "log_in", "description": word, "parameters": schema}
        return event("start", model=word, tools=[tool])

    masked = MASK.of(start(KEY, "hunter2hunter2"))
    assert masked == start("[secret]#6c54", "[secret]")


def test_a_spans_ids_stay():
    ids = {"trace_id": "ab" * 16, "id": "4111111111111111", "parent": "4111111111111111"}
    span = MASK.of(Span(**ids, start=0, end=1, prompt="4111111111111111"))
    assert span == Span(**ids, start=0, end=1, prompt="[card]")


@pytest.mark.parametrize("indent", [None, 2])
def test_a_dead_letter_keeps_its_ids_so_that_it_can_be_sent_again_and_erased(indent):
    names = {"run_id": "CUST-123456-r1", "subject": "ada@example.com"}
    sent = [names | {"role": KEY, "arguments": names}]
    left = {"role": "[secret]#6c54", "arguments": {"run_id": "[masked]-r1", "subject": "[email]"}}
    assert json.loads(MASK.raw(json.dumps(sent, indent=indent).encode())) == [names | left]
    assert MASK.raw(f'{{"a": "{KEY}", "a": 1}}\n{KEY}'.encode()) == b'{"a":1}\n[secret]#6c54'


@pytest.mark.parametrize("wrap", ['{"a": "x\\n%s" broken', '{"a": "\\u0073%.0s' + KEY[1:] + '"}'])
def test_bytes_that_are_no_events(wrap):
    assert KEY[3:].encode() not in MASK.raw(b"\xff\n" + (wrap % KEY).encode())


@given(st.lists(st.sampled_from([*FOUND, *KEPT, " ", "\n", '"', "\\", "é", "a"])).map("".join))
def test_a_masked_event_is_no_larger_and_still_an_event(text):
    step = event("step", step=0, tool=text[:256], message=text, arguments={"a": text})
    assert SECRETS.of(step) == Mask(["secrets"]).of(step)
    assert SECRETS.of(json.dumps([text])) == Mask(["secrets"]).of(json.dumps([text]))
    assert SECRETS.of(SECRETS.of(step)) == SECRETS.of(step)
    before = len(msgspec.json.encode(step))
    for mask in (MASK, Mask(patterns=["a*", "."])):
        step = mask.of(step)
        assert read_events(after := msgspec.json.encode(step)) == ([step], [])
        assert len(after) <= before


def test_a_pattern_may_be_tied_to_a_texts_ends():
    step = event("step", step=0, thought="a", arguments='["1234", "x 1234"]', result="z")
    step = Mask(patterns=[r"\A\d{4}\z"]).of(step)
    assert step.arguments == '["****","x 1234"]'


def test_a_pattern_that_would_hang_another_engine():
    assert Mask(patterns=["(a+)+$"]).text(text := "a" * 200_000 + "!") == text


def test_the_settings():
    variables = {"FOREWARN_MASK": "emails, cards", "FOREWARN_MASK_PATTERNS": "a{2,}\r\nb+"}
    mask = load_settings(None, {}, variables).masking
    assert mask.text(f"ada@example.com aa b {KEY}") == f"[email] ** * {KEY}"
    assert not load_settings(None, {}, {}).masking
    for name, value, cause in [("MASK", "mail", "'mail'"), ("MASK_PATTERNS", "(?<=a)", "RE2")]:
        with pytest.raises(ForewarnError, match=cause):
            load_settings(None, {}, {f"FOREWARN_{name}": value})
