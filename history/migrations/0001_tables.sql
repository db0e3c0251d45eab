-- Records arrive at least once. Each table's sort key is a record's identity, and of the rows
-- that share one, the row with the highest `precedence` stands (see rows.py).

CREATE TABLE IF NOT EXISTS private_starts (
    fleet LowCardinality(String),
    run_id String,
    attempt UInt32,
    time DateTime64(6, 'UTC'),
    task String CODEC(ZSTD),
    instructions String CODEC(ZSTD),
    from_step UInt32,
    tags Map(String, String),
    agent_version LowCardinality(Nullable(String)),
    `group` Nullable(String),
    subject Nullable(String),
    parent_run_id Nullable(String),
    precedence UInt64
) ENGINE = ReplacingMergeTree(precedence)
ORDER BY (fleet, run_id, attempt);

-- `arguments`, `result` and `error` are text. `json_fields` names those that were no string.
CREATE TABLE IF NOT EXISTS private_steps (
    fleet LowCardinality(String),
    run_id String,
    attempt UInt32,
    time DateTime64(6, 'UTC'),
    step UInt32,
    phase LowCardinality(String),
    agent LowCardinality(Nullable(String)),
    role LowCardinality(String),
    thought Nullable(String) CODEC(ZSTD),
    message Nullable(String) CODEC(ZSTD),
    tool LowCardinality(Nullable(String)),
    arguments Nullable(String) CODEC(ZSTD),
    result Nullable(String) CODEC(ZSTD),
    error Nullable(String) CODEC(ZSTD),
    json_fields Array(LowCardinality(String)),
    call_id Nullable(String),
    precedence UInt64
) ENGINE = ReplacingMergeTree(precedence)
ORDER BY (fleet, run_id, attempt, step);

CREATE TABLE IF NOT EXISTS private_ends (
    fleet LowCardinality(String),
    run_id String,
    attempt UInt32,
    time DateTime64(6, 'UTC'),
    status LowCardinality(String),
    steps Nullable(UInt32),
    precedence UInt64
) ENGINE = ReplacingMergeTree(precedence)
ORDER BY (fleet, run_id, attempt);

CREATE TABLE IF NOT EXISTS private_verdicts (
    fleet LowCardinality(String),
    run_id String,
    attempt UInt32,
    time DateTime64(6, 'UTC'),
    id String,
    step UInt32,
    phase LowCardinality(String),
    status LowCardinality(String),
    score Nullable(Float64),
    bundle LowCardinality(String),
    calibrated Bool,
    incomplete Bool,
    cause Nullable(String),
    precedence UInt64
) ENGINE = ReplacingMergeTree(precedence)
ORDER BY (fleet, run_id, attempt, step, phase);

CREATE TABLE IF NOT EXISTS private_alarms (
    fleet LowCardinality(String),
    run_id String,
    attempt UInt32,
    time DateTime64(6, 'UTC'),
    id String,
    step UInt32,
    blamed_step UInt32,
    agent LowCardinality(Nullable(String)),
    reason String,
    score Nullable(Float64),
    source LowCardinality(String),
    bundle LowCardinality(Nullable(String)),
    calibrated Bool,
    tags Map(String, String),
    precedence UInt64
) ENGINE = ReplacingMergeTree(precedence)
ORDER BY (fleet, run_id, attempt, id);

CREATE TABLE IF NOT EXISTS private_interventions (
    fleet LowCardinality(String),
    run_id String,
    attempt UInt32,
    time DateTime64(6, 'UTC'),
    id String,
    alarm_id String,
    action LowCardinality(String),
    state LowCardinality(String),
    `by` Nullable(String),
    reason Nullable(String),
    mode LowCardinality(Nullable(String)),
    arm LowCardinality(Nullable(String)),
    tags Map(String, String),
    precedence UInt64
) ENGINE = ReplacingMergeTree(precedence)
ORDER BY (fleet, run_id, attempt, id);

CREATE TABLE IF NOT EXISTS private_outcomes (
    fleet LowCardinality(String),
    run_id String,
    attempt UInt32,
    time DateTime64(6, 'UTC'),
    success Nullable(Bool),
    step Nullable(UInt32),
    agent LowCardinality(Nullable(String)),
    reason Nullable(String),
    source LowCardinality(Nullable(String)),
    precedence UInt64
) ENGINE = ReplacingMergeTree(precedence)
ORDER BY (fleet, run_id, attempt);

CREATE TABLE IF NOT EXISTS private_feedback (
    fleet LowCardinality(String),
    run_id String,
    attempt UInt32,
    time DateTime64(6, 'UTC'),
    alarm_id String,
    correct Nullable(Bool),
    `by` String,
    precedence UInt64
) ENGINE = ReplacingMergeTree(precedence)
ORDER BY (fleet, run_id, alarm_id, `by`);

-- `key` and `value` are base64.
CREATE TABLE IF NOT EXISTS private_dead_letters (
    id String,
    time DateTime64(6, 'UTC'),
    cause String,
    topic LowCardinality(String),
    `partition` UInt64,
    `offset` UInt64,
    key String,
    value String CODEC(ZSTD),
    size UInt64,
    precedence UInt64
) ENGINE = ReplacingMergeTree(precedence)
ORDER BY (id);
