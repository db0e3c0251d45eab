# promtool test rules infra/monitoring/alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: a healthy pipeline, and one with nothing to do, raise nothing
    interval: 1m
    input_series:
      - {series: 'up{job="forewarn"}', values: 1x60}
      - {series: 'forewarn_verdicts_total{status="continue"}', values: 0+100x30 3000x30}
      - {series: 'forewarn_verdicts_total{status="unaudited"}', values: 0+1x30 30x30}
      - {series: forewarn_recorded_rows_total, values: 0+200x30 6000x30}
      - {series: forewarn_worker_lag_records, values: 5x30 0x30}
      - {series: 'forewarn_verdict_seconds_bucket{le="1"}', values: 0+100x30}
      - {series: 'forewarn_verdict_seconds_bucket{le="+Inf"}', values: 0+100x30}
      - {series: 'forewarn_model_server_up{server="a"}', values: 1x60}
      - {series: forewarn_lost_records_total, values: 0x60}
      - {series: forewarn_dead_letters_total, values: 7x60}
      - {series: 'forewarn_drift_over{fleet="shop"}', values: 0x60}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 1h, exp_samples: []}

  - name: no worker is left
    interval: 1m
    input_series:
      - {series: forewarn_worker_lag_records, values: 0+50x20}
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="ForewarnAuditorStopped"}', value: 1}
          - {labels: '{alertname="ForewarnDown"}', value: 1}

  - name: a model server is away, and verdicts are late and often unaudited
    interval: 1m
    input_series:
      - {series: 'up{job="forewarn"}', values: 1x20}
      - {series: 'forewarn_verdicts_total{status="continue"}', values: 0+80x20}
      - {series: 'forewarn_verdicts_total{status="unaudited"}', values: 0+20x20}
      - {series: forewarn_recorded_rows_total, values: 0+200x20}
      - {series: 'forewarn_verdict_seconds_bucket{le="30"}', values: 0+50x20}
      - {series: 'forewarn_verdict_seconds_bucket{le="60"}', values: 0+100x20}
      - {series: 'forewarn_verdict_seconds_bucket{le="+Inf"}', values: 0+100x20}
      - {series: 'forewarn_model_server_up{server="a"}', values: 0x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="ForewarnLowCoverage"}', value: 1}
          - {labels: '{alertname="ForewarnModelServerAway"}', value: 1}
          - {labels: '{alertname="ForewarnSlowVerdicts"}', value: 1}

  - name: records are lost, refused and not recorded, and a fleet drifts
    interval: 1m
    input_series:
      - {series: 'up{job="forewarn"}', values: 1x20}
      - {series: 'forewarn_verdicts_total{status="continue"}', values: 0+100x20}
      - {series: forewarn_recorded_rows_total, values: 9x20}
      - {series: forewarn_lost_records_total, values: 0x5 3x15}
      - {series: forewarn_dead_letters_total, values: 0x5 1x15}
      - {series: 'forewarn_drift_over{fleet="shop"}', values: 1x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="ForewarnDeadLetters"}', value: 1}
          - {labels: '{alertname="ForewarnFalseAlarmsOverBudget"}', value: 1}
          - {labels: '{alertname="ForewarnLostRecords"}', value: 1}
          - {labels: '{alertname="ForewarnNothingRecorded"}', value: 1}
