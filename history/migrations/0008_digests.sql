-- Tells a copy of an event from a different event under the same id: see seen.py. A row with no
-- digest counts as a copy of whatever comes.

ALTER TABLE private_starts ADD COLUMN IF NOT EXISTS digest Nullable(UInt32);

-- A done row replaces the pending one, and so has that one's `call_digest` as `pending_digest`.
ALTER TABLE private_steps ADD COLUMN IF NOT EXISTS call_digest Nullable(UInt32),
    ADD COLUMN IF NOT EXISTS result_digest Nullable(UInt32),
    ADD COLUMN IF NOT EXISTS pending_digest Nullable(UInt32);

-- Events that differed from the first under their id, before their attempt had ended.
CREATE TABLE IF NOT EXISTS private_differences (
    fleet LowCardinality(String),
    run_id String,
    attempt UInt32,
    time DateTime64(6, 'UTC'),
    fingerprint String,
    precedence UInt64
) ENGINE = ReplacingMergeTree(precedence)
ORDER BY (fleet, run_id, attempt, fingerprint);

-- Events with which another run took an attempt's id. `time` is the record's, and `sent` the event's.
CREATE TABLE IF NOT EXISTS private_reuses (
    fleet LowCardinality(String),
    run_id String,
    attempt UInt32,
    time DateTime64(6, 'UTC'),
    fingerprint String,
    sent Nullable(DateTime64(6, 'UTC')),
    owners Array(String),
    precedence UInt64
) ENGINE = ReplacingMergeTree(precedence)
ORDER BY (fleet, run_id, attempt, fingerprint);
