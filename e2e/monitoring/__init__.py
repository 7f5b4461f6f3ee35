"""The dashboard and the alerts, on a real Prometheus."""
