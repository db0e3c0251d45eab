import pytest

from forewarn.schemas.errors import ForewarnError
from forewarn.serving.policy.rules import Rule, RuleError, facts_of
from forewarn.settings import load_settings
from tests.support.runs import event

BIG = 'tool == "refund" && arguments.amount > 500'


def matches(when, **fields):
    return Rule("r", when).matches(facts_of(event("step", step=3, **fields), {"team": "shop"}))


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
    ],
)
def test_matching(when, fields, expected):
    assert matches(when, **fields) is expected


@pytest.mark.parametrize(
    ("when", "arguments", "cause"),
    [
        (BIG, {"amount": "900"}, "No matching overloads"),
        (BIG + ' && thought != "a result or error"', {"amount": "900"}, "No matching overloads"),
        (BIG, {}, '"amount"'),
        ("arguments.amount", {"amount": 1}, "not true or false"),
        ("arguments.all(a, arguments.all(b, a + b >= 0))", list(range(500)), "budget"),
    ],
)
def test_a_rule_that_cannot_tell(when, arguments, cause):
    with pytest.raises(RuleError, match=cause):
        matches(when, phase="pending", tool="refund", arguments=arguments)


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ('{name = "typo", when = "tol == 1", action = "stop"}', "`typo` does not compile.*'tol'"),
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
