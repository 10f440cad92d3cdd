# Set images, storage.url and at least one pool. docs/operations/kubernetes.md has the rest.

images:
  api: ""  # the target `api` of Dockerfile, with a tag or a digest
  worker: ""  # Dockerfile.gpu, or the target `worker` of Dockerfile. Reward servers run it too
  pullPolicy: IfNotPresent
  pullSecrets: []  # names

# Secrets of yours, in the release's namespace. The chart makes none, and no value takes a secret.
database: {secret: prefloop-database, key: url}
broker: {secret: prefloop-broker, key: url}
keys: {secret: prefloop-keys}  # PREFLOOP_API_KEY, and any of PREFLOOP_READ_KEY, _SCORE_KEY and _RATE_KEY

storage:
  url: ""  # s3://bucket/prefix
  region: ""
  endpoint: ""  # for a store other than AWS's
  secret: prefloop-bucket  # AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. "" where the service accounts give access
  readOnlySecret: ""  # the same, for reward servers. Default: secret

# With a name, that account of yours is used. Without one, the chart makes an account with these annotations.
serviceAccounts:
  api: {name: "", annotations: {}}
  worker: {name: "", annotations: {}}
  rewardServer: {name: "", annotations: {}}

# Stops the API and the workers, for a backup or an upgrade. Running jobs save first, and scoring goes on.
suspend: false

# For every pod. Each service has the same three keys, which add to these.
env: {}  # NAME: value, or NAME: {secretKeyRef: {name: ..., key: ...}}
volumes: []
volumeMounts: []

listenAddress: 0.0.0.0  # "::" where pods have only IPv6
drainSeconds: 25  # how long a stopping server lets requests finish

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001  # the images name their user, and the kubelet can only check a number
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

# The API, the reward server, a pool and the migration also take: nodeSelector, tolerations, affinity,
# topologySpreadConstraints, priorityClassName, runtimeClassName, podLabels and podAnnotations.
# All but the migration take homeVolume and cacheVolume: any volume source in place of an emptyDir.
api:
  replicas: 2
  storageCacheSize: 5GB
  resources:
    requests: {cpu: 500m, memory: 1Gi, ephemeral-storage: 10Gi}
    limits: {memory: 4Gi}
  service: {type: ClusterIP, annotations: {}}
  ingress: {host: "", className: "", tlsSecret: "", annotations: {}}  # made once it has a host

rewardServer:
  replicas: 1
  image: ""  # default: images.worker
  gpus: 0
  gpuResource: nvidia.com/gpu
  storageCacheSize: 20GB
  resources:
    requests: {cpu: 2, memory: 8Gi, ephemeral-storage: 30Gi}
    limits: {memory: 16Gi}
  service: {type: ClusterIP, annotations: {}}
  ingress: {host: "", className: "", tlsSecret: "", annotations: {}}

migration:
  serviceAccountName: ""  # default: the namespace's
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}

# Workers, by the pool's name. A pool's key replaces the one in poolDefaults, except that env and scaling are merged.
pools: {}

poolDefaults:
  replicas: 1  # without scaling
  image: ""  # default: images.worker
  gpus: 1  # of each worker. 0 trains on the CPU
  gpuResource: nvidia.com/gpu
  stopGraceSeconds: 300  # a trainer's time to save a checkpoint and upload it
  shmSize: 8Gi  # what is used of it counts as the pod's memory
  storageCacheSize: 20GB
  resources:
    requests: {cpu: 4, memory: 32Gi, ephemeral-storage: 40Gi}
    limits: {memory: 32Gi}
  scaling:  # needs KEDA
    enabled: false
    minReplicas: 0
    maxReplicas: 4
    shrink: whenIdle  # or always, which may move a running job
    cooldownSeconds: 600
    devices: []  # the sizes of job that count. Default: those that fit, and fit no smaller pool that scales

networkPolicy:
  enabled: true
  clients:  # who may call the API and the reward server. Add your ingress controller and Prometheus
    - podSelector: {}
  kedaNamespace: keda
  egress:
    restricted: false
    # Each list holds a NetworkPolicy's egress rules.
    dns:
      - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    database: []  # PostgreSQL and Redis. Closed to reward servers
    services: []  # the bucket, what gives credentials for it, and outside scorers
    internet: true  # port 443 of public addresses, for the Hub and W&B
