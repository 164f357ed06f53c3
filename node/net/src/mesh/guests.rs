//! Connections to computers of other accounts. The mesh only makes them. The caller of
//! [`Mesh::receive_guests`] decides which may stay.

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

/// A relayed connection lasts at least this long, so that a short exchange is not cut for a direct
/// route.
const GREETING_TIME: Duration = Duration::from_secs(3);

/// A caller whose first stream is for a community. It is rate limited until it is trusted.
pub struct Guest {
    /// Closes when it is dropped.
    pub connection: Connection,
    /// [`Purpose::Invite`] or [`Purpose::Member`].
    pub purpose: Purpose,
    /// The first stream.
    pub stream: Stream,
}

/// The trust function and the channel that [`Mesh::receive_guests`] has registered.
#[derive(Clone, Default)]
pub(super) struct Host(Arc<OnceLock<(Trust, mpsc::Sender<Guest>)>>);

impl Host {
    pub fn trusts(&self, peer: ComputerId) -> bool {
        self.0.get().is_some_and(|(trust, _)| trust(peer))
    }

    /// Passes on `guest`, or drops it if no receiver is registered.
    pub async fn receive(&self, guest: Guest) {
        if let Some((_, guests)) = self.0.get() {
            let _ = guests.send(guest).await;
        }
    }
}

impl Mesh {
    /// Starts to accept guests. Only the first call's receiver gets any.
    ///
    /// `trust` says whether a computer is a proven member now. It is called as bytes arrive, so it
    /// must be quick. Once a connection has been trusted it is never rate limited again, so close
    /// it to revoke that.
    pub fn receive_guests(&self, trust: Trust) -> mpsc::Receiver<Guest> {
        let (sender, guests) = mpsc::channel(16);
        let _ = self.0.host.0.set((trust, sender));
        guests
    }

    /// Goes online and connects to `peer`, at `addresses` or at those that a neighbour knows.
    ///
    /// A relayed connection is closed once a direct one is ready. The next call then returns that
    /// one.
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
                    tokio::join!(sleep(GREETING_TIME), net.find_direct_route(peer, &addresses))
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
        self.0.identity_file.read().keyring.clone()
    }

    /// Is notified after each change of [`Self::keyring`].
    pub fn keyring_changes(&self) -> watch::Receiver<()> {
        self.0.keyring_changes.subscribe()
    }
}
