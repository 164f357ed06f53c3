# shellcheck shell=bash
# Usage: bash run.sh FILE CASE
#
# Each function `case_NAME` in the other files here is one case. Lines directly above it say more:
#
#   #: with OPTIONS    for `docker run` and `pitchin run` alike
#   #: stdin TEXT      its input
#   #: exits CODE      what it must exit with under Docker, if not 0
#   #: prints TEXT     what its stdout must hold under Docker; every case has at least one
#   #: writes PATH     a file that it must leave in out/ under Docker
#
# A case prints nothing that varies, such as a time or a process id, and it waits for conditions.
# It starts as root or as `app`: a node with a range unpacks the image once for each starting user.
set -eu -o pipefail

# Repeats a command in silence until it succeeds.
await() {
    until "$@" >/dev/null 2>&1; do sleep 0.2; done
}

# Some packages' scripts say that a server failed to start, and still exit with 0.
start_service() {
    service "$1" start | tee /tmp/started
    ! grep -q fail /tmp/started
}

await_port() {
    await bash -c ": </dev/tcp/127.0.0.1/$1"
}

# Shows a command's stderr only if it fails.
quietly() {
    "$@" 2>/tmp/stderr || { cat /tmp/stderr >&2 && return 1; }
}

# Lets apt install from the image's /srv/mirror, over HTTP.
open_mirror() {
    python3 -m http.server --bind 127.0.0.1 --directory /srv/mirror 8099 >/dev/null 2>&1 &
    await curl --fail http://127.0.0.1:8099/Packages
    export DEBIAN_FRONTEND=noninteractive
    apt-get -qq update
}

# shellcheck disable=SC1090
. "${0%/*}/$1"
"case_$2"
