"""Consolidation: empties the nodes that a pool does not need, switches them off, and wakes them in time.

    controller   hears of changes, and gives each of the parts below its turn
    plan         which nodes could go, and what keeps each of the others
    drains       closes a node that has been unneeded for long enough, and moves its pods one by one
    machines     each node's record and its power, from closed to off and back
    waking       which closed nodes are needed again
    migration    moves a checkpointing Job's pod to a greener node

They share `movable` (which pods may be moved, and the moves under way), `seating` (where pods would fit) and
`demand` (what a pool's pods ask for, now and usually).

Only the records on the nodes must outlast the process. All else is worked out again from the cluster.
"""
