"""The custom resources. `crds/` is generated from these models."""
