"""`kubectl green rightsize`: proposes requests from the history of use. It only reads the cluster.

`workloads` reads the templates and what bears on them, and `history` the use. `proposal` fits the core's
recommendations to each workload, with `autoscalers` for its targets. `freed` counts what that frees, `run`
ties these together, and `output` prints the table and the patch.
"""
