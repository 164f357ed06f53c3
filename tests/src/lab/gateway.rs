//! miniupnpd on a home's router, which forwards the ports that it is asked to.

use std::path::Path;

use super::{Router, Running};

/// The one protocol that a [`Gateway`] hears.
#[derive(Debug, Clone, Copy)]
pub enum Mapping {
    /// With leases of at most this many seconds.
    Pcp(u32),
    NatPmp,
    Upnp,
}

/// It listens on its router's LAN only, and is killed if it is dropped.
#[derive(Debug)]
pub struct Gateway<'a> {
    router: &'a Router,
    daemon: Running,
}

impl<'a> Gateway<'a> {
    /// Starts it with no mappings. `parts` is the folder that `tests/fetch/routers` has filled.
    pub fn start(router: &'a Router, parts: &Path, mapping: Mapping) -> Self {
        let (protocol, lease, ready) = match mapping {
            Mapping::Pcp(lease) => ("pcp", lease, "Listening for NAT-PMP/PCP"),
            Mapping::NatPmp => ("natpmp", 3600, "Listening for NAT-PMP/PCP"),
            Mapping::Upnp => ("upnp", 3600, "HTTP listening"),
        };
        let mut script = router.root_command("sh");
        script.args(["-c", include_str!("gateway.sh"), "gateway"]);
        script.arg(parts.join("usr/sbin/miniupnpd")).arg(protocol).arg(lease.to_string());
        let daemon = Running::start(&mut script);
        daemon.wait_for(ready);
        Self { router, daemon }
    }

    /// Whether the router's firewall forwards a port to `port` of the computer behind it.
    pub fn forwards_to(&self, port: u16) -> bool {
        let rules = self.router.sh("nft list chain inet gateway mapped").ok().text();
        rules.contains(&format!(" to {}:{port}", self.router.inner))
    }

    /// What it has logged. Each request names its sender.
    pub fn log(&self) -> String {
        self.daemon.printed()
    }
}
