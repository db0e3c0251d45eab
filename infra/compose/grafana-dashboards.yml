apiVersion: 1
providers:
  - name: Forewarn
    type: file
    options: {path: /etc/grafana/dashboards}
