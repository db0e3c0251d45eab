from collections import Counter

from forewarn.schemas.events import Step
from forewarn.streams.telemetry.tracing import TRACING
from tests.support.collector import collector
from tests.support.enforcing import EXAMPLES
from tests.support.processes import Up, eventually, fresh_prefix
from tests.support.spans import TRACE, read, root, tool, traces

JSON = {"Content-Type": "application/json"}
SUPPORT = {"forewarn.fleet": "support"}
RULES = (EXAMPLES / "forewarn.toml").read_text()


def test_spans_outlast_their_worker_and_a_step_s_trace_crosses_the_roles(kafka, tmp_path):
    with collector() as kept:
        shared = {"kafka": kafka, "topic_prefix": fresh_prefix(), "partitions": 2, "tables": RULES}
        shared |= {"otlp_endpoint": kept.url, "trace_share": 1, "evaluations": "all"}
        others = [f"--role={role}" for role in ("gateway", "controller", "recorder")]
        with Up(tmp_path, *others, **shared) as up:
            with Up(tmp_path, "--role=worker", span_seconds=3_600, **shared) as patient:
                patient.ready()
                body = traces(tool(2, "b", 900, "paid"), resource=SUPPORT)
                assert up.ready().post("/v1/traces", body, headers=JSON).status_code == 200
                eventually(lambda: up.is_healthy() and not up.metric("forewarn_worker_lag_records"))
                patient.stop()
            body = traces(tool(1, "a", 5, "paid"), root(), resource=SUPPORT)
            assert up.post("/v1/traces", body, headers=JSON).status_code == 200
            with Up(tmp_path, "--role=worker", span_seconds=1, **shared) as worker:
                (alarm,) = up.wait_for("alarms", "support", 1)
                eventually(lambda: up.decide(alarm["id"], "stop", by="ada").status_code == 200)
                assert [s["call_id"] for s in up.wait_for("steps", "support", 2)] == ["a", "b"]
                up.send([{"type": t, "run_id": "plain", "step": 0} for t in ("start", "step")])
                up.wait_for("verdicts", "default", 1)
                up.stop()
                worker.ready().stop()

    paths = Counter(" ".join(kept.lineage(span)) for span in kept.spans)
    assert paths == {
        "ingest": 3,
        "ingest audit": 3,
        "ingest audit alarm": 1,
        "ingest audit alarm decide": 1,
        "ingest audit alarm decide intervene": 1,
        "ingest audit alarm intervene": 1,
    }
    plain = [span for span in kept.spans if span.attributes["forewarn.run_id"] == "plain"]
    assert len({span.resource["service.name"] for span in plain}) == 2
    assert not any(read(body).spans for body in kept.bodies)

    assert [(e.name, e.trace_id.hex(), e.span_id[-1]) for e in kept.events] == [
        ("gen_ai.evaluation.result", TRACE, number) for number in (1, 2)
    ]
    calm, alarmed = (event.attributes for event in kept.events)
    assert calm["gen_ai.evaluation.score.label"] == "continue"
    assert "big-refund" in alarmed["gen_ai.evaluation.explanation"]
    (delays,) = kept.metrics["forewarn_verdict_seconds"].histogram.data_points
    assert delays.count == sum(delays.bucket_counts) == 3
    assert kept.metrics["forewarn_alarms"].sum.data_points[0].as_double == 1


def test_held_spans_go_on_after_a_clean_stop_though_the_collector_is_away(tmp_path):
    with collector() as gone:
        pass
    with Up(tmp_path, "--data=kept", span_seconds=3_600, otlp_endpoint=gone.url) as up:
        up.ready().post("/v1/traces", traces(tool(1, "a", 5, "paid"), root()), headers=JSON)
        up.stop()
    with Up(tmp_path, "--data=kept", span_seconds=0.2) as up:
        up.ready()
        eventually(
            lambda: up.rows("SELECT steps FROM runs WHERE status = 'finished'") == [{"steps": 1}]
        )


def test_the_share_of_steps_is_sampled_at_every_place_in_a_run(monkeypatch):
    monkeypatch.setattr(TRACING, "share", 0.1)
    steps = [Step(run_id=f"run-{run}", step=step) for run in range(2_000) for step in range(10)]
    sampled = [step for step in steps if TRACING.samples(step)]
    assert all(150 < count < 250 for count in Counter(step.step for step in sampled).values())
    assert 1_200 < len({step.run_id for step in sampled}) < 1_400  # 1 - 0.9 ** 10 of them
