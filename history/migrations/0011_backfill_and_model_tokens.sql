-- A run is `undated` if it is backfill that did not say when it began.
ALTER TABLE private_starts ADD COLUMN IF NOT EXISTS backfill Bool,
    ADD COLUMN IF NOT EXISTS undated Bool;

ALTER TABLE private_verdicts ADD COLUMN IF NOT EXISTS model_tokens UInt64;

ALTER TABLE private_shadow_verdicts ADD COLUMN IF NOT EXISTS model_tokens UInt64;

CREATE OR REPLACE VIEW verdicts AS
SELECT id, fleet, run_id, attempt, time, step, phase, status, score, bundle, calibrated,
    incomplete, cause, model_tokens
FROM private_verdicts FINAL;

CREATE OR REPLACE VIEW shadow_verdicts AS
SELECT id, fleet, run_id, attempt, time, step, phase, status, score, bundle, calibrated,
    incomplete, cause, model_tokens
FROM private_shadow_verdicts FINAL;

-- A label that is dated in the future must give way to a correction. No `precedence` can be
-- lowered, so each label is written again above all times, as of now at the latest.
INSERT INTO private_outcomes
SELECT * REPLACE (
    toUInt64(4611686018427387904 + least(o.precedence, toUInt64(toUnixTimestamp64Micro(now64(6)))))
    AS precedence
)
FROM private_outcomes AS o FINAL WHERE o.precedence < 4611686018427387904;

INSERT INTO private_feedback
SELECT * REPLACE (
    toUInt64(4611686018427387904 + least(f.precedence, toUInt64(toUnixTimestamp64Micro(now64(6)))))
    AS precedence
)
FROM private_feedback AS f FINAL WHERE f.precedence < 4611686018427387904;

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
    sum(step_seconds) AS seconds,
    anyIf(opening.10, kind = 'start') AS backfill,
    anyIf(opening.11, kind = 'start') AS undated
FROM (
    SELECT fleet, run_id, attempt, time AS at, 'start' AS kind, NULL AS end_status,
        NULL AS outcome, NULL AS step_in, NULL AS step_out, NULL AS step_cost,
        NULL AS step_seconds, tools AS start_tools,
        (task, instructions, from_step, tags, agent_version, `group`, subject, parent_run_id, model,
            backfill, undated) AS opening
    FROM private_starts FINAL
    UNION ALL
    SELECT fleet, run_id, attempt, at, kind, end_status, outcome, step_in, step_out, step_cost,
        step_seconds, NULL,
        ('', '', 0, CAST(map(), 'Map(String, String)'), NULL, NULL, NULL, NULL, NULL, false, false)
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
