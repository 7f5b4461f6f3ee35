# Generated from the models in green_api.resources by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: carbonpolicies.green-scheduler.io
spec:
  group: green-scheduler.io
  scope: Namespaced
  names:
    kind: CarbonPolicy
    plural: carbonpolicies
    singular: carbonpolicy
    categories:
    - green
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Mode
      type: string
      jsonPath: .spec.mode
      priority: 0
    - name: Max delay
      type: string
      jsonPath: .spec.deferral.maxDelay
      priority: 0
    - name: Pinning
      type: string
      jsonPath: .spec.cores.pinning
      priority: 0
    - name: Headroom
      type: number
      jsonPath: .spec.placement.headroomPercent
      priority: 0
    - name: Priority
      type: integer
      jsonPath: .spec.priority
      priority: 0
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
      priority: 0
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
      priority: 0
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    schema:
      openAPIV3Schema:
        description: Steers its namespace's pods. The one named default in the scheduler's namespace is the cluster's.
        type: object
        properties:
          spec:
            description: Settings for the pods that the policy selects. An annotation on a pod or its owners overrides
              them.
            type: object
            properties:
              podSelector:
                description: 'The pods that it speaks for. Absent or empty: all.'
                type: object
                properties:
                  matchLabels:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                      type: string
                    description: Labels that must have exactly these values.
                    maxProperties: 64
                    type: object
                  matchExpressions:
                    description: Further requirements.
                    items:
                      description: One requirement on a label.
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values; Exists and DoesNotExist take none
                        rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                      properties:
                        key:
                          description: The label's name.
                          maxLength: 317
                          pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          type: string
                        operator:
                          description: How the label relates to the values.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: The values for In and NotIn.
                          items:
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                            type: string
                          maxItems: 1024
                          type: array
                    maxItems: 64
                    type: array
              priority:
                description: Of several policies that select a pod, the highest priority wins, then the first name.
                maximum: 2147483647
                minimum: -2147483648
                type: integer
              mode:
                enum:
                - Enforce
                - Observe
                type: string
                description: Enforce, the default, acts on what is decided. Observe delays, pins, slows and scales
                  nothing, and records in a PodCarbon what would have been done, for the pods of every scheduler.
                  The cluster's Observe overrules a namespace's Enforce, except in limits.enforceNamespaces.
              placement:
                description: How a node is chosen among those that fit.
                type: object
                x-kubernetes-validations:
                - message: weights need the strategy Weighted or TOPSIS beside them
                  rule: '!has(self.weights) || has(self.strategy) && self.strategy in [''Weighted'', ''TOPSIS'']'
                - message: at least one weight must be above 0
                  rule: '!has(self.weights) || self.weights.exists(name, self.weights[name] > 0.0)'
                - message: the weights of Weighted are efficiency, carbon, fit, renewable
                  rule: '!has(self.weights) || !has(self.strategy) || self.strategy != ''Weighted'' || self.weights.all(name,
                    name in [''efficiency'', ''carbon'', ''fit'', ''renewable''])'
                - message: the weights of TOPSIS are cpu, memory, disk, power, pods, image
                  rule: '!has(self.weights) || !has(self.strategy) || self.strategy != ''TOPSIS'' || self.weights.all(name,
                    name in [''cpu'', ''memory'', ''disk'', ''power'', ''pods'', ''image''])'
                properties:
                  strategy:
                    enum:
                    - Emissions
                    - Weighted
                    - TOPSIS
                    - FirstFit
                    - LeastAllocated
                    - MostAllocated
                    type: string
                    description: 'Emissions, the default, takes the node on which the pod adds the fewest grams.
                      Weighted takes the best weighted sum of four terms. TOPSIS takes the node closest to the ideal,
                      which packs nodes tightly. The rest take no account of carbon: FirstFit takes the first node
                      by name, and LeastAllocated and MostAllocated are kube-scheduler''s.'
                  weights:
                    additionalProperties:
                      maximum: 1000
                      minimum: 0
                      type: number
                    maxProperties: 6
                    type: object
                    description: 'For Weighted: efficiency, carbon, fit and renewable, by default 0.35, 0.30, 0.25
                      and 0.10. For TOPSIS: cpu, memory, disk, power, pods and image, by default equal. Only ratios
                      count, and one left out is 0.'
                  headroomPercent:
                    maximum: 100
                    minimum: 0
                    type: number
                    description: A node with less of its CPU free ranks behind the others. The default is 20.
                  defaultArchitectures:
                    items:
                      enum:
                      - amd64
                      - arm64
                      - arm
                      - '386'
                      - ppc64le
                      - s390x
                      - riscv64
                      - loong64
                      type: string
                    maxItems: 8
                    type: array
                    description: Where a pod that says nothing of architecture goes whenever such a node fits. The
                      default is [amd64]; an empty list means anywhere.
              cores:
                description: How CPUs are chosen on the node.
                type: object
                properties:
                  pinning:
                    enum:
                    - Never
                    - Auto
                    - Always
                    type: string
                    description: Auto, the default, pins only pods that a pin cannot hurt. Always pins every pod,
                      and Never none.
                  temperatureWeight:
                    maximum: 1
                    minimum: 0
                    type: number
                    description: How much a core's coolness counts against its idleness, for a CPU-bound pod. The
                      default is 0.65.
                  repinning:
                    type: boolean
                    description: Whether a pinned pod is moved off cores that stay hot, and a busy `Auto` pin rotates
                      among idle cores. The default is true.
              deferral:
                description: When pods start.
                type: object
                properties:
                  maxDelay:
                    maxLength: 32
                    pattern: ^([aA]uto|0|([0-9]{1,9}(\.[0-9]{1,9})?(ms|[dhmsDHMS]))+)$
                    type: string
                    description: How long the pods of a Job may wait for a cleaner hour, such as 4h or 1h30m, or
                      auto. Any other pod must ask by annotation. By default nothing waits.
                  strategy:
                    enum:
                    - Plan
                    - Drop
                    - Threshold
                    type: string
                    description: Plan, the default, takes the start with the fewest forecast grams and with room.
                      Drop waits for the low if the forecast falls by more than 20%. Threshold waits while the intensity
                      is above a number.
                  minSavingPercent:
                    maximum: 100
                    minimum: 0
                    type: number
                    description: Under Plan, a pod that would save less at submission starts at once. The default
                      is 1.
                  minSavingGrams:
                    maximum: 1000000000.0
                    minimum: 0
                    type: number
                    description: A run that would save fewer grams by waiting starts at once. The default is 0.1
                      where only a policy grants the wait, and 0 where the workload asks for it by annotation.
                  thresholdGramsPerKwh:
                    maximum: 5000
                    minimum: 0
                    type: number
                    description: The number for Threshold. The default is 200.
                  nodeBootTime:
                    maxLength: 32
                    pattern: ^(0|([0-9]{1,9}(\.[0-9]{1,9})?(ms|[dhmsDHMS]))+)$
                    type: string
                    description: 'Set it if an autoscaler adds nodes: a pod may then wait for an hour in which the
                      nodes are full, and is released this long before its limit. Karpenter''s nodes are recognised
                      without it.'
              power:
                description: How far pods may be slowed to save energy.
                type: object
                properties:
                  maxSlowdownPercent:
                    maximum: 100
                    minimum: 0
                    type: number
                    description: 'How much longer a pod''s work may take under a limit on its GPUs'' power or its
                      cores'' clock: with 5, ten hours may become ten and a half. It leaves out latency-sensitive
                      pods. By default no pod is slowed.'
              queue:
                description: The order in which waiting pods are placed. Only the cluster's policy can set it.
                type: object
                properties:
                  order:
                    enum:
                    - Arrival
                    - FCFS
                    - Backfill
                    - SJF
                    - LJF
                    - MinMin
                    - DRF
                    type: string
                    description: Priority always ranks first. Arrival, the default, then goes by age, and passes
                      over what does not fit. Under FCFS nothing passes the oldest, and under Backfill only what
                      will end before its room is whole. SJF and LJF go by the fewest and most CPUs, MinMin by the
                      least work, onto the fastest node, and DRF by the namespace with the lowest dominant share.
                  agingTime:
                    maxLength: 32
                    pattern: ^(0|([0-9]{1,9}(\.[0-9]{1,9})?(ms|[dhmsDHMS]))+)$
                    type: string
                    description: Under SJF, LJF, MinMin and DRF, how long the oldest waiting pod may be passed by
                      newcomers before room is kept for it. Also how long it first holds the others while its room
                      has no known time. The default is 4h.
              accounting:
                description: How the totals are grouped and priced. Only the cluster's policy can set it.
                type: object
                properties:
                  teamLabel:
                    maxLength: 317
                    pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                    type: string
                    description: The label that names a pod's team, on the pod or else on its namespace. The default
                      is team.
                  openCostCurrency:
                    pattern: ^[A-Z]{3}$
                    type: string
                    description: The currency in which OpenCost is set up, which its metric does not state. The
                      default is USD.
              limits:
                description: The most that an annotation or a policy can ask for. Only the cluster's policy can
                  set them.
                type: object
                properties:
                  pinning:
                    enum:
                    - Never
                    - Auto
                    - Always
                    type: string
                    description: Auto turns a request for Always into Auto; Never turns pinning off. The default
                      is Always.
                  maxDelay:
                    maxLength: 32
                    pattern: ^(0|([0-9]{1,9}(\.[0-9]{1,9})?(ms|[dhmsDHMS]))+)$
                    type: string
                    description: The longest that any pod waits, whatever its delay or deadline. By default there
                      is no limit.
                  maxSlowdownPercent:
                    maximum: 100
                    minimum: 0
                    type: number
                    description: The most that any pod is slowed to save energy. 0 turns that off. By default there
                      is no limit.
                  scalableKinds:
                    items:
                      maxLength: 317
                      pattern: ^[A-Za-z][A-Za-z0-9]*(\.[-a-z0-9.]+)?$
                      type: string
                    maxItems: 32
                    type: array
                    description: What a CarbonAwareScaler may scale beside Deployments, StatefulSets and Jobs, each
                      as Kind.group, such as Rollout.argoproj.io. The scheduler's role must allow it too.
                  enforceNamespaces:
                    items:
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    maxItems: 1000
                    type: array
                    description: The namespaces that the cluster's Observe leaves out. Their pods are under Enforce,
                      unless a policy of their own says Observe.
              prometheus:
                description: Where OpenCost's prices of nodes are read from. Only the cluster's policy can set it.
                required:
                - url
                type: object
                properties:
                  url:
                    description: The base URL, such as http://prometheus-operated.monitoring:9090.
                    maxLength: 2048
                    pattern: ^https?://[^/?# ]+(/[^?# ]*)?$
                    type: string
                  secretRef:
                    description: The Secret, in the scheduler's namespace, that holds the API key.
                    required:
                    - name
                    type: object
                    properties:
                      name:
                        description: The Secret's name.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      key:
                        description: The key within the Secret. The default is token.
                        maxLength: 253
                        pattern: ^[-._a-zA-Z0-9]+$
                        type: string
              dispatch:
                description: Makes the scheduler MultiKueue's dispatcher, even if it is empty. Kueue's multiKueue.dispatcherName
                  must be green-scheduler.io/dispatcher. Only the cluster's policy can set it.
                type: object
                properties:
                  nextClusterAfter:
                    maxLength: 32
                    pattern: ^(0|([0-9]{1,9}(\.[0-9]{1,9})?(ms|[dhmsDHMS]))+)$
                    type: string
                    description: How long the nominated clusters have to admit a Workload before the next cleanest
                      is added. It is sooner when the Workload's latest start is near. The default is 5m.
              network:
                description: What it takes to move data between grid zones. Only the cluster's policy can set it.
                type: object
                properties:
                  kwhPerGigabyte:
                    maximum: 10
                    minimum: 0
                    type: number
                    description: The energy of moving a gigabyte, half of which counts at each end. The default
                      is 0.001.
          status:
            description: What the scheduler makes of the spec.
            type: object
            properties:
              conditions:
                description: The Ready condition, and Priced for a resource that has a source of prices.
                items:
                  description: One aspect of the resource's state.
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  type: object
                  properties:
                    type:
                      description: 'Ready: whether the scheduler applies this resource. Priced: whether its source
                        of prices works.'
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    reason:
                      description: Why, in one word.
                      type: string
                    message:
                      description: Why, in one sentence.
                      type: string
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    observedGeneration:
                      type: integer
                      description: The generation of the spec that this describes.
                type: array
