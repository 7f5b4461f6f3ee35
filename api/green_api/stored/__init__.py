"""The versioned formats that the scheduler stores in the cluster, and that the plugin reads."""
