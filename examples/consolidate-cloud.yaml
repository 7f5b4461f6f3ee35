# A cloud: empties the nodes that are not needed, and leaves them for Cluster Autoscaler to remove.
apiVersion: green-scheduler.io/v1alpha1
kind: ConsolidationPolicy
metadata:
  name: workers
spec:
  nodeSelector:
    matchLabels: {pool: workers}
  headroomPercent: 10
  minNodes: 3   # no fewer than the node groups' own minimum, or emptied nodes would stay and be paid for
