"""NVIDIA GPUs: what each draws, and for whom."""
