"""A small Kubernetes client on aiohttp: list, watch and write."""
