global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [/etc/prometheus/alerts.yml]

scrape_configs:
  - job_name: forewarn
    authorization: {credentials_file: /run/secrets/metrics-token}
    static_configs:
      - targets: ["gateway:8470", "controller:8470", "recorder:8470"]
    # The name gives one address for each copy.
    dns_sd_configs:
      - {names: [worker], type: A, port: 8470}
