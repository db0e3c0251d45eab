"""The pauses that wait for a decision, as history knows them."""

OPEN_PAUSES = """
WITH orders AS (
    SELECT * FROM interventions WHERE state = 'requested' AND ifNull(mode, '') != 'shadow'
)
SELECT alarm_id, fleet, run_id, attempt, time AS since, reason, tags
FROM orders
WHERE action = 'pause'
    AND alarm_id NOT IN (SELECT alarm_id FROM interventions WHERE state = 'expired')
    AND (fleet, run_id, attempt) NOT IN (
        SELECT fleet, run_id, attempt FROM orders WHERE action IN ('rollback', 'stop')
    )
    AND alarm_id NOT IN (
        SELECT alarm_id FROM orders GROUP BY alarm_id
        HAVING maxIf(time, action IN ('resume', 'warn')) >= maxIf(time, action = 'pause')
    )
ORDER BY since
LIMIT 1000
"""
