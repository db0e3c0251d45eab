-- A run's model and tools, and what its steps used. `tools` is JSON. What is unknown is NULL.

ALTER TABLE private_starts ADD COLUMN IF NOT EXISTS model LowCardinality(Nullable(String)),
    ADD COLUMN IF NOT EXISTS tools Nullable(String) CODEC(ZSTD);

ALTER TABLE private_steps ADD COLUMN IF NOT EXISTS tokens_in Nullable(UInt64),
    ADD COLUMN IF NOT EXISTS tokens_out Nullable(UInt64),
    ADD COLUMN IF NOT EXISTS cost Nullable(Float64),
    ADD COLUMN IF NOT EXISTS seconds Nullable(Float64);

CREATE OR REPLACE VIEW steps AS
SELECT concat(fleet, '/', run_id, '/', toString(attempt), '/', toString(step)) AS id,
    fleet, run_id, attempt, time, step, phase, agent, role, thought, message, tool, arguments,
    result, error, call_id, trace_id, span_id, tokens_in, tokens_out, cost, seconds
FROM private_steps FINAL;

-- A union and not a join, so that a filter on the run reaches every table's sort key. The tools
-- stay out of `opening`, so that only a query that names them reads them.
CREATE OR REPLACE VIEW runs AS
SELECT concat(fleet, '/', run_id, '/', toString(attempt)) AS id, fleet, run_id, attempt,
    minIf(at, kind IN ('start', 'step', 'end')) AS time,
    maxIf(toNullable(at), kind = 'end') AS ended_at,
    any(end_status) AS status,
    anyIf(opening.1, kind = 'start') AS task,
    anyIf(opening.2, kind = 'start') AS instructions,
    anyIf(opening.3, kind = 'start') AS from_step,
    anyIf(opening.4, kind = 'start') AS tags,
    anyIf(opening.5, kind = 'start') AS agent_version,
    anyIf(opening.6, kind = 'start') AS `group`,
    anyIf(opening.7, kind = 'start') AS subject,
    anyIf(opening.8, kind = 'start') AS parent_run_id,
    countIf(kind = 'step') AS steps,
    countIf(kind = 'alarm') AS alarms,
    any(outcome) AS success,
    anyIf(opening.9, kind = 'start') AS model,
    any(start_tools) AS tools,
    sum(step_in) AS tokens_in,
    sum(step_out) AS tokens_out,
    sum(step_cost) AS cost,
    sum(step_seconds) AS seconds
FROM (
    SELECT fleet, run_id, attempt, time AS at, 'start' AS kind, NULL AS end_status,
        NULL AS outcome, NULL AS step_in, NULL AS step_out, NULL AS step_cost,
        NULL AS step_seconds, tools AS start_tools,
        (task, instructions, from_step, tags, agent_version, `group`, subject, parent_run_id, model)
            AS opening
    FROM private_starts FINAL
    UNION ALL
    SELECT fleet, run_id, attempt, at, kind, end_status, outcome, step_in, step_out, step_cost,
        step_seconds, NULL,
        ('', '', 0, CAST(map(), 'Map(String, String)'), NULL, NULL, NULL, NULL, NULL)
    FROM (
        SELECT fleet, run_id, attempt, time AS at, 'step' AS kind, NULL AS end_status,
            NULL AS outcome, tokens_in AS step_in, tokens_out AS step_out, cost AS step_cost,
            seconds AS step_seconds
        FROM private_steps FINAL
        UNION ALL
        SELECT fleet, run_id, attempt, time, 'end', status, NULL, NULL, NULL, NULL, NULL
        FROM private_ends FINAL
        UNION ALL
        SELECT fleet, run_id, attempt, time, 'alarm', NULL, NULL, NULL, NULL, NULL, NULL
        FROM private_alarms FINAL
        UNION ALL
        SELECT fleet, run_id, attempt, time, 'outcome', NULL, success, NULL, NULL, NULL, NULL
        FROM private_outcomes FINAL
    )
)
GROUP BY fleet, run_id, attempt
HAVING countIf(kind IN ('start', 'step', 'end')) > 0;
