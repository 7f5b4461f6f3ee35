"""What was asked for: annotations, policies and their limits."""
