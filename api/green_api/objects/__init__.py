"""The parts of built-in Kubernetes objects that we read. Fields that are not named cost nothing to decode."""
