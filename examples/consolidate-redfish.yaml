# Bare metal: empties the nodes that are not needed, and switches them off through their BMCs.
# kubectl -n green-system create secret generic bmc --from-literal=username=YOU --from-literal=password=YOURS
# kubectl -n green-system annotate secret bmc 'green-scheduler.io/allowed-hosts=*.bmc.example.com'
apiVersion: green-scheduler.io/v1alpha1
kind: ConsolidationPolicy
metadata:
  name: workers
spec:
  nodeSelector:
    matchLabels: {pool: workers}
  headroomPercent: 20   # of the running nodes' room is kept free, so that new pods need not wait for a boot
  minNodes: 2
  after: 10m            # how long a node must have been unneeded
  power:
    bootTime: 5m        # from power on to Ready
    redfish:
      secretRef: {name: bmc}
      urlTemplate: https://{node}.bmc.example.com/redfish/v1/Systems/1
      systems:          # the nodes that do not follow the template
        gpu-1: https://rack7-slot3.bmc.example.com/redfish/v1/Systems/System.Embedded.1
