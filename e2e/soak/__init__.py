"""Pod churn on a cluster whose programs are killed at random."""
