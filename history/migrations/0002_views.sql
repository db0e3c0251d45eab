-- The public face of history: each record once. docs/history.md describes the columns.

CREATE VIEW IF NOT EXISTS steps AS
SELECT concat(fleet, '/', run_id, '/', toString(attempt), '/', toString(step)) AS id,
    fleet, run_id, attempt, time, step, phase, agent, role, thought, message, tool, arguments,
    result, error, call_id
FROM private_steps FINAL;

CREATE VIEW IF NOT EXISTS verdicts AS
SELECT id, fleet, run_id, attempt, time, step, phase, status, score, bundle, calibrated,
    incomplete, cause
FROM private_verdicts FINAL;

CREATE VIEW IF NOT EXISTS alarms AS
SELECT id, fleet, run_id, attempt, time, step, blamed_step, agent, reason, score, source, bundle,
    calibrated, tags
FROM private_alarms FINAL;

CREATE VIEW IF NOT EXISTS interventions AS
SELECT id, fleet, run_id, attempt, time, alarm_id, action, state, `by`, reason, mode, arm, tags
FROM private_interventions FINAL;

CREATE VIEW IF NOT EXISTS outcomes AS
SELECT concat(fleet, '/', run_id, '/', toString(attempt)) AS id,
    fleet, run_id, attempt, time, success, step, agent, reason, source
FROM private_outcomes FINAL;

CREATE VIEW IF NOT EXISTS feedback AS
SELECT fleet, run_id, attempt, time, alarm_id, correct, `by`
FROM private_feedback FINAL;

CREATE VIEW IF NOT EXISTS dead_letters AS
SELECT id, time, cause, topic, `partition`, `offset`, tryBase64Decode(d.key) AS key,
    tryBase64Decode(d.value) AS value, size
FROM private_dead_letters AS d FINAL;

-- A union and not a join, so that a filter on the run reaches every table's sort key.
CREATE VIEW IF NOT EXISTS runs AS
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
    any(outcome) AS success
FROM (
    SELECT fleet, run_id, attempt, time AS at, 'start' AS kind, NULL AS end_status,
        NULL AS outcome,
        (task, instructions, from_step, tags, agent_version, `group`, subject, parent_run_id)
            AS opening
    FROM private_starts FINAL
    UNION ALL
    SELECT fleet, run_id, attempt, at, kind, end_status, outcome,
        ('', '', 0, CAST(map(), 'Map(String, String)'), NULL, NULL, NULL, NULL)
    FROM (
        SELECT fleet, run_id, attempt, time AS at, 'step' AS kind, NULL AS end_status,
            NULL AS outcome
        FROM private_steps FINAL
        UNION ALL
        SELECT fleet, run_id, attempt, time, 'end', status, NULL FROM private_ends FINAL
        UNION ALL
        SELECT fleet, run_id, attempt, time, 'alarm', NULL, NULL FROM private_alarms FINAL
        UNION ALL
        SELECT fleet, run_id, attempt, time, 'outcome', NULL, success FROM private_outcomes FINAL
    )
)
GROUP BY fleet, run_id, attempt
HAVING countIf(kind IN ('start', 'step', 'end')) > 0;
