#!/bin/bash
# Holds the namespaces and cgroups of a throwaway node until standard input closes, then removes them.
# Whoever holds the other end of that pipe can die in any way, and nothing stays behind.
#
# Usage: isolate.sh NAME ADDRESS...
# Prints the node's PID 1 as the host numbers it, for nsenter.
set -euo pipefail
name=$1
shift

disk=$(mktemp --directory --tmpdir "$name.XXXXXX")
cgroups=()

clean_up() {
    for cgroup in "${cgroups[@]}"; do
        # The kernel takes a moment to let go of a cgroup whose processes have just ended.
        for _ in {1..100}; do
            find "$cgroup" -depth -type d -delete 2>/dev/null && break
            sleep 0.1
        done
    done
    rm -rf --one-file-system "$disk"
}
trap clean_up EXIT

while IFS=: read -r _ controllers path; do
    [[ $controllers ]] || continue
    cgroup=/sys/fs/cgroup/${controllers#name=}${path%/}/$name
    mkdir "$cgroup"
    cgroups+=("$cgroup")
    if [[ -e $cgroup/cpuset.cpus ]]; then
        cat "$cgroup/../cpuset.cpus" >"$cgroup/cpuset.cpus"
        cat "$cgroup/../cpuset.mems" >"$cgroup/cpuset.mems"
    fi
    # The tests measure how fast pods run, so the host's other work must not get in their way.
    # This is the most that the kernel allows: a light pod gets only its small part of it.
    [[ ! -e $cgroup/cpu.shares ]] || echo 262144 >"$cgroup/cpu.shares"
done </proc/self/cgroup

(
    # The cgroups that we are in become the root of the new cgroup namespace.
    for cgroup in "${cgroups[@]}"; do
        echo $BASHPID >"$cgroup/cgroup.procs"
    done
    exec unshare --net --mount --propagation private --pid --fork --kill-child --cgroup --uts --ipc \
        bash "$(dirname "$0")/init.sh" "$disk" "$@"
)
