//! The lab's bridge as an internet: servers with public addresses, and homes behind routers.

use std::fs::File;
use std::net::Ipv4Addr;
use std::ops::Deref;
use std::os::fd::AsFd;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::{Host, Lab};

/// What a router does with the port of a connection that leaves it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Nat {
    /// Keeps it, as most do. A hole can be punched.
    KeepsPorts,
    /// Picks one at random, for each connection.
    RandomPorts,
}

/// A home's router. It drops in silence what nobody inside has asked for.
#[derive(Debug)]
pub struct Router {
    host: Host,
    /// The computer behind it.
    pub(super) inner: Ipv4Addr,
}

impl Deref for Router {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.host
    }
}

impl Lab {
    /// Moves `host` off the bridge, to a LAN of its own behind a new router.
    pub fn behind_router(&self, host: &Host, nat: Nat) -> Router {
        let number = host.ip().octets()[3];
        let inner = Ipv4Addr::new(192, 168, number, 2);
        let router = Router { host: self.host(&format!("router{number}")), inner };
        router.go_public();
        host.at_switch(&format!("ip link set PORT netns {}", router.proc("ns/net").display()));
        let (lan, gateway) = (format!("port{number}"), router.gateway());
        let ports = if nat == Nat::RandomPorts { "fully-random" } else { "" };
        router.as_root(&format!(
            "ip link set {lan} name lan up; ip address add {gateway}/24 dev lan
             echo 1 > /proc/sys/net/ipv4/ip_forward
             nft 'table ip router {{
                 chain forwarded {{ type nat hook prerouting priority dstnat; }}
                 chain leaving {{ type nat hook postrouting priority srcnat; oif eth0 masquerade {ports}; }}
                 chain input {{ type filter hook input priority 0; iif eth0 drop; }}
                 chain blocked {{ type filter hook forward priority 0; }}
             }}'"
        ));
        host.set_address(&format!("{inner}/24"));
        host.as_root(&format!("ip route add default via {gateway}"));
        router
    }
}

impl Router {
    /// Its address on its LAN.
    pub fn gateway(&self) -> Ipv4Addr {
        let [a, b, c, _] = self.inner.octets();
        Ipv4Addr::new(a, b, c, 1)
    }

    /// Forwards a TCP port to the computer behind it.
    pub fn forward(&self, port: u16) {
        let rule = format!("iif eth0 tcp dport {port} dnat to {}", self.inner);
        self.as_root(&format!("nft add rule ip router forwarded {rule}"));
    }

    /// Lets nothing in from `other`, until [`Self::unblock`].
    pub fn block(&self, other: &Self) {
        self.as_root(&format!(
            "nft add rule ip router blocked ip saddr {} drop",
            other.public_ip()
        ));
    }

    /// Undoes [`Self::block`].
    pub fn unblock(&self) {
        self.as_root("nft flush chain ip router blocked");
    }
}

impl Host {
    /// Its address after [`Self::go_public`]. miniupnpd maps no port on a reserved range, such as
    /// those for documentation. No packet leaves the lab.
    pub fn public_ip(&self) -> Ipv4Addr {
        Ipv4Addr::new(192, 0, 1, self.ip().octets()[3])
    }

    /// Gives it a public address in place of its own.
    pub fn go_public(&self) {
        self.set_address(&format!("{}/24", self.public_ip()));
    }

    /// Gives it `address`, such as `2001:db8::1/64`, and no other.
    pub fn set_address(&self, address: &str) {
        let at_once = if address.contains(':') { "nodad" } else { "" };
        self.as_root(&format!(
            "ip address flush dev eth0; ip address add {address} dev eth0 {at_once}"
        ));
    }

    /// Runs `open` on its network. The sockets that it gives stay there, whichever thread uses them.
    pub fn on_network<T: Send>(&self, open: impl FnOnce() -> T + Send) -> T {
        let network = File::open(self.proc("ns/net")).expect("the host's network");
        let enter = || move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network));
        std::thread::scope(|scope| scope.spawn(|| enter().map(|()| open())).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            .expect("a way into the host's network")
    }
}
