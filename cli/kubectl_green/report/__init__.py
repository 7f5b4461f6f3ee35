"""`kubectl green report`: the stored totals, summed for a period."""
