# Bare metal under Metal3: switches each emptied node off through its BareMetalHost. It needs no BMC password.
apiVersion: green-scheduler.io/v1alpha1
kind: ConsolidationPolicy
metadata:
  name: workers
spec:
  nodeSelector:
    matchLabels: {pool: workers}
  power:
    bootTime: 8m
    metal3: {namespace: metal3}
