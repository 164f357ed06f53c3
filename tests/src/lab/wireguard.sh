# shellcheck shell=sh
# Usage: wireguard FOLDER ADDRESS
#
# Gives a host of the lab the interface wg0, with the programs in FOLDER, and prints its public key.
# ADDRESS is what `ip address add` takes.
set -eu
PATH=$1:$PATH
# It goes to the background once the interface is there.
wireguard-go wg0 </dev/null >/dev/null 2>&1
wg genkey | wg set wg0 listen-port 51820 private-key /dev/stdin
# shellcheck disable=SC2086 # It may be several words.
ip address add $2 dev wg0
ip link set wg0 multicast off up
wg show wg0 public-key
