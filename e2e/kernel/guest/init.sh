#!/bin/busybox sh
# PID 1 of the guest. It mounts the host's files read-only and offers a shell on the second serial port.
set -e
busybox mkdir /host /proc
busybox mount -t proc proc /proc # through which busybox finds its own commands
for module in /modules/*; do
    insmod "$module"
done

mount -t 9p -o trans=virtio,version=9p2000.L,ro,cache=loose,msize=512000 host /host
mount -t proc proc /host/proc
mount -t sysfs sysfs /host/sys
mount -t cgroup2 cgroup2 /host/sys/fs/cgroup
mount -t devtmpfs devtmpfs /host/dev
mount -t tmpfs tmpfs /host/run

ip link set lo up
ip link set eth0 up
ip address add 10.0.2.15/24 dev eth0

exec <>/host/dev/ttyS1 >&0
stty raw -echo
echo booted
# While this shell waits, it reaps the processes that tests kill.
chroot /host busybox sh /dev/ttyS1
exit 1
