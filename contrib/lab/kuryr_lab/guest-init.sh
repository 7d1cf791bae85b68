#!/bin/sh
# Process 1 of a VM. The kernel's command line supplies the lab_* variables.
# shellcheck disable=SC2154
set -eu
export PATH=/usr/sbin:/usr/bin:/sbin:/bin

mount -t proc proc /proc
mount -t tmpfs -o mode=755 tmpfs /run
mkdir -p /run/lab /run/netns /run/bin /dev/pts /dev/shm
while read -r share folder; do
    [ -d "/run/shares/$share" ] || mount --mkdir -t virtiofs "$share" "/run/shares/$share"
    mount --bind "/run/shares/$share$folder" "$folder"
done <"$lab_home/shares"

mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t devpts devpts /dev/pts
# Overlays and inotify do not work on the machine's files.
for folder in /var/lib /etc/cni/net.d /dev/shm; do mount -t tmpfs tmpfs $folder; done
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
echo "$lab_name" >/proc/sys/kernel/hostname

printf '#!/bin/sh\nexec /sbin/modprobe -d "%s" "$@"\n' "$lab_kernel" >/run/bin/modprobe
chmod +x /run/bin/modprobe
echo /run/bin/modprobe >/proc/sys/kernel/modprobe
/run/bin/modprobe -a virtio_net 8021q overlay nf_conntrack

ip -batch "$lab_home/network"
mount --make-rshared /

echo "root:x:0:0::$lab_home:/bin/sh" >/run/passwd
mount --bind /run/passwd /etc/passwd
# A switch between processes is dear under emulation: let timers fire together, and let no waker be preempted.
echo 20000000 >/proc/1/timerslack_ns
chrt --batch 0 dropbear -E -s -r "$lab_home/key" -p "$lab_address:22"
touch "$lab_home/booted"
exec env --ignore-signal=CHLD sleep infinity
