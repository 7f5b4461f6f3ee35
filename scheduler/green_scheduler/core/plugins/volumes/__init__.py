"""Persistent volumes: where a pod's claims can be served, and the wait for them before its Binding."""
