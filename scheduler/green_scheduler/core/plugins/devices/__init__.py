"""Device claims (dynamic resource allocation). `plugin.py` has the phases, and says where the rest is."""
