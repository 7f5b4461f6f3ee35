"""Device claims (dynamic resource allocation)."""
