"""Consolidation on a real control plane, with real controllers, both schedulers and a Redfish emulator."""
