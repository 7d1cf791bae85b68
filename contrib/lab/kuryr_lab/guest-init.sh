#!/bin/sh
# Process 1 of a VM. The kernel's command line supplies the lab_* variables.
# shellcheck disable=SC2154
set -eu
export PATH=/usr/sbin:/usr/bin:/sbin:/bin

mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mkdir -p /dev/pts /dev/shm
mount -t devpts devpts /dev/pts
# Sockets, overlays and inotify do not work on the machine's files.
for folder in /run /var/lib /etc/cni/net.d /dev/shm; do mount -t tmpfs tmpfs $folder; done
mkdir -p /run/lab /run/netns /run/lib/modules /run/bin
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
echo "$lab_name" >/proc/sys/kernel/hostname

mount --bind /usr/lib/uml/modules /run/lib/modules
printf '#!/bin/sh\nexec /sbin/modprobe -d /run "$@"\n' >/run/bin/modprobe
chmod +x /run/bin/modprobe
echo /run/bin/modprobe >/proc/sys/kernel/modprobe
/run/bin/modprobe -a 8021q ipv6 overlay nf_conntrack

# This kernel's nftables has no ip family.
for tool in iptables ip6tables; do
    for suffix in "" -save -restore; do ln -s /usr/sbin/xtables-legacy-multi "/run/bin/$tool$suffix"; done
done

# kubelet does not start without a clock speed, which this kernel does not report.
{ cat /proc/cpuinfo && printf 'cpu MHz\t: 1000.0\n'; } >/run/cpuinfo
mount --bind /run/cpuinfo /proc/cpuinfo

ip -batch "$lab_home/network"
mount --make-rshared /

echo "root:x:0:0::$lab_home:/bin/sh" >/run/passwd
mount --bind /run/passwd /etc/passwd
dropbear -E -s -r "$lab_home/key" -p "$lab_address:22"
exec env --ignore-signal=CHLD sleep infinity
