#!/bin/sh
# Process 1 of a VM until systemd takes over. The kernel's command line supplies the lab_* variables.
# systemd writes all over its root, so that is an overlay: the machine's files below, and the VM's own disk above.
# shellcheck disable=SC2154
set -eu
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
root=/run/root disk=/run/disk programs=/run/shares/programs

mount -t proc proc /proc
mount -t tmpfs -o mode=755 tmpfs /run
modprobe -d "$lab_kernel" -a overlay virtio_blk virtio_net
for share in root programs live; do mount --mkdir -t virtiofs $share /run/shares/$share; done
mount -t overlay -o "lowerdir=$programs$lab_systemd/usr:$programs$lab_kernel:$programs/usr" overlay /usr

[ -e "$lab_home/seeded" ] || mkfs.ext4 -q /dev/vda
mount --mkdir -t ext4 /dev/vda $disk
mkdir -p $disk/root $disk/work $disk/var/lib $disk/var/log $disk/var/tmp
mount --mkdir -t overlay -o lowerdir=/run/shares/root,upperdir=$disk/root,workdir=$disk/work overlay $root

if [ ! -e "$lab_home/seeded" ]; then
    # Nothing that the machine is set up to run may run here.
    for name in systemd udev NetworkManager sysctl.d sysctl.conf modules modules-load.d fstab hostname machine-id; do
        rm -rf "${root:?}/etc/$name"
    done
    rm -f $root/.dockerenv # by which systemd would take the VM for a container
    cp -a "$lab_home/seed/." $root
    sed -i "s|^root:.*|root:x:0:0::$lab_home:/bin/sh|" $root/etc/passwd
    ln -s /run $disk/var/run
    touch "$lab_home/seeded"
fi

mount --bind /usr $root/usr
mount --bind $disk/var $root/var
while read -r share folder; do mount --bind "/run/shares/$share$folder" "$root$folder"; done <"$lab_home/shares"
ip -batch "$lab_home/network"
# A switch between processes is dear under emulation: let timers fire together, and let no waker be preempted.
echo 20000000 >/proc/1/timerslack_ns

mount --move /dev $root/dev
mount --move /proc $root/proc
cd $root
pivot_root . mnt
umount --lazy /mnt
exec chrt --batch 0 /usr/lib/systemd/systemd
