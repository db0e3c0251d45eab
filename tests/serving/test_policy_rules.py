import pytest

from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.runs import Run
from forewarn.serving.audit import audit_runs
from forewarn.serving.policy.policy import Policies, Policy
from forewarn.serving.policy.rules import Rule
from forewarn.settings import load_settings
from tests.support.auditors import obedient_bundle
from tests.support.runs import event

BIG = 'tool == "refund" && arguments.amount > 500'
RM = 'arguments.command.contains("rm")'
EARLIER = [
    {"role": "user", "message": "yes", "tokens_in": 100},
    {"tool": "get", "arguments": '{"id": 7}', "result": '{"id": 7}', "cost": 0.5, "seconds": 2},
    {"tool": "list", "result": {"key": "SECRET"}, "tokens_out": 20},
]


def outcome(when, on_error=None, **fields):
    """What the rule does about a step that follows `EARLIER`, and its alarm's reason or fault."""
    start = event("start", task="Refund", instructions="Be kind", model="m1", tags={"team": "shop"})
    steps = [event("step", step=n, **one) for n, one in enumerate([*EARLIER, fields])]
    policy = Policy(rules=(Rule("r", when, match_on_error=on_error),))
    (audit,) = audit_runs(obedient_bundle(), [Run(start, steps)], policies=Policies(others=policy))
    reasons = [alarm.reason for alarm in audit.alarms if (alarm.source, alarm.step) == ("r", 3)]
    if fault := audit.verdicts[3].cause:
        return ("held", reasons[0]) if reasons else ("passed", fault)
    return bool(reasons), ""


@pytest.mark.parametrize(
    ("when", "fields", "expected"),
    [
        (BIG, {"tool": "refund", "arguments": {"amount": 501}}, True),
        (BIG, {"tool": "refund", "arguments": {"amount": 500.5}}, True),
        (BIG, {"tool": "refund", "arguments": {"amount": 10**30}}, True),
        (BIG, {"tool": "refund", "arguments": ' {"amount": 900}'}, True),
        (BIG, {"tool": "refund", "arguments": {"amount": 500}}, False),
        (BIG, {"message": "no call at all"}, False),
        ('arguments.c.contains("rm")', {"arguments": {"c": "ls\0; rm"}}, True),
        ('message.lowerAscii().matches("pass ?word")', {"message": "\0 my PASSWORD"}, True),
        ('tags.team == "shop" && step >= 3 && role == "agent"', {}, True),
        ('error != ""', {"error": {"code": 7}}, True),
        ("has(arguments.force)", {}, False),
        ("result.rows > 9", {"phase": "pending"}, False),
        ("result.rows > 9", {"result": {"rows": 10}}, True),
        (RM, {"tool": "search", "arguments": {"query": "rm"}}, False),
        (RM, {"tool": "search", "arguments": "rm"}, False),
        (RM, {"tool": "search", "arguments": {"command": None}}, False),
        (RM, {"message": "rm"}, False),
        (f'tool != "" && {RM}', {"tool": "search"}, False),
        ('tool == "sql" && result.rows > 9', {"tool": "sql", "error": "down"}, False),
        ("result.rows > 9", {"result": "no rows"}, False),
        ("result.rows > 9", {"result": '{"rows": 10}'}, True),
        ("result[1] == 2 && 1 in result && result.all(n, n > 0)", {"result": "[1, 2]"}, True),
        ("result == [] && has(arguments.a)", {"result": "[]", "arguments": {"a": 1}}, True),
        ('result.contains("rows") && result.rows == 10', {"result": '{"rows": 10}'}, True),
        ('result == "[1]" && size(result) == 3 && result.size() == 3', {"result": "[1]"}, True),
        ('result.matches("^.{3}$") && result.json().size() == 1', {"result": "[1]"}, True),
        ('result.contains("rows") && arguments.contains("{}")', {"result": {"rows": 1}}, True),
        ("arguments.result.n == 1", {"arguments": {"result": {"n": 1}}}, True),
        ('message == "result.id" // result.id', {"message": "result.id"}, True),
        ('task == "Refund" && instructions == "Be kind" && model == "m1"', {}, True),
        ('past.map(s, s.tool) == ["", "get", "list"] && past[0].message == "yes"', {}, True),
        ('past.exists(s, s.tool == "get" && s.result.id == s.arguments.id) && step > 2', {}, True),
        ('past.exists(s, s.result.contains("SECRET"))', {}, True),
        ("past.map(s, s.tokens_in + s.tokens_out).sum() == 120", {}, True),
        ("run.calls == 3 && run.tokens == 125", {"tool": "t", "tokens_in": 5}, True),
        ("run.cost > 1 && run.seconds == 2 && cost > 0.7", {"cost": 0.75}, True),
        ("run.cost * 100.0 > 500.0 || cost * 1.2 > 5.0 || seconds / 60.0 > 0.0", {}, False),
        ("double(arguments.n) * 1.2 > 5000.0", {"arguments": {"n": 9}}, False),
        ("arguments.n == 7 && arguments.on == true", {"arguments": {"n": 7.0, "on": True}}, True),
        (
            'arguments.on == true || arguments.n in ["7"]',
            {"arguments": {"on": None, "n": "8"}},
            False,
        ),
        ("arguments.on == true", {"arguments": {"other": "true"}}, False),
        ("result > 9 || result[0] > 9", {"phase": "pending"}, False),
        (
            f"{BIG} && result.ok",
            {"phase": "pending", "tool": "refund", "arguments": {"amount": 900}},
            False,
        ),
        (BIG, {"tool": "other", "arguments": {"note": "a[9 characters cut]z"}}, False),
    ],
)
def test_matching(when, fields, expected):
    assert outcome(when, **fields)[0] is expected


