"""The work that goes on beside scheduling. No controller imports another."""
