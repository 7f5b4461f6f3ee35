# Generated from the models in green_api.resources by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podcarbons.green-scheduler.io
spec:
  group: green-scheduler.io
  scope: Namespaced
  names:
    kind: PodCarbon
    plural: podcarbons
    singular: podcarbon
    categories:
    - green
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {}
    additionalPrinterColumns:
    - name: Phase
      type: string
      jsonPath: .status.phase
      priority: 0
    - name: Node
      type: string
      jsonPath: .status.node
      priority: 0
    - name: CPUs
      type: string
      jsonPath: .status.cpus
      priority: 0
    - name: Planned
      type: string
      jsonPath: .status.plannedStart
      priority: 0
    - name: Joules
      type: number
      jsonPath: .status.energyJoules
      priority: 0
    - name: Grams
      type: number
      jsonPath: .status.carbonGrams
      priority: 0
    - name: Saved
      type: number
      jsonPath: .status.savedGrams
      priority: 0
    - name: Source
      type: string
      jsonPath: .status.source
      priority: 0
    - name: Cost
      type: number
      jsonPath: .status.cost
      priority: 0
    - name: Currency
      type: string
      jsonPath: .status.currency
      priority: 0
    - name: Price
      type: string
      jsonPath: .status.priceKind
      priority: 0
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
      priority: 0
    - name: Cluster
      type: string
      jsonPath: .status.cluster
      priority: 1
    - name: Expected%
      type: number
      jsonPath: .status.expectedSavingPercent
      priority: 1
    - name: Would save
      type: number
      jsonPath: .status.wouldSaveGrams
      priority: 1
    - name: Message
      type: string
      jsonPath: .status.message
      priority: 1
    schema:
      openAPIV3Schema:
        description: The scheduler's receipt for the pod of the same name. It outlives the pod by a day. On MultiKueue's
          manager, a Workload that was dispatched has one too.
        type: object
        properties:
          status:
            description: What was decided for the pod, and what it cost and saved.
            required:
            - podUID
            - phase
            type: object
            properties:
              podUID:
                description: The pod or Workload that this describes. A later one of the same name takes the record
                  over.
                type: string
              phase:
                description: Deferred while it waits for a cleaner hour, Pending while it waits for anything else,
                  Running once it has a node or a worker cluster, and Finished once it has ended or is gone.
                enum:
                - Pending
                - Deferred
                - Running
                - Finished
                type: string
              observed:
                type: boolean
                description: 'True under a policy in Observe mode: the plan and the candidates are what would have
                  been chosen.'
              plannedStart:
                format: date-time
                type: string
                description: When it was planned to start. Absent if it was not to wait.
              latestStart:
                format: date-time
                type: string
                description: The latest start that its delay and deadlines allowed.
              expectedSavingPercent:
                type: number
                description: How much less carbon the forecast gave for the planned start than for starting when
                  it was planned.
              expectedSavingGrams:
                type: number
                description: The same in grams, estimated from its CPU request and expected run time.
              node:
                type: string
                description: The node that it was bound to.
              cpus:
                type: string
                description: The CPUs that it is pinned to, as a cpuset list. Empty when it is not pinned.
              message:
                type: string
                description: Why it runs when and where it does, or why it does not run. The latest change to its
                  pin follows.
              when:
                type: string
                description: The sentence that says when it starts, and why.
              where:
                type: string
                description: The sentence that says why it has its node, or has none.
              cores:
                type: string
                description: The sentence that says which CPUs it is pinned to, or why it is not, as of the latest
                  change.
              power:
                type: string
                description: The sentences that say what is limited, or why nothing is, and what the limits have
                  cost and saved. Absent if the pod allows no slowdown.
              gpuPowerLimitWatts:
                type: integer
                description: The latest limit that was in force on each of its GPUs. It stays when the limit is
                  lifted.
              cpuClockLimitMhz:
                type: integer
                description: The same for the clock of its cores.
              slowdownPercent:
                type: number
                description: How much longer its work has taken than with no limit.
              slowdownSource:
                enum:
                - Measured
                - Estimated
                type: string
                description: Measured if the slowdown comes from its reported progress, and Estimated if from a
                  curve.
              candidates:
                items:
                  description: A node that the pod fitted.
                  required:
                  - node
                  - score
                  type: object
                  properties:
                    node:
                      description: The node's name.
                      type: string
                    score:
                      description: Its score for this pod. The highest wins.
                      type: number
                    estimatedGramsPerHour:
                      type: number
                      description: What the pod would add there. Absent without the node's power curve or grid intensity.
                type: array
                description: The chosen node, and then the runners-up.
              isWorkload:
                type: boolean
                description: True if this describes no pod, but a Workload on MultiKueue's manager.
              nominatedClusters:
                items:
                  type: string
                type: array
                description: The worker clusters that may admit it, until one has.
              cluster:
                type: string
                description: The worker cluster that admitted it. Its footprint is on the receipts of its pods there.
              clusters:
                items:
                  description: A worker cluster that could take the Workload, and whose grid has data.
                  required:
                  - cluster
                  - zone
                  - estimatedGrams
                  type: object
                  properties:
                    cluster:
                      description: The name of its MultiKueueCluster.
                      type: string
                    zone:
                      description: Its GridZone.
                      type: string
                    estimatedGrams:
                      description: What the whole run would add there, with the moving of its data.
                      type: number
                    transferGrams:
                      type: number
                      description: The part of that which is for moving its data.
                type: array
                description: What its run emits in each worker cluster, the least first.
              baseline:
                type: string
                description: What its saving is compared with.
              baselineGrams:
                type: number
                description: What that would have emitted. An estimate.
              owner:
                type: string
                description: Its controller, as in Job/nightly-29000000. Absent if it has none.
              ownerUID:
                type: string
                description: That controller's UID, which tells it from a later one of the same name.
              workload:
                type: string
                description: Its top owner, as in CronJob/nightly, under which the totals count it.
              team:
                type: string
                description: The team under which the totals count it.
              requestedCpus:
                type: number
                description: Its CPU request, by which it shares in the node's idle energy.
              heldGpus:
                type: number
                description: How many of the node's GPUs it holds. A slice, or a turn on a shared GPU, is a fraction.
              energyJoules:
                type: number
                description: 'Its energy at the node: active energy by CPU time, idle energy by CPU request, and
                  its GPUs''. While the pod runs, the figures are written every five minutes.'
              cpuSeconds:
                type: number
                description: The CPU time that it used.
              carbonGrams:
                type: number
                description: That energy times PUE and the grid's average intensity at the time. Absent where none
                  is known.
              isCarbonPartial:
                type: boolean
                description: True if the carbon leaves out energy for which no intensity was known.
              marketGrams:
                type: number
                description: The same by the zone's market-based factor, if it states one.
              embodiedGrams:
                type: number
                description: Its share of the carbon of making the node, by CPU request and time. Always an estimate.
              cost:
                type: number
                description: Its share of its node's price, by what it requests, and its electricity. Absent if
                  neither has a price, or if they are in different currencies.
              currency:
                type: string
                description: The currency of cost.
              costByCurrency:
                additionalProperties:
                  type: number
                type: object
                description: Stands in place of cost where there are several currencies, which are never added.
              priceKind:
                enum:
                - Stated
                - List
                - StandIn
                type: string
                description: Stated if the prices are yours or OpenCost's, List for a cloud's list price, and StandIn
                  for an estimate of one.
              isCostPartial:
                type: boolean
                description: True if the cost leaves out time in which the node or its electricity had no price.
              savedByTimeGrams:
                type: number
                description: An estimate, against the same energy from its submission on. Negative if waiting emitted
                  more.
              savedByPlaceGrams:
                type: number
                description: An estimate, against the same work on the mean node or worker cluster that fitted.
                  Negative if its own is worse.
              savedByPowerLimitsJoules:
                type: number
                description: An estimate, against the same work with no limit. It is net of what the rest of the
                  machine drew in the time that was lost, and negative if the limits cost energy.
              savedByPowerLimitsGrams:
                type: number
                description: The same in carbon. It also counts that the work would have been done earlier.
              savedGrams:
                type: number
                description: The sum of the savings by time, place and power limits. It is never taken off carbonGrams.
              transferGrams:
                type: number
                description: 'For a pod that only copied data: an estimate of what the network, or the far end,
                  emitted for its part. It is outside the cluster, and so neither in carbonGrams nor in the totals.'
              savedInTransferGrams:
                type: number
                description: What its wait saved of that, against the same copy from its submission on. It is not
                  in savedGrams.
              wouldSaveByTimeGrams:
                type: number
                description: Under Observe, what the energy that it really used would have saved at plannedStart.
                  An estimate.
              wouldSaveByPlaceGrams:
                type: number
                description: Under Observe, what the node that we would have chosen would have saved against its
                  own.
              wouldSaveByPowerLimitsGrams:
                type: number
                description: Under Observe, what the limit that its card's curve suggests would have saved.
              wouldSaveGrams:
                type: number
                description: The sum of those three. Nothing was saved, so it is not in savedGrams.
              wouldSaveIntensity:
                enum:
                - Forecast
                - Actual
                type: string
                description: What the saving by time goes by. It turns Actual an hour after the pod would have ended.
              source:
                enum:
                - Measured
                - Estimated
                type: string
                description: Measured if at least 95% of the energy was, and no gap in the grid's data had to be
                  filled.
              measuredPercent:
                type: number
                description: How much of the energy was measured.
              basis:
                type: string
                description: Where the watts, the CPU use, the intensity and the prices came from, and what is left
                  out.
              startedAt:
                format: date-time
                type: string
                description: When it got its node, from which moment its figures count.
              finishedAt:
                format: date-time
                type: string
                description: When the scheduler saw it end. The record is deleted a day later.
