#!/bin/bash
# PID 1 of the throwaway node: hides the host from the kubelet, then waits for standard input to close.
# When it ends, the kernel ends every process and mount of the node. Only isolate.sh may start it.
set -euo pipefail
disk=$1
shift
[[ $$ == 1 ]] || { echo "init.sh must be PID 1 of new namespaces" >&2; exit 1; }

read -r pid_on_host _ </proc/self/stat
mount -t proc proc /proc

mount -t sysfs -o ro sysfs /sys
mount -t tmpfs tmpfs /sys/fs/cgroup
while IFS=: read -r _ controllers _; do
    [[ $controllers ]] || continue
    hierarchy=/sys/fs/cgroup/${controllers#name=}
    mkdir "$hierarchy"
    mount -t cgroup -o "$controllers" cgroup "$hierarchy"
    if [[ $controllers == *,* ]]; then
        for controller in ${controllers//,/ }; do
            ln -s "$hierarchy" "/sys/fs/cgroup/$controller"
        done
    fi
done </proc/self/cgroup

mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs /var/log
mount --bind "$disk" /var/lib

# Only the network's sysctls belong to the namespace. The others are the host's, and become read-only.
mount --bind /proc/sys/net /proc/sys/net
mount --rbind /proc/sys /proc/sys
mount -o remount,bind,ro /proc/sys
# The kubelet insists on these values, so it is shown plain files that hold them.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    stand_in=$(mktemp -p /run)
    echo "${setting#*=}" >"$stand_in"
    mount --bind "$stand_in" "/proc/sys/${setting%=*}"
done

mount --make-rshared /

ip link set lo up
for address in "$@"; do
    ip address add "$address/32" dev lo
done

echo "$pid_on_host"
# While bash waits for a child it also reaps the orphans, such as containerd's shims.
cat >/dev/null
exit 0
