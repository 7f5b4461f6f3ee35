"""Head-of-line blocking and backfill, for the queue orders other than Arrival."""
