# The chart's values with everything on.
image: {repository: registry.example/forewarn, tag: "1"}
imagePullSecrets: [{name: registry}]
secrets: {tls: tls, authorities: authorities, variables: variables}
settings:
  topic_prefix: agents
  partitions: 3
  events_per_second: 2000
  backlog_records: 5000000
  mask_patterns: ['ACME-\d{6}']
  fleets:
    Support_EU:
      mode: enforce
      action: pause
      min_step: 3
      rules:
        - {name: big-refund, when: 'tool == "refund" && arguments.amount > 500'}
  webhooks:
    pager: {url: "http://127.0.0.1:9/hook", secret_env: PAGER_SECRET}
bundles: {storageClass: shared}
roles:
  worker:
    kafkaKey: kafka-worker
    nodeSelector: {pool: audit}
    tolerations: [{key: audit, operator: Exists}]
autoscaling: {enabled: true, bootstrapServers: "kafka:9093", secret: keda, lagPerWorker: 2000000}
retraining: {fleets: [support-eu, Support_EU], args: [--shadow, --far=0.05]}
triton: {enabled: true, replicas: 2, gpus: 2, bundle: 0123abcd, args: [--dtype=bfloat16]}
podMonitor: {enabled: true, labels: {release: prometheus}, tlsConfig: {serverName: forewarn}}
