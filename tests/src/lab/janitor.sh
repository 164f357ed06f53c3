# shellcheck shell=sh
# Usage: janitor FOLDER CGROUP...
#
# Holds the lab's bridge. When its standard input closes, it kills what is in the lab's cgroups,
# and removes them and the folder.
folder=$1
shift
ip link set lo up &&
    ip link add br0 type bridge mcast_snooping 0 &&
    ip link set br0 up &&
    echo ready
# Whoever reads our output may be gone by the time that we clean up.
exec >/dev/null 2>&1
read -r _

for _ in $(seq 600); do
    find "$@" -name cgroup.procs -exec cat {} + | sort -u | xargs -r kill -KILL
    find "$@" -depth -type d -exec rmdir {} +
    [ -n "$(find "$@" -maxdepth 0)" ] || exec rm -rf --one-file-system "$folder"
    sleep 0.05
done
exit 1
