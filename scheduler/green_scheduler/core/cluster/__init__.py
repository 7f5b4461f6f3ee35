"""The cluster as the engine knows it: nodes as rows of numpy columns, and the pods on them."""
