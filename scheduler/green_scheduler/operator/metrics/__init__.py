"""What the scheduler serves to Prometheus and to the kubelet's probes."""
