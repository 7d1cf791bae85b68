#!/bin/sh
# Process 1 of a host: gives it its own view of the machine, then holds its namespaces.
# Usage: host-init.sh NAME FOLDER
set -eu
name=$1 home=$2

# /proc is still the machine's, so this is the process as the machine knows it.
read -r stat </proc/self/stat

mount -t proc proc /proc
echo "$name" >/proc/sys/kernel/hostname
ip link set lo up
sysctl -qw net.ipv4.ip_forward=0

# A sysfs that shows this host's links, with the machine's cgroups carried over.
mkdir "$home/cgroup"
mount --rbind /sys/fs/cgroup "$home/cgroup"
mount -t sysfs sysfs /sys
mount --move "$home/cgroup" /sys/fs/cgroup

cover() { # FILE CONTENT
    copy=$(mktemp -p "$home")
    echo "$2" >"$copy"
    chmod 644 "$copy"
    mount --bind "$copy" "$1"
}

# kubelet would change these settings for the whole machine; show it the values that it wants.
cover /proc/sys/vm/overcommit_memory 1
cover /proc/sys/vm/panic_on_oom 0
cover /proc/sys/kernel/panic 10
cover /proc/sys/kernel/panic_on_oops 1
cover /proc/sys/kernel/keys/root_maxkeys 1000000
cover /proc/sys/kernel/keys/root_maxbytes 25000000
# The machine's name servers are out of reach, and asking them would only cause waits.
[ ! -e /etc/resolv.conf ] || cover /etc/resolv.conf ""
cover /etc/hosts "127.0.0.1 localhost $name"

mount -t tmpfs -o mode=755 tmpfs /run
for folder in /var/lib /var/log /etc/cni /opt/cni; do
    mkdir -p "$folder" "$home$folder"
    mount --bind "$home$folder" "$folder"
done
mkdir -p /run/lab /run/netns /run/openvswitch /run/ovn /etc/cni/net.d /opt/cni/bin
ln -s /usr/lib/cni/* /opt/cni/bin/
mount --make-rshared / # with this host's pods, not with the machine

echo "$stat" >"$home/stat"
# With SIGCHLD ignored, the kernel reaps the orphans that come to process 1.
exec env --ignore-signal=CHLD sleep infinity
