# shellcheck shell=sh
# Usage: sh -c "$(cat engine.sh)" engine docker|podman FOLDER CGROUP
#
# The first process of a PID and mount namespace. It starts an engine whose state is all in FOLDER,
# and leaves when its standard input closes, which ends the engine, its containers and its mounts.
set -eu
kind=$1 folder=$2 cgroup=$3
export HOME="$folder" TMPDIR="$folder"
# Podman's monitor drops a file where it was started.
cd "$folder"
unset XDG_RUNTIME_DIR DBUS_SESSION_BUS_ADDRESS
for shared in /run /dev/shm /var/lib/containers /etc/docker /etc/cni /opt; do
    if [ -d $shared ]; then mount -t tmpfs tmpfs $shared; fi
done

case $kind in
docker)
    echo '{}' >"$folder/daemon.json"
    command -v dockerd >/dev/null || { echo "install the package docker.io" >&2; exit 1; }
    dockerd --config-file "$folder/daemon.json" --host "unix://$folder/engine.sock" \
        --data-root "$folder/data" --exec-root /run/docker --pidfile /run/docker.pid \
        --iptables=false --bridge=none --ip-forward=false --ip-masq=false \
        --exec-opt native.cgroupdriver=cgroupfs --cgroup-parent "/$cgroup" &
    ;;
podman)
    command -v podman >/dev/null || { echo "install the packages podman and runc" >&2; exit 1; }
    # crun refuses a host with both versions of cgroups, and the default ulimits may be more than
    # the tests are allowed to raise theirs to.
    cat >"$folder/containers.conf" <<END
[containers]
# Nothing uses this proxy, and no job may see it.
env = ["PATH=/usr/sbin:/usr/bin:/sbin:/bin", "ftp_proxy=http://owner:owners-password@127.0.0.1:9"]
default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
events_logfile_path = "$folder/events.log"
END
    CONTAINERS_CONF="$folder/containers.conf" podman --root "$folder/data" --storage-driver overlay \
        system service --time 0 "unix://$folder/engine.sock" &
    ;;
esac
read -r _ || true
