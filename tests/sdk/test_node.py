"""What only the TypeScript SDK has: its package, JavaScript's values, and the end of a process."""

import json
import re
import sys

import pytest

from tests.sdk import typescript
from tests.sdk.gateway import order

pytestmark = pytest.mark.agents

MOST = sys.float_info.max
VALUES = {
    "Buffer.from([111, 107, 255])": "ok\ufffd",
    "[900n, 10n ** 400n, NaN, -Infinity]": [900, MOST, None, -MOST],
    r'({ "\ud800": "a\udc00" })': {"\ufffd": "a\ufffd"},
    "((o) => Object.assign(o, { self: o }))({})": {"self": "[cycle]"},
    "new Map([[1, new Set([new Date(0)])]])": {"1": ["1970-01-01T00:00:00.000Z"]},
    "[new RangeError('far'), Symbol('s'), undefined]": ["RangeError: far", "Symbol(s)", None],
    "({ a: { get b() { throw 1 } }, c: undefined })": {"a": "[cut]"},
    "Object.assign(Object.create(null), { a: new Float32Array([0.5]) })": {"a": [0.5]},
}


def ran(project, source, url):
    done = project.program(source, url)
    assert done.returncode == 0, done.stderr
    return done


def test_the_package_brings_no_other_and_has_the_python_sdks_times(project):
    assert project.alone == ["forewarn-sdk"]
    source = (
        'console.log(JSON.stringify((await import("./node_modules/forewarn-sdk/dist/gate.js")).MS))'
    )
    assert json.loads(ran(project, source, "").stdout) == typescript.times()


def test_any_value_is_reported(project, gateway):
    source = f"""await new Forewarn({{ url }}).run("", async (run) => {{
        for (const value of [{", ".join(VALUES)}])
            await run.gate({{ tool: "t", arguments: value, message: value }}, () => value);
    }})"""
    ran(project, source, gateway.url)
    assert gateway.steps("arguments", "result") == [(sent, sent) for sent in VALUES.values()]


def test_what_is_too_big_is_cut_and_small_fields_stay(project, gateway):
    source = """
        const deep = (levels) => Array(levels).fill().reduce((inner) => [inner], "core");
        const start = { task: "\\0".repeat(3e5), tags: { job: 7, essay: "x".repeat(9e3) } };
        await new Forewarn({ url, exitTimeoutMs: 20_000 }).run(start, (run) => {
            for (const bulk of ["é".repeat(2e6), Array(6e5).fill(0), deep(101), deep(5e4)])
                run.step({ tool: "t".repeat(300), arguments: { bulk, amount: 900 }, result: bulk });
        })"""
    ran(project, source, gateway.url)
    assert [arguments["amount"] for (arguments,) in gateway.steps("arguments")] == [900] * 4
    assert all("cut]" in str(result) for (result,) in gateway.steps("result"))
    assert gateway.events("start")[0]["tags"] == {"job": "7"}


def test_a_step_has_the_arguments_that_were_checked(project, gateway):
    source = """await new Forewarn({ url }).run("", (run) => {
        const given = { amount: 5 };
        return run.gate({ tool: "refund", arguments: given }, () => { given.amount = 900 });
    })"""
    ran(project, source, gateway.url)
    assert gateway.steps("arguments") == [({"amount": 5},)]


def test_exit_sends_what_is_left(project, gateway):
    ran(project, "new Forewarn({ url, exitTimeoutMs: 20_000 }).start().end()", gateway.url)
    assert gateway.ends() == [(0, "finished", 0)]


def test_a_run_that_crashes_its_process_is_sent(project, gateway):
    source = 'await new Forewarn({ url, exitTimeoutMs: 20_000 }).run("", () => { null.x })'
    assert project.program(source, gateway.url).returncode == 1
    assert gateway.ends() == [(0, "crashed", 0)]


@pytest.mark.parametrize("ending", ["", "process.exit()"])
@pytest.mark.parametrize("fault", ["hang", "trickle"])
def test_exit_waits_for_no_gateway_and_says_what_is_lost(fault, ending, project, gateway):
    gateway.ingest = lambda events: getattr(gateway, fault)
    source = f"new Forewarn({{ url, exitTimeoutMs: 200 }}).start().end(); {ending}"
    assert "dropped 2 events" in ran(project, source, gateway.url).stderr


def test_a_paused_call_keeps_its_process_alive(project, gateway):
    gateway.answer(order("pause"), (503, b""), order("pause"), {"action": "continue"})
    source = 'new Forewarn({ url }).start().gate({ tool: "t" }, () => console.log("ran"))'
    assert ran(project, source, gateway.url).stdout == "ran\n"


def test_the_first_example_of_the_docs(project, gateway):
    page = (typescript.SOURCE.parents[1] / "docs/reference/sdk.md").read_text()
    example = re.search(r"```ts\n.*?\n(.*?)```", page, re.S)[1]
    given = "process.env.FOREWARN_URL = url; const refund = String, messages = [];"
    ran(project, given + example, gateway.url)
    assert gateway.steps("tool", "result") == [(None, None), ("refund", "40")]
