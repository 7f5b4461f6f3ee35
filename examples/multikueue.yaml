# On MultiKueue's manager, whose configuration says: multiKueue: {dispatcherName: green-scheduler.io/dispatcher}
# The data is from Energy-Charts.info (Fraunhofer ISE), under CC BY 4.0.
apiVersion: green-scheduler.io/v1alpha1
kind: GridZone
metadata:
  name: france
spec:
  clusters:
    - name: paris # a MultiKueueCluster
      capacity: {cpu: 512, nvidia.com/gpu: 32} # optional: its quota for this manager's work
  pue: 1.3
  source:
    energyCharts: {country: fr}
---
apiVersion: green-scheduler.io/v1alpha1
kind: GridZone
metadata:
  name: germany
spec:
  nodeSelector: {} # The manager's own nodes are here too, and so by default is a Job's data.
  clusters:
    - name: frankfurt
  pue: 1.2
  source:
    energyCharts: {country: de}
---
apiVersion: green-scheduler.io/v1alpha1
kind: CarbonPolicy
metadata:
  name: default
  namespace: green-system
spec:
  dispatch:
    nextClusterAfter: 5m
