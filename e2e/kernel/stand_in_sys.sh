#!/bin/sh
# Makes a --sys-root with the machine's real devices and MADE-UP core temperatures, as coretemp would show them.
# Virtual machines have no sensors, and `auto` pins only on a node whose sensors tell its cores apart.
#
# Usage: stand_in_sys.sh FOLDER
set -eu
mkdir -p "$1"
ln -s /sys/devices "$1/devices"

sensor() { # HWMON NUMBER LABEL CELSIUS
    echo "$3" >"$1/temp$2_label"
    echo "$4"000 >"$1/temp$2_input"
    echo 100000 >"$1/temp$2_crit"
}

for topology in /sys/devices/system/cpu/cpu[0-9]*/topology; do
    read -r package <"$topology/physical_package_id"
    read -r core <"$topology/core_id"
    hwmon=$1/class/hwmon/hwmon$package
    mkdir -p "$hwmon"
    echo coretemp >"$hwmon/name"
    sensor "$hwmon" 1 "Package id $package" 60
    sensor "$hwmon" $((core + 2)) "Core $core" $((60 - core % 4 * 5))
done
