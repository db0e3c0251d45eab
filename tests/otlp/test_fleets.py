"""Anyone can choose a trace id, so a token's spans join only those of their own fleet."""

from forewarn.access.grants import Grant
from forewarn.access.intake import vet_spans
from forewarn.schemas.events import Start, Step
from forewarn.streams.spans.records import to_records
from tests.support.spans import TRACE, SpanLog, chat, read, root, says, traces


def test_spans_in_another_fleets_trace_neither_read_nor_change_it():
    log = SpanLog()

    def send(fleet, *spans):
        reading = read(traces(*spans))
        vet_spans(Grant("agent", frozenset({"ingest"}), frozenset({fleet})), reading.spans)
        for record in to_records(reading.spans):
            log._append(*record)

    send("one", chat(1, [says("user", "Hi")], "private", more={"forewarn.subject": "ada"}))
    send("two", chat(1, [], "forged"), root({"forewarn.run_id": "moved"}))
    log.wait(60)
    said = {(s.fleet, s.run_id, s.message) for s in log.of(Step) if s.role == "agent"}
    assert said == {("one", TRACE, "private"), ("two", "moved", "forged")}
    assert {start.fleet: start.subject for start in log.of(Start)} == {"one": "ada", "two": None}
