"""MultiKueue's external dispatcher: work goes to the worker cluster in which it emits least.

controller         follows Kueue's Workloads, nominates clusters for each, and adds more as time passes
offers             chooses the clusters to add, and how long they have to admit the Workload
workers            knows each cluster's zone and room, and what a run and its data would emit there
learned_capacity   guesses the room of a cluster whose GridZone states none
receipts           says where a Workload went, and what that saved

The hour is chosen earlier, behind Kueue's admission gate. That plan asks `workers` for the clusters, and
chooses one of them along with the start. The dispatcher then begins with that one.
"""
