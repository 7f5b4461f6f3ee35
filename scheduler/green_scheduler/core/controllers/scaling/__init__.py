"""How many replicas a workload runs, by the grid."""
