-- Gives the two summaries a time by which they expire. An attempt's is that of its newest record,
-- so its summary lasts as long as any of its steps or verdicts.

ALTER TABLE private_attempts
    ADD COLUMN IF NOT EXISTS latest SimpleAggregateFunction(max, DateTime64(6, 'UTC'))
    DEFAULT coalesce(began, first_verdict, toDateTime64(0, 6, 'UTC'));

ALTER TABLE private_feed_attempts_steps MODIFY QUERY
SELECT fleet, run_id, attempt, min(time) AS began, min(time) AS first_step,
    groupUniqArray(step) AS steps, groupUniqArray(agent) AS agents, groupUniqArray(tool) AS tools,
    max(time) AS latest
FROM private_steps GROUP BY fleet, run_id, attempt;

INSERT INTO private_attempts (fleet, run_id, attempt, began, latest)
SELECT fleet, run_id, attempt, min(time), max(time)
FROM private_steps GROUP BY fleet, run_id, attempt
SETTINGS optimize_aggregation_in_order = 1;

ALTER TABLE private_feed_attempts_verdicts MODIFY QUERY
SELECT fleet, run_id, attempt, min(time) AS first_verdict, groupUniqArray(step) AS judged,
    groupUniqArrayIf(step, status = 'unaudited') AS missed, max(bundle) AS audited_by,
    max(time) AS latest
FROM private_verdicts GROUP BY fleet, run_id, attempt;

INSERT INTO private_attempts (fleet, run_id, attempt, latest)
SELECT fleet, run_id, attempt, max(time)
FROM private_verdicts GROUP BY fleet, run_id, attempt
SETTINGS optimize_aggregation_in_order = 1;

-- When the row was written. Migration 5 names no columns in its insert, and so could not be
-- repeated if this were an ordinary one.
ALTER TABLE private_pauses
    ADD COLUMN IF NOT EXISTS latest SimpleAggregateFunction(max, DateTime) MATERIALIZED now();

ALTER TABLE private_pauses MATERIALIZE COLUMN latest;
