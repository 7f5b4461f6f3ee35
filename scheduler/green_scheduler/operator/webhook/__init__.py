"""Adds our gate to the pods that may wait, in the namespaces that have opted in."""
