"""The replay across MultiKueue's worker clusters. The scheduler's own engine is the gate and the dispatcher.

`setup.py` reads the clusters and names the policies, `run.py` replays one policy on the model of Kueue, and
`results.py` works out what each schedule emitted.
"""
