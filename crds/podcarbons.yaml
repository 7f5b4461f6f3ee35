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
                description: Pending until the pod has a node, Running from then on, and Finished once it has ended
                  or is gone.
                enum:
                - Pending
                - Deferred
                - Running
                - Finished
                type: string
              node:
                type: string
                description: The node that it was bound to.
              cpus:
                type: string
                description: The CPUs that it is pinned to, as a cpuset list. Empty when it is not pinned.
              message:
                type: string
                description: Why it runs where it does, or why it does not run.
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
