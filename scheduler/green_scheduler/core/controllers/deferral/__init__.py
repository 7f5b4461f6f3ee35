"""Deferral: work that may wait starts in a cleaner hour.

controller     holds the waiting pods, turns them into requests, and releases them when the planner says
eligibility    says whether a request may wait, and gives its window
workloads      follows what that depends on: which runs have started, and which work needs which
rechecks       is the queue of pods whose eligibility must be checked again
planner        keeps a start for each request. Its docstring explains how the next four fit in
sites          finds where a request could run, and the forecast there
snapshot       is the future as one revision of the plans sees it
idle           says what a start costs in idle power, where nodes are switched off
options        lists the possible starts, prices them, and chooses one
reservations   holds room for a large pod that was released and fits nowhere
observer       explains the pods of other schedulers, which we do not hold
"""
