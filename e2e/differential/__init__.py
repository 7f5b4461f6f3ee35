"""Gives the same random clusters and pods to our scheduler and to kube-scheduler, and compares."""
