# shellcheck shell=sh
# Usage: host NAME NUMBER SWITCH_PID BINARY FOLDER
#
# Sets up a host's namespaces, and holds them until its standard input closes.
set -eu
name=$1 number=$2 switch=$3 binary=$4 folder=$5
printf %s "$name" >/proc/sys/kernel/hostname

# The checkout may be closed to other users.
if [ -n "$(find -L "$binary" -perm -o+rx)" ]; then
    : >"$folder/bin/pitchin"
    mount --bind "$binary" "$folder/bin/pitchin"
else
    install -m 755 "$binary" "$folder/bin/pitchin"
fi
# The sockets here lead out of the namespace: to a resolver, an engine, a service manager.
mount -t tmpfs -o mode=755 tmpfs /run

ip link set lo up
ip link add eth0 type veth peer name "port$number" netns "$switch"
nsenter --net --target "$switch" ip link set "port$number" master br0 up
ip link set eth0 addrgenmode none up
ip address add "10.77.0.$number/24" dev eth0
ip route add 224.0.0.0/4 dev eth0
echo ready
read -r _
