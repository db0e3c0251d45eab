# No secret goes in here: the chart only names Secrets that exist. See docs/guides/deploy.md.

image:
  repository: forewarn # built from infra/Dockerfile, and pushed to your registry
  tag: "" # the chart's appVersion by default
  pullPolicy: IfNotPresent
imagePullSecrets: []

secrets:
  # Keys `kafka` and `clickhouse`, as those settings are written.
  connections: forewarn-connections
  # Key `tokens.toml`, from `forewarn token create`. Pods take up a change while they run.
  tokens: forewarn-tokens
  # Of the type kubernetes.io/tls. With it, every role serves HTTPS.
  tls: ""
  # Its keys become files in /etc/forewarn/ca, for `?ca=` in the connections.
  authorities: ""
  # Its keys become variables, such as a webhook's `secret_env` or the keys of S3.
  variables: ""

# The settings file. A change of `fleets` or `webhooks` restarts no pod.
settings:
  topic_prefix: forewarn
  partitions: 8
  log_format: json
  mask: emails,cards
  topic_days: 7
  history_days: 90
  fleets: {}

# The store of promoted bundles: a URL such as s3://BUCKET/PATH, else your claim, else a new one.
bundles:
  url: ""
  existingClaim: ""
  storageClass: "" # must offer ReadWriteMany
  size: 10Gi

# `kafkaKey` is the key of the connections' Secret, so that each role can have its own Kafka user.
roles:
  gateway:
    replicas: 2
    kafkaKey: kafka
    resources:
      requests: {cpu: 500m, memory: 512Mi}
      limits: {cpu: "2", memory: 2Gi}
  worker:
    replicas: 2 # without autoscaling
    kafkaKey: kafka
    resources:
      requests: {cpu: "1", memory: 512Mi}
      limits: {cpu: "2", memory: 2Gi}
  controller:
    replicas: 2
    kafkaKey: kafka
    resources:
      requests: {cpu: 100m, memory: 256Mi}
      limits: {cpu: "1", memory: 1Gi}
  recorder:
    replicas: 2
    kafkaKey: kafka
    resources:
      requests: {cpu: 500m, memory: 512Mi}
      limits: {cpu: "2", memory: 2Gi}
  # Each also takes nodeSelector, tolerations and affinity, as do `retraining` and `triton`.

service:
  type: ClusterIP
  annotations: {}

serviceAccount:
  annotations: {} # for a cloud's identity, to reach the store

# Scales the workers on their lag. Needs KEDA.
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 8 # and never more than settings.partitions
  lagPerWorker: 5000 # records
  bootstrapServers: "" # HOST:PORT, with commas
  # A Secret, and which of KEDA's parameters it has as keys.
  secret: ""
  secretKeys: [sasl, username, password, tls]

# A CronJob of `forewarn retrain` for each fleet named.
retraining:
  fleets: []
  schedule: "0 3 * * 1"
  args: [--shadow] # without it, a winner is put in charge
  deadlineSeconds: 21600
  resources:
    requests: {cpu: "1", memory: 1Gi}
    limits: {cpu: "4", memory: 4Gi}

# Serves a judge or a probe. The roles' image then needs the extra `judge`.
triton:
  enabled: false
  image:
    repository: forewarn-triton # built from infra/triton/Dockerfile
    tag: ""
    pullPolicy: IfNotPresent
  replicas: 1
  gpus: 1 # for each replica
  claim: "" # holds the bundle. By default the store's
  bundle: "" # its folder there, which in the store is its id
  args: [] # for `forewarn serve-model`
  resources:
    requests: {cpu: "4", memory: 32Gi}
    limits: {cpu: "16", memory: 64Gi}

# Needs the Prometheus Operator.
podMonitor:
  enabled: false
  secret: forewarn-metrics # key `token`: a token that reads all fleets
  labels: {}
  tlsConfig: {}