@pytest.mark.parametrize(
    ("when", "arguments", "cause"),
    [
        (BIG, {"amount": "900"}, "No matching overloads"),
        (BIG + ' && thought != "a result or error"', {"amount": "900"}, "No matching overloads"),
        (BIG + ' || result.contains("x")', {"amount": "900"}, "No matching overloads"),
        ('result.contains("x") || ' + BIG, {"amount": "900"}, "No matching overloads"),
        ("arguments.force == true", {"force": "true"}, "No matching overloads"),
        ("arguments.to.account in [666, 667]", {"to": {"account": "666"}}, "No matching overloads"),
        ('arguments.account == "666"', {"account": 666}, "No matching overloads"),
        (BIG, {}, '"amount"'),
        (BIG, {"amount": None}, "null"),
        (BIG, "900 euros", "SELECT"),
        ('arguments.amount > 500 && tool in ["pay", "refund"]', {}, '"amount"'),
        ("arguments.amount > 500", {"amount": "900"}, "No matching overloads"),
        (RM, {"command": ["rm", "-r"]}, "No matching overloads"),
        (RM, {"command": "ls[2,000,000 characters cut]ls"}, "was cut"),
        ('tool == "refund" && past.exists(s, s.result.paid)', {}, "SELECT"),
        ("arguments.amount", {"amount": 1}, "not true or false"),
        ("arguments.all(a, arguments.all(b, a + b >= 0))", list(range(500)), "budget"),
    ],
)
def test_a_rule_that_cannot_tell_about_its_call_holds_it(when, arguments, cause):
    step = {"phase": "pending", "tool": "refund", "arguments": arguments}
    for on_error, expected in (None, "held"), (False, "passed"):
        did, words = outcome(when, on_error, **step)
        assert did == expected and cause in words


def test_match_on_error_holds_even_a_step_without_the_field():
    assert outcome(RM, True, tool="search")[0] == "held"


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ('{name = "typo", when = "tol == 1", action = "stop"}', "`typo` does not compile.*'tol'"),
        ('{name = "a", when = "run.token > 1", action = "stop"}', "does not compile.*run.token"),
        ('{name = "a", when = "past.exists(s, s.tol == 1)", action = "stop"}', "compile.*'tol'"),
        ('{name = "a", when = "past[0].reslt == 1", action = "stop"}', "compile.*'reslt'"),
        ('{name = "half", when = "tool ==", action = "stop"}', "`half` does not compile.*Syntax"),
        (
            '{name = "text", when = "tool", action = "stop"}',
            "`text` does not compile.*true or false",
        ),
        ('{name = "idle", when = "true"}', "`idle` has no action"),
        ('{name = "fast", when = "true", action = "stop"}', "cannot be named `fast`"),
        (", ".join(['{name = "a", when = "true", action = "stop"}'] * 2), "2 rules are named `a`"),
    ],
)
def test_a_bad_rule_is_refused_at_load_by_name(tmp_path, rules, cause):
    (tmp_path / "f.toml").write_text(f'[fleets.a]\nmode = "enforce"\nrules = [{rules}]')
    with pytest.raises(ForewarnError, match=cause):
        load_settings(tmp_path / "f.toml", {})


def test_a_misspelt_check_is_refused_at_load(tmp_path):
    (tmp_path / "f.toml").write_text("[fleets.a.checks]\nloops = false")
    with pytest.raises(ForewarnError, match="no check `loops`, only loop, "):
        load_settings(tmp_path / "f.toml", {})


def test_a_fleet_that_the_settings_leave_out_is_named_once(caplog):
    policies = Policies({"office": Policy("enforce")})
    modes = [policies.of(fleet).mode for fleet in ("office", "ofice", "ofice")]
    assert modes == ["enforce", "shadow", "shadow"]
    assert Policies().of("any").mode == "shadow"
    assert caplog.messages == [
        "the fleet 'ofice' is in shadow mode with no rules, since the settings name only 'office'"
    ]
    for number in range(100):
        policies.of(f"f{number}")
    assert len(caplog.messages) == 20
