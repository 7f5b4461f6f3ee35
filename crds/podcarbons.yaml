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
    - name: Planned start
      type: string
      jsonPath: .status.plannedStart
      priority: 0
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
      priority: 0
    - name: Message
      type: string
      jsonPath: .status.message
      priority: 1
    schema:
      openAPIV3Schema:
        description: The scheduler's receipt for the pod of the same name. It outlives the pod by a day.
        type: object
        properties:
          status:
            description: What was decided for the pod.
            required:
            - podUID
            - phase
            type: object
            properties:
              podUID:
                description: The pod that this describes. A later pod of the same name takes the record over.
                type: string
              phase:
                description: Deferred while it waits for a cleaner hour, Pending while it waits for anything else,
                  Running once it has a node, and Finished once it has ended or is gone.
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
                description: Why it runs when and where it does, or why it does not run.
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
              finishedAt:
                format: date-time
                type: string
                description: When the scheduler saw it end. The record is deleted a day later.
