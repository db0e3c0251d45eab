"""Rules and checks judge a call as it was sent. Their reasons and an auditor get it masked."""

import asyncio
import json

import msgspec
import pytest

from forewarn.schemas.cuts import cut_to
from forewarn.schemas.masking import SECRETS
from forewarn.schemas.runs import Run, read_runs
from forewarn.serving.audit import audit_runs
from forewarn.serving.bundle import Bundle, load_bundle
from forewarn.serving.policy.policy import Policies, Policy
from forewarn.serving.policy.rules import Rule
from tests.support.auditors import Obedient, manifest
from tests.support.commands import command
from tests.support.keys import PLANTED, TEXTS, found_in
from tests.support.memory import in_memory
from tests.support.runs import event

SCHEMA = {"type": "object", "properties": {"note": {"type": "integer"}}}
RULES = (
    Rule("key", 'arguments.note.contains("Zq") || arguments.note.contains("ZQ")'),
    Rule("broken", 'tool == "t" && {"a": true}[arguments.note]'),
)


def alarms_of(*steps, rules=(), **start):
    numbered = [event("step", step=n, **step) for n, step in enumerate(steps)]
    run, policies = (
        Run(event("start", task="x", **start), numbered),
        {"default": Policy(rules=rules)},
    )
    (found,) = audit_runs(load_bundle(), [run], policies=Policies(policies))
    assert not found_in(repr([found.alarms, found.verdicts]))
    return {alarm.source for alarm in found.alarms}


@pytest.mark.parametrize("text", PLANTED)
def test_no_reason_quotes_a_secret_wherever_its_quote_is_cut(text):
    for before in range(0, 240, 7):
        said = f"{'a ' * (before // 2)}{text} "
        call = {"tool": "t", "agent": said[-200:] if len(text) < 200 else None}
        call |= {"arguments": {"note": said}, "error": said}
        tools, tags = [{"name": "t", "parameters": SCHEMA}], {"job": said}
        sources = alarms_of(call, call, call, call, rules=RULES, tools=tools, tags=tags)
        assert sources >= {"key", "broken", "check:bad-arguments", "check:repeated-failure"}
        shell = {"tool": "bash", "arguments": {"command": f"rm -rf / {json.dumps(said)}"}}
        assert "rule:dangerous-command" in alarms_of(shell)
        assert "check:call-as-text" in alarms_of({"message": f"<tool_call>{said}"})
        alarms_of({"message": f"{said}{'b ' * (200 - before // 2)}and I will try it"})


def test_nor_a_part_that_only_its_place_shows_to_be_secret():
    arguments = {"secret": {"user_id": "Zq1xZq1x9"}, "password": "Zq2x Zq4x"}
    schema = {"properties": {"password": {"type": "integer"}}}
    sources = alarms_of(
        {"tool": "t", "arguments": arguments}, tools=[{"name": "t", "parameters": schema}]
    )
    assert sources == {"check:invented-id", "check:bad-arguments"}


@pytest.mark.parametrize("password", ["Tr0-ub4-d0r-&3!", 'p@$$"w0rd!#x', "hunter2secretpw"])
def test_nor_a_password_of_short_words_or_one_that_the_error_repeats(password):
    call = {"tool": "t", "arguments": {"password": password}, "error": f"no login {password}"}
    schema = {"properties": {"password": {"minLength": 40}}}
    run = Run(
        event("start", tools=[{"name": "t", "parameters": schema}]),
        [event("step", step=n, **call) for n in range(4)],
    )
    (found,) = audit_runs(load_bundle(), [run], policies=Policies())
    assert {a.source for a in found.alarms} >= {"check:bad-arguments", "check:repeated-failure"}
    written = repr([found.alarms, run.masked().steps])
    assert password[:4] not in written and password[-5:] not in written


K = "Zq8vB3nM7xK2pL9wR4tY6uH1Zq8vB3nM"


@pytest.mark.parametrize(
    "value",
    [
        f"password: `{K}`",
        f"Password:\t{K}",
        f"**Password:** {K}",
        f"<db:password>{K}</db:password>",
        f'password := "{K}"',
        f"password => '{K}'",
        f"API key: {K}",
        f"aws configure set aws_secret_access_key {K}",
        f'said "password": {K}',
        f"got {{'password': b'{K}'}}",
        f"ANTHROPIC_API_KEY: str = '{K}'",
        f"SECRET_KEY_BASE={K}",
        f"Uid=a;Pwd={K};",
        f"key%3Dsk-{K}",
        {"Name": "DB_PASSWORD", "Value": K},
        {"command": ["mysql", "-uroot", f"-p{K}"]},
        {"program": "mysql", "args": [f"-p{K}"]},
        ["deploy", "--password", K],
        ["curl", "-u", f"a:{K}"],
        [["x-api-key", K]],
    ],
)
def test_a_secret_is_found_however_code_and_commands_write_it(value):
    masked = SECRETS.of(event("step", step=0, arguments=value))
    assert K[:8] not in repr(masked) and SECRETS.of(masked) is masked


