# What one kind of node draws at the wall, and how fast it is beside a typical one. Put your own figures here.
apiVersion: green-scheduler.io/v1alpha1
kind: PowerProfile
metadata:
  name: r650
spec:
  nodeSelector:
    matchLabels: {node.kubernetes.io/instance-type: r650}
  idleWatts: 90
  peakWatts: 410
  pricePerHour: 0.12
  currency: EUR
  performance: {cpu: 1.2}
