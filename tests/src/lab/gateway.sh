# shellcheck shell=sh
# Usage: gateway MINIUPNPD upnp|natpmp|pcp LONGEST_LEASE
#
# Runs miniupnpd on a router of the lab, with no mappings, and lets it hear only one protocol. Only
# PCP's leases are cut to LONGEST_LEASE seconds.
set -eu
program=$1 protocol=$2 lease=$3

# One switch turns on both NAT-PMP and PCP. The first byte of a request tells them apart.
case $protocol in
upnp) upnp=yes natpmp=no filter= ;;
natpmp) upnp=no natpmp=yes filter='udp dport 5351 @th,64,8 != 0 drop' ;;
pcp) upnp=no natpmp=yes filter='udp dport 5351 @th,64,8 != 2 drop' ;;
esac

nft -f - <<RULES
table inet gateway
delete table inet gateway
table inet gateway {
    chain allowed { }
    chain mapped { }
    chain masked { }
    chain input { type filter hook input priority 0; $filter; }
    chain prerouting { type nat hook prerouting priority -101; jump mapped; }
}
RULES

cat >/run/miniupnpd.conf <<CONFIG
ext_ifname=eth0
listening_ip=lan
ipv6_disable=yes
enable_upnp=$upnp
enable_natpmp=$natpmp
secure_mode=yes
min_lifetime=1
max_lifetime=$lease
uuid=00000000-0000-4000-8000-000000000001
upnp_table_name=gateway
upnp_nat_table_name=gateway
upnp_forward_chain=allowed
upnp_nat_chain=mapped
upnp_nat_postrouting_chain=masked
allow 1024-65535 192.168.0.0/16 1024-65535
deny 0-65535 0.0.0.0/0 0-65535
CONFIG
exec "$program" -d -f /run/miniupnpd.conf -P /run/miniupnpd.pid
