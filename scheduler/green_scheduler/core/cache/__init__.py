"""The cluster as the engine knows it: nodes as rows of numpy columns, and indexes of the pods on them."""
