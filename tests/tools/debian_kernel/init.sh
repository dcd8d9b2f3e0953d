#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first process. It makes a root on an empty disk, and hands over to `checks.sh`.
# If a step fails, the kernel panics and qemu exits.
set -eu
/bin/busybox --install -s /bin
mkdir -p /dev /disk /proc
mount -t devtmpfs none /dev
mount -t proc none /proc
read -r modules </load-order
for module in $modules; do
  insmod "/modules/$module.ko"
done
ip link set lo up

# On this kernel an overlay in a user namespace needs a real file system: tmpfs has no user xattrs.
mke2fs /dev/vda >/dev/null
mount -t ext4 /dev/vda /disk
cp -a /files/. /disk
rm -r /files
cd /disk
mkdir -p dev etc proc results sys tmp usr
chmod 755 .
chmod 1777 tmp
for folder in bin lib lib64 sbin; do
  ln -s "usr/$folder" "$folder"
done
printf '%s\n' root:x:0:0::/root:/bin/sh nobody:x:65534:65534::/nonexistent:/bin/false >etc/passwd
printf '%s\n' root:x:0: nogroup:x:65534: >etc/group

mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000,cache=loose,ro usr usr
mount -t 9p -o trans=virtio,version=9p2000.L results results
mount -t sysfs none sys
mount --move /proc proc
mount --move /dev dev
mkdir dev/pts dev/shm
mount -t devpts -o ptmxmode=666 none dev/pts
mount -t tmpfs none dev/shm
ln -s /proc/self/fd dev/fd
ln -s fd/0 dev/stdin
ln -s fd/1 dev/stdout
ln -s fd/2 dev/stderr
exec switch_root /disk /bin/bash /checks.sh
