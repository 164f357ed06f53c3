//! Computers of other accounts. The mesh only connects them; who may stay is the host's business.

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use os::frames::Stream;
use protocol::address::{self, Address};
use protocol::ids::ComputerId;
use protocol::keyring::Keyring;
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;

use super::Mesh;
use crate::{Connection, Gossip, Net, Purpose, Route, Trust};

/// A relayed visit lasts at least this long, so that a short talk is not cut for a better route.
const GREETING_TIME: Duration = Duration::from_secs(3);

/// A caller whose first stream is for a community. It is rationed until it is trusted.
pub struct Guest {
    /// Closes when it is dropped.
    pub connection: Connection,
    /// [`Purpose::Invite`] or [`Purpose::Member`].
    pub purpose: Purpose,
    /// That first stream.
    pub stream: Stream,
}

/// Whoever has called [`Mesh::receive_guests`].
#[derive(Clone, Default)]
pub(super) struct Host(Arc<OnceLock<(Trust, mpsc::Sender<Guest>)>>);

impl Host {
    pub fn trusts(&self, peer: ComputerId) -> bool {
        self.0.get().is_some_and(|(trust, _)| trust(peer))
    }

    /// Without a host the guest is dropped.
    pub async fn receive(&self, guest: Guest) {
        if let Some((_, guests)) = self.0.get() {
            let _ = guests.send(guest).await;
        }
    }
}

impl Mesh {
    /// Starts to hand over guests. A second call gets none.
    ///
    /// `trust` says who is a proven member now. It is asked as bytes arrive, so it must be quick.
    /// A connection that it has once trusted is never rationed again: close it to be rid of it.
    pub fn receive_guests(&self, trust: Trust) -> mpsc::Receiver<Guest> {
        let (sender, guests) = mpsc::channel(16);
        let _ = self.0.host.0.set((trust, sender));
        guests
    }

    /// Goes online, and makes a new connection to `peer`, at `addresses` or where a neighbour says.
    ///
    /// A relayed connection is closed once a direct one is ready, which the next visit then gives.
    pub async fn visit(&self, peer: ComputerId, addresses: &[Address]) -> io::Result<Connection> {
        self.check_not_a_copy().map_err(io::Error::other)?;
        let net = self.net().await.map_err(io::Error::other)?;
        let (connection, found) = net.reach(peer, addresses).await?;
        self.close_if_copied(&connection);
        if connection.route() == Route::Relayed {
            let (closing, addresses) =
                (connection.closing(), address::distinct(found.iter().chain(addresses)));
            self.spawn(|mesh| async move {
                let Some(net) = mesh.0.net.get() else { return };
                let shortcut = async {
                    tokio::join!(sleep(GREETING_TIME), net.find_shortcut(peer, &addresses))
                };
                closing.run_until_cancelled(shortcut).await;
                closing.cancel();
            });
        }
        Ok(connection)
    }

    /// `None` until this computer is online.
    pub fn gossip(&self) -> Option<Gossip> {
        self.0.net.get().map(Net::gossip)
    }

    /// The keyring as it is now.
    pub fn keyring(&self) -> Keyring {
        self.0.vault.read().keyring.clone()
    }

    /// Changes after [`Self::keyring`] has.
    pub fn keyring_changes(&self) -> watch::Receiver<()> {
        self.0.keyring_changes.subscribe()
    }
}