def test_select_judges_a_call_as_it_was_sent(tmp_path):
    rule = "arguments.api_key.startsWith('sk_live_')"
    (tmp_path / "c.toml").write_text(f'[[fleets.default.rules]]\nname = "live"\nwhen = "{rule}"')
    call = {"tool": "pay", "arguments": {"api_key": f"sk_live_{K}"}}
    (tmp_path / "r.jsonl").write_text(json.dumps({"run_id": "r", "steps": [call]}))
    said = command("select", tmp_path / "r.jsonl", "--config", tmp_path / "c.toml").stdout
    assert "has an alarm" in said


@pytest.mark.parametrize("password", ["short-{}", "a-key-that-is-long-enough-{}"])
def test_calls_with_different_secrets_are_different_calls(password):
    def tries(*numbers):
        given = ({"password": password.format(n)} for n in numbers)
        return alarms_of(*({"tool": "log_in", "arguments": one, "result": "no"} for one in given))

    assert tries(1, 1, 1, 1, 1) == {"check:loop"} and not tries(1, 2, 3, 4, 5)


def test_history_tells_two_keys_apart_and_gives_no_hint_of_a_password():
    assert len({SECRETS.text(f"sk-{n:020}") for n in range(20)}) == 20
    assert len({SECRETS.text(f"password=hunter-{n:02}") for n in range(20)}) == 1


@pytest.mark.parametrize(("text", "secret"), TEXTS.items())
def test_a_cut_at_an_events_limit_leaves_no_part_of_one(text, secret):
    whole = f"{'a ' * 300}{text.format(secret)}{' b' * 300}"
    for size in range(1_100, len(whole), 3):
        assert not found_in(SECRETS.text(cut_to(whole + " c" * 40, size)))


class Listening(Obedient):
    def begin(self, task, instructions):
        self.read = [task]
        return []

    def skip(self, state, step):
        self.read.append(step)


def test_an_auditor_reads_live_what_training_reads_from_a_file_and_an_export(tmp_path):
    steps = [{"tool": "t", "arguments": {"a": text}, "result": text} for text in PLANTED]
    (file := tmp_path / "runs.jsonl").write_text(
        json.dumps({"run_id": "r", "task": PLANTED[0], "steps": steps})
    )
    (again := tmp_path / "again.jsonl").write_text(command("convert", file).stdout)
    assert not found_in(again.read_text())
    list(
        audit_runs(Bundle("b", manifest(), auditor := Listening()), read_runs([file], as_sent=True))
    )
    for (run,) in (read_runs([file]), read_runs([again])):
        assert auditor.read == [run.start.task, *run.steps]


def test_a_checkpoint_shows_no_secret_and_restores_the_past_as_it_was_sent():
    rule = Rule("again", "past.exists(s, s.arguments.password == arguments.password)", "notify")

    def call(number, password):
        return event("step", step=number, tool="t", arguments={"password": password})

    async def scenario():
        async with in_memory({"default": Policy(rules=(rule,))}) as worker:
            await worker.send(
                event("start", tags={"a": PLANTED[0]}), call(0, "Zq1x"), call(9, "Zq2x")
            )
            await worker.checkpoint()
            worker.kafka.topics["t.steps"][0] = None
            await worker.restart()
            await worker.send(call(1, "Zq4x"), call(2, "Zq1x"))
            assert worker.output("alarms", "source", "step") == [("again", 2)]
            written = {
                name: held for name, held in worker.kafka.topics.items() if name != "t.steps"
            }
            assert written["t.checkpoints"] and not found_in(repr(written))

    asyncio.run(scenario())


def test_a_dead_letter_that_lost_a_secret_says_so():
    async def scenario():
        async with in_memory() as worker:
            bad = {"type": "step", "run_id": "r", "role": f"{'a ' * 60}{PLANTED[0]} {'b ' * 99}"}
            await worker.send(bad)
            await worker.send(bad | {"role": "none"})
            letters = [msgspec.json.decode(r.value) for r in worker.kafka.topics["t.dead-letters"]]
            assert [letter["masked"] for letter in letters] == [True, False]
            assert not found_in(repr(letters))

    asyncio.run(scenario())
