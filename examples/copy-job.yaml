# A backup to Spain, which waits until this cluster's grid and the Spanish one are cleanest together. The zone's
# data is from Energy-Charts.info (Fraunhofer ISE), under CC BY 4.0.
apiVersion: green-scheduler.io/v1alpha1
kind: GridZone
metadata:
  name: es
spec:
  remote: true # It supplies none of this cluster's nodes.
  source:
    energyCharts:
      country: es
---
apiVersion: batch/v1
kind: Job
metadata:
  name: backup
  annotations:
    green-scheduler.io/copy-to-zone: es
    green-scheduler.io/data-gigabytes: "500"
    green-scheduler.io/max-delay: 24h
    green-scheduler.io/runtime: 1h
spec:
  template:
    spec:
      schedulerName: green
      restartPolicy: Never
      containers:
        - name: backup
          image: busybox:1.37
          command: [sleep, "3600"]
          resources:
            limits: {cpu: "1", memory: 64Mi}
