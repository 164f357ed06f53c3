//! The router through which this computer reaches the internet.

use std::net::Ipv4Addr;

/// The next hop of the default IPv4 route, if it has one. This blocks.
pub fn default_gateway() -> Option<Ipv4Addr> {
    next_hop().filter(|ip| !ip.is_unspecified())
}

#[cfg(windows)]
use crate::windows::default_next_hop as next_hop;

#[cfg(unix)]
fn next_hop() -> Option<Ipv4Addr> {
    if cfg!(target_os = "macos") {
        let mut route = std::process::Command::new("/sbin/route");
        let report = route.args(["-n", "get", "default"]).output().ok()?;
        read_route_report(&String::from_utf8_lossy(&report.stdout))
    } else {
        read_route_table(&std::fs::read_to_string("/proc/net/route").ok()?)
    }
}

#[cfg(unix)]
fn read_route_report(report: &str) -> Option<Ipv4Addr> {
    report.lines().find_map(|line| line.trim().strip_prefix("gateway: ")?.parse().ok())
}

/// Takes the default route with the lowest metric. If that is a tunnel's, its next hop is 0.0.0.0.
#[cfg(unix)]
fn read_route_table(table: &str) -> Option<Ipv4Addr> {
    let defaults = table.lines().filter_map(|line| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let [_, "00000000", hop, _, _, _, metric, "00000000", ..] = fields[..] else { return None };
        let hop = Ipv4Addr::from(u32::from_str_radix(hop, 16).ok()?.to_ne_bytes());
        Some((metric.parse::<u32>().ok()?, hop))
    });
    defaults.min().map(|(_, hop)| hop)
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn linux_uses_the_default_route_with_the_lowest_metric() {
        let table = "Iface Destination Gateway Flags RefCnt Use Metric Mask MTU Window IRTT\n\
                     tun0 00000000 0100080A 0003 0 0 0 00000080 0 0 0\n\
                     wlan0 00000000 0101A8C0 0003 0 0 600 00000000 0 0 0\n\
                     eth0 00000000 0102A8C0 0003 0 0 100 00000000 0 0 0\n\
                     eth0 0002A8C0 00000000 0001 0 0 0 00FFFFFF 0 0 0\n";
        assert_eq!(read_route_table(table), Some(Ipv4Addr::new(192, 168, 2, 1)));
        assert_eq!(read_route_table(""), None);
    }

    #[test]
    fn macos_names_a_gateway_unless_the_route_is_a_tunnel() {
        let report = "   route to: default\n    gateway: 192.168.2.1\n  interface: en0\n";
        assert_eq!(read_route_report(report), Some(Ipv4Addr::new(192, 168, 2, 1)));
        assert_eq!(read_route_report("   route to: default\n  interface: utun4\n"), None);
    }
}
