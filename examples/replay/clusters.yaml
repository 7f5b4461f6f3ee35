# Two worker clusters for `kubectl green simulate --clusters`, as the GridZones on their manager list them.
# The zone `sunny` takes its data from `--grid sunny=FILE`, and the manager is in it too. It is all made up.
kind: GridZone
metadata: {name: sunny}
spec:
  nodeSelector: {}
  pue: 1.2
  clusters:
    - {name: south, capacity: {cpu: 24}}
---
kind: GridZone
metadata: {name: steady}
spec:
  source: {fixed: {gramsPerKwh: 350}}
  pue: 1.2
  clusters:
    - {name: north, capacity: {cpu: 32}}
