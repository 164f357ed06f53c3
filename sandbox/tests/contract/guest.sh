#!/bin/sh
# Boots a guest with cgroups of version 2, in which the suite runs.
# Usage: guest.sh PARTS SUITE PROBE; what the guest prints goes to ./console.
set -eu
PATH=$PATH:/usr/sbin:/sbin
parts=$1 suite=$2 probe=$3

mkdir -p root/bin root/dev root/etc root/proc root/root root/sys root/tmp root/var/tmp
# shellcheck disable=SC2046 # The libraries' paths hold no spaces.
cp -L --parents $(ldd "$suite" | grep -o '/[^ ]*') root
cp /bin/busybox root/bin
cp "$probe" root/probe
strip -o root/suite "$suite"
modprobe --dirname "$parts" --set-version "$(ls "$parts/lib/modules")" --show-depends \
    --all virtio_mmio virtio_blk ext4 overlay | awk '/^insmod/ && !seen[$2]++ { print $2 }' >modules
mkdir root/modules
while read -r module; do
    cp "$module" root/modules
    echo "insmod /modules/${module##*/}"
done <modules >root/load

cat >root/init <<'INIT'
#!/bin/busybox sh
set -e
/bin/busybox --install -s /bin
# No process can pivot away from the initramfs itself, but it can from a mount of it.
[ -e /bound ] || { touch /bound; mount --bind / /root; cd /root; mount --move . /; exec chroot . /init; }
mount -t devtmpfs dev /dev
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t cgroup2 -o nsdelegate cgroup /sys/fs/cgroup
sh /load
mount -t ext4 /dev/vda /var/tmp
chmod 1777 /var/tmp
ip link set lo up
CONTRACT_PROBE=/probe /suite --color never --test-threads 2 || true
reboot -f
INIT
chmod -R a+rX root && chmod +x root/init
(cd root && find . | busybox cpio -o -H newc) >initramfs
mke2fs -q -t ext4 -O ^has_journal disk 2g

# An emulated guest cannot time its own clock on a busy host.
khz=$(awk '/^cpu MHz/ { print int($4 * 1000); exit }' /proc/cpuinfo)
exec timeout 3000 qemu-system-x86_64 -machine microvm,acpi=on,rtc=on -accel tcg -cpu max,la57=off -m 1024 \
    -nodefaults -no-reboot -display none -serial file:console -kernel "$parts/boot/vmlinuz" -initrd initramfs \
    -append "console=ttyS0 loglevel=1 panic=-1 reboot=t cgroup_no_v1=all tsc=reliable tsc_early_khz=$khz" \
    -drive id=disk,if=none,file=disk,format=raw,cache=unsafe -device virtio-blk-device,drive=disk
