//! The saved addresses: this computer's port, and where each own peer was last known to listen.
//!
//! They are only hints. If the file is lost, mDNS or a dial from the other side restores them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use os::durable;
use protocol::address::AddressBook;
use protocol::codec;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, watch};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct SavedAddresses {
    /// 0 until this computer has listened.
    pub port: u16,
    pub book: AddressBook,
}

pub(super) struct AddressFile {
    path: PathBuf,
    /// The file's contents. Locked while it is written.
    saved: Arc<Mutex<SavedAddresses>>,
    current: watch::Sender<SavedAddresses>,
    /// Is notified of first-hand address changes, which are forwarded. Second-hand ones are not, or
    /// they could circulate for ever.
    pub news: watch::Sender<()>,
}

impl AddressFile {
    pub async fn open(folder: &Path) -> Self {
        let path = folder.join("addresses");
        let bytes = tokio::fs::read(&path).await.unwrap_or_default();
        let known: SavedAddresses = codec::decode(&bytes).unwrap_or_default();
        let saved = Arc::new(Mutex::new(known.clone()));
        Self { path, saved, current: watch::Sender::new(known), news: watch::Sender::new(()) }
    }

    pub fn read(&self) -> watch::Ref<'_, SavedAddresses> {
        self.current.borrow()
    }

    pub fn watch(&self) -> watch::Receiver<SavedAddresses> {
        self.current.subscribe()
    }

    pub fn edit(&self, change: impl FnOnce(&mut SavedAddresses)) {
        self.current.send_if_modified(|known| {
            let before = known.clone();
            change(known);
            *known != before
        });
    }

    /// Writes the file if it is out of date.
    pub async fn save(&self) {
        let mut saved = self.saved.clone().lock_owned().await;
        let (path, known) = (self.path.clone(), self.read().clone());
        if *saved != known {
            let write = move || match durable::write(&path, &codec::encode(&known)) {
                Ok(()) => *saved = known,
                Err(error) => tracing::warn!(%error, "cannot save the own peers' addresses"),
            };
            let _ = tokio::task::spawn_blocking(write).await;
        }
    }
}
