image:
  # Where you pushed green-scheduler and green-agent. Empty: the nodes have them already.
  registry: ""
  # Empty: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets in the release's namespace.
  pullSecrets: []

# The schedulerName of our pods.
schedulerName: green
logLevel: info

# true: it only records energy, carbon and cost, and what it would have saved. There is then no agent, webhook or
# rescue, and no right to change a workload or a node, whatever the values below say.
reportingOnly: false

# The spec of the cluster's CarbonPolicy. Empty: the chart makes none, and you may apply your own.
clusterPolicy: {}

# The rescue and uninstall Jobs run the same core, so they take these resources and this placement too.
scheduler:
  replicas: 2
  # From docs/methods/performance.md. The limit is twice the peak measured on 5,000 nodes.
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: []
  affinity: {}
  # Empty: system-cluster-critical.
  priorityClassName: ""
  podAnnotations: {}
  # Such as HTTPS_PROXY and NO_PROXY, for the grid's sources.
  env: []

scalers:
  # false: the scheduler may not change Deployments, StatefulSets, Jobs, CronJobs or autoscalers.
  enabled: true

consolidation:
  # false: the scheduler may not taint nodes, evict pods or switch BareMetalHosts. Delete your policies first.
  enabled: true

kueue:
  # false: the scheduler may not read or change Kueue's objects, or lift its gate. Run `kubectl green pause` first.
  enabled: true

tenants:
  # The groups that may read the zones' forecasts, but not the GridZones. Empty: none.
  forecastGroups: [system:authenticated]

webhook:
  # Gates the pods that may wait, in namespaces labelled green-scheduler.io/defer=enabled.
  enabled: true

rescue:
  # Starts overdue pods while no replica leads.
  enabled: true
  everyMinutes: 2
  # In place of the scheduler's. Nearly every run only reads the lease, and should evict nobody to do so.
  requests: {cpu: 10m, memory: 64Mi}

uninstallHook:
  # true: `helm template` prints it too. Only for a tool that knows a pre-delete hook when it sees one, such as Argo CD.
  always: false

admissionPolicy:
  # Holds the scheduler's account to the fields that it writes.
  enabled: true

agent:
  enabled: true
  # false: the cgroups are mounted read-only, and the cluster's policy forbids pins.
  pinning: true
  # false: UID 0 with no capability and no view of the host's processes. Enough for cpusets, temperatures and RAPL.
  privileged: true
  # true: the agent may limit clocks and power, for a PowerProfile's limits and for pods with max-slowdown. It gets
  # /sys/devices writable, and keeps the original values in /var/lib/green-agent. Limits on GPUs also need `privileged`.
  powerControl: false
  # The kubelet's --root-dir. Only cpu_manager_state is mounted from it.
  kubeletRoot: /var/lib/kubelet
  # From docs/methods/performance.md. The limit leaves room for NVIDIA's library.
  resources:
    requests: {cpu: 10m, memory: 80Mi}
    limits: {memory: 256Mi}
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: [{operator: Exists}]
  # Whatever you put here, it stays off Fargate and other virtual nodes.
  affinity: {}
  priorityClassName: ""
  podAnnotations: {}
  runtimeClassName: ""
  # Every flag has a variable, such as GREEN_REDFISH_URL.
  env: []
  volumes: []
  volumeMounts: []

networkPolicy:
  enabled: true
  # Who may read metrics and readings, which name pods, besides the scheduler. These are NetworkPolicy peers.
  readers:
    - namespaceSelector:
        matchExpressions:
          - {key: kubernetes.io/metadata.name, operator: In, values: [kube-system, monitoring]}

# The first two need the Prometheus operator. Give each the labels by which yours selects it.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s
alerts:
  enabled: false
  labels: {}
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}
