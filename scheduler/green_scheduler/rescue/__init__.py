"""Starts pods and gives things back when no scheduler runs. `green-release` and `kubectl green` share this.

A release first takes the scheduler's lease (`lease`). It then runs an engine of its own in the rescue mode,
tells it which pods to start, and sends the Bindings (`placing`). `give_back` chooses those pods, and undoes
pins and scaling. `nodes` wakes the nodes that consolidation has closed or switched off.
"""
