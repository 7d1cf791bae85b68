#!/bin/busybox sh
# shellcheck shell=dash disable=SC2154
# The first program of a VM: mounts the machine's files as its root. The kernel's command line supplies lab_init.
set -eu
for module in /modules/*; do busybox insmod "$module"; done
busybox mount -t virtiofs root /root
busybox mount -t devtmpfs devtmpfs /root/dev
exec busybox switch_root /root "$lab_init"
