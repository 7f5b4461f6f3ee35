"""Deferral for Kueue's work, which waits behind Kueue's admission gate and so holds no quota.

controller    follows the KueueWorkloads, and reviews each when something changes. Start reading here
requests      turns a KueueWorkload and its owners into a request for the planner
gate          keeps a plan for each gated KueueWorkload, and lifts the gate in time for it
deadlines     finds the runs whose deadline is in danger, because other work is filling their queue
check         answers our AdmissionCheck, which covers the last minutes
steering      chooses the zone to which that check sends the pods
records       keeps the plan on the KueueWorkload
routes        gives the planner the room in each quota and worker cluster, and keeps count of who holds it
device_quota  works out the quota that Kueue charges for claimed devices
queue_times   learns how long each ClusterQueue takes to admit work
"""
