"""A thermal and power model of a machine, written out as the files that the real agent reads.

It shares no code with the agent or the scheduler, so that it can judge them. Its figures are plausible
for each kind of machine, but are not measurements of any.
"""
