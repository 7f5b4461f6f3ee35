# Every node that no other zone selects draws 350 g/kWh. Put your grid's yearly mean here.
apiVersion: green-scheduler.io/v1alpha1
kind: GridZone
metadata:
  name: home
spec:
  pue: 1.2
  source:
    fixed:
      gramsPerKwh: 350
