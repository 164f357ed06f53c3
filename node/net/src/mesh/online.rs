//! Going online, and this computer's own addresses. A computer stays offline until it pairs or
//! joins.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use protocol::address::{Address, Reach};
use protocol::port_mapping::Status;
use tokio::sync::watch;
use tokio::time::{sleep, timeout, timeout_at};

use super::{Error, Mesh};
use crate::Net;

/// How often mDNS queries the LAN. A computer that starts or moves announces itself anyway.
const SEARCH_PERIOD: Duration = Duration::from_secs(60);

/// How long after going online to wait for a relay reservation or a forwarded port.
const WAY_IN_TIMEOUT: Duration = Duration::from_secs(4);

impl Mesh {
    /// Goes online if it is not, and returns once [`Self::own_addresses`] has settled.
    pub async fn go_online(&self) -> Result<(), Error> {
        self.net().await?;
        self.settle_addresses().await;
        self.await_way_in().await;
        Ok(())
    }

    /// Is notified when [`Self::own_addresses`] has changed, or the computer has woken from sleep.
    pub fn address_changes(&self) -> watch::Receiver<()> {
        self.0.address_changes.subscribe()
    }

    /// Listens, and keeps a link to each own peer from now on.
    pub(super) async fn net(&self) -> Result<&Net, Error> {
        let mut started = false;
        let start = || {
            started = true;
            self.listen()
        };
        let net = self.0.net.get_or_try_init(start).await?;
        if started {
            self.spawn(|mesh| async move {
                let Some(net) = mesh.0.net.get() else { return };
                let search = mesh.uses_lan().then(|| net.search(SEARCH_PERIOD).ok()).flatten();
                tokio::join!(
                    mesh.answer_all(net),
                    mesh.keep_linked(net, search),
                    mesh.keep_saved()
                );
            });
        }
        Ok(net)
    }

    async fn listen(&self) -> Result<Net, Error> {
        let (me, identity, host) = (self.me(), self.0.identity_file.watch(), self.0.host.clone());
        let access = crate::Access {
            own_peers: Arc::new(move |peer| identity.borrow().are_own_peers(me, peer)),
            guests: Arc::new(move |peer| host.trusts(peer)),
            relay_for_guests: self.0.options.relay,
        };
        let announce = self.0.options.announce.clone();
        let options =
            crate::Options { announce, ..crate::Options::new(self.key().clone(), access) };
        let net = Net::start(options).map_err(Error::Network)?;

        let mut address = self.0.options.listen.unwrap_or((Ipv4Addr::UNSPECIFIED, 0).into());
        let remembered = SocketAddr::new(address.ip(), self.0.address_file.read().port);
        let again = if address.port() == 0 { net.listen(remembered).await.ok() } else { None };
        address.set_port(match again {
            Some(port) => port,
            None => net.listen(address).await.map_err(|cause| Error::Listen { address, cause })?,
        });
        if self.0.options.listen.is_none() {
            // Many computers have no IPv6.
            let _ = net.listen_on_ipv6(address.port()).await;
        }
        if self.0.options.upnp && !address.ip().is_loopback() {
            net.forward_port(self.key());
        }
        self.0.address_file.edit(|known| known.port = address.port());
        self.0.address_file.save().await;
        Ok(net)
    }

    /// Waits briefly for the system to list its interfaces, which it does one by one.
    async fn settle_addresses(&self) {
        let Some(mut listening) = self.0.net.get().map(Net::listening) else { return };
        let fixed = self.0.options.listen.is_some_and(|address| !address.ip().is_unspecified());
        let useful =
            |socket: &SocketAddr| fixed || (socket.is_ipv4() && !socket.ip().is_loopback());
        let settle = async {
            let _ = listening.wait_for(|sockets| sockets.iter().any(useful)).await;
            while let Ok(Ok(())) = timeout(Duration::from_millis(20), listening.changed()).await {}
        };
        let _ = timeout(Duration::from_secs(2), settle).await;
    }

    /// Just after going online, waits for an address that works from the internet, if one is
    /// expected.
    async fn await_way_in(&self) {
        let Some(net) = self.0.net.get() else { return };
        let far =
            |addresses: &Vec<Address>| addresses.iter().any(|it| it.reach() == Reach::Internet);
        let has_distant_peer =
            self.0.address_file.read().book.entries().any(|(_, known)| far(&known));
        if self.0.options.upnp || has_distant_peer {
            let _ = timeout_at(net.started() + WAY_IN_TIMEOUT, net.addresses().wait_for(far)).await;
        }
    }

    pub(super) fn uses_lan(&self) -> bool {
        let options = &self.0.options;
        options.mdns && !options.listen.is_some_and(|address| address.ip().is_loopback())
    }

    pub(super) fn listening(&self) -> Vec<SocketAddr> {
        self.0.net.get().map(|net| net.listening().borrow().clone()).unwrap_or_default()
    }

    /// Where others should dial this computer, including relayed addresses.
    pub fn own_addresses(&self) -> Vec<Address> {
        self.0.net.get().map(|net| net.addresses().borrow().clone()).unwrap_or_default()
    }

    /// What has come of asking the router to forward the port.
    pub fn port_mapping(&self) -> Status {
        self.0.net.get().map(Net::port_mapping).unwrap_or_default()
    }

    async fn answer_all(&self, net: &Net) {
        while let Some(connection) = net.accept().await {
            self.spawn(|mesh| async move { mesh.answer(connection).await });
        }
    }

    /// Saves the addresses when they change, at most once a second.
    async fn keep_saved(&self) {
        let mut address_file = self.0.address_file.watch();
        loop {
            self.0.address_file.save().await;
            sleep(Duration::from_secs(1)).await;
            if address_file.changed().await.is_err() {
                return;
            }
        }
    }
}
