//! A real WireGuard link between two hosts, in user space.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use super::{Host, Ran};

/// A host's interface `wg0`. Like Tailscale's, it has one address of 100.64.0.0/10, and no
/// multicast.
#[derive(Debug)]
pub struct WireGuard<'a> {
    host: &'a Host,
    programs: PathBuf,
    key: String,
    /// The host's address inside the tunnel.
    pub ip: Ipv4Addr,
}

impl<'a> WireGuard<'a> {
    /// Links two hosts. `parts` is the folder that `tests/fetch/routers` has filled. The client has
    /// a plain /32, and the server's address names its peer: both forms are in use.
    pub fn between(client: &'a Host, server: &'a Host, parts: &Path) -> [Self; 2] {
        let [near, far] = [1, 2].map(|last| Ipv4Addr::new(100, 64, 0, last));
        let client = Self::start(client, parts, near, "/32");
        let server = Self::start(server, parts, far, &format!(" peer {near}/32"));
        server.add_peer(&client, "");
        client.connect(&server);
        [client, server]
    }

    /// Starts a new session with `server`, as a VPN client does when it joins another network.
    pub fn connect(&self, server: &Self) {
        let endpoint = format!("endpoint {}:51820 persistent-keepalive 25", server.host.ip());
        self.add_peer(server, &endpoint);
    }

    fn start(host: &'a Host, parts: &Path, ip: Ipv4Addr, suffix: &str) -> Self {
        let programs = parts.join("usr/bin");
        let mut script = host.root_command("sh");
        script.args(["-c", include_str!("wireguard.sh"), "wireguard"]);
        let key = Ran::of(script.arg(&programs).arg(format!("{ip}{suffix}"))).ok().text();
        Self { host, programs, key, ip }
    }

    fn add_peer(&self, Self { key, ip, .. }: &Self, options: &str) {
        let peer = format!("'{}/wg' set wg0 peer {key}", self.programs.display());
        self.host.as_root(&format!(
            "{peer} remove; {peer} allowed-ips {ip}/32 {options}; ip route replace {ip}/32 dev wg0"
        ));
    }
}
