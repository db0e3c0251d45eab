-- `time` is when the session would have expired. No row is needed for long after that.
CREATE TABLE IF NOT EXISTS private_sign_outs (
    id String,
    time DateTime64(6, 'UTC'),
    precedence UInt64
) ENGINE = ReplacingMergeTree(precedence)
ORDER BY (id)
TTL toDateTime(time) + INTERVAL 1 DAY;

-- The earlier of a start's own time and its arrival, in Unix time. A subject's erasure takes the
-- runs that had begun by then.
ALTER TABLE private_starts ADD COLUMN IF NOT EXISTS earliest Float64;

ALTER TABLE private_dead_letters ADD COLUMN IF NOT EXISTS masked Bool;
