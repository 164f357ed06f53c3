# shellcheck shell=sh
# Usage: systemd USER NAME
#
# Runs USER's own systemd, in a mount namespace that the caller has made, until that exits.
set -eu
user=$1 own=/sys/fs/cgroup/$2
mkdir -p /run/systemd/system "$XDG_RUNTIME_DIR"
chown "$user" "$XDG_RUNTIME_DIR"
# What this machine starts for each of its users stays out.
[ ! -d /etc/systemd/user ] || mount -t tmpfs -o mode=755 tmpfs /etc/systemd/user
set -- setpriv --reuid "$user" --regid "$user" --clear-groups \
    env USER=lab /lib/systemd/systemd --user --log-target=console --log-level=warning
[ ! -e /sys/fs/cgroup/cgroup.controllers ] || exec "$@"

# The lab's cgroups are of version 1. systemd gets one of version 2, which has no controller.
if [ -e /sys/fs/cgroup/unified/cgroup.procs ]; then
    mount --bind /sys/fs/cgroup/unified /sys/fs/cgroup
else
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
fi
mkdir "$own"
trap 'find "$own" -depth -type d -exec rmdir {} +' EXIT
chown -R "$user" "$own"
(echo 0 >"$own/cgroup.procs" && exec "$@")
