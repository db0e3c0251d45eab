"""No two different events leave under one id, and no run's backlog costs another its steps."""

import asyncio

from forewarn_sdk._outbox import FEW_EVENTS
from tests.sdk.gateway import CONTINUE, order
from tests.sdk.test_gate import call
from tests.support.processes import eventually


def test_a_long_result_does_not_cut_the_call_that_was_checked(gateway, client):
    with client.run().gate("write", {"text": "a" * 600_000}) as gated:
        gated.result = "b" * 600_000
    client.flush()
    ((arguments, result),) = gateway.steps("arguments", "result")
    assert arguments == gateway.questions[0].step["arguments"] and "characters cut" in result


def test_a_call_made_again_with_a_value_that_only_python_finds_equal_is_a_new_step(client):
    run, steps = client.run(), []
    for arguments in ({"a": 1, "b": 2}, {"b": 2, "a": 1}, {"a": True, "b": 2}):
        with run.gate("refund", arguments, call_id="c") as gated:
            gated._suspend()
        steps.append(gated.step)
    assert steps == [0, 0, 1]


def test_parallel_work_that_is_rolled_back_starts_one_new_attempt(gateway, client):
    undo = order("rollback", blamed_step=0)
    gateway.gate = lambda question: CONTINUE if question.step["attempt"] else undo

    async def both():
        restoring = asyncio.Barrier(2)
        run = client.run(on_rollback=lambda _: restoring.wait())

        async def work(tool):
            async with run.gate(tool):
                pass

        jobs = run.aexecute(lambda: work("a")), run.aexecute(lambda: work("b"))
        await asyncio.gather(*jobs, return_exceptions=True)

    asyncio.run(both())
    client.flush()
    assert gateway.steps("attempt", "step") == [(0, 0), (0, 1), (1, 0)]
    assert len(gateway.events("start")) == 2


def test_a_throttled_flood_neither_delays_another_runs_gate_nor_drops_its_steps(gateway, connect):
    refused = []
    gateway.ingest = lambda _: refused.append(1) or (429, b"{}", {"Retry-After": "60"})
    client = connect(buffer_bytes=100 * FEW_EVENTS * 200, timeout=5, on_fault="stop")
    flood = client.run()
    while not client.dropped:
        flood.step(message="again")
    eventually(lambda: refused)
    run = client.run()
    run.step(message="A longer one than the flood's.")
    assert call(run) == "ran"
    assert [event["type"] for event in gateway.questions[0].carried] == ["start", "step"]
