//! Handles a home that runs on two computers at once. Each own peer links to one copy, and refuses
//! the other.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

use os::random;
use protocol::ids::ComputerId;
use protocol::keyring::{Instance, Name, Refusals};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::{Error, Mesh, lock};
use crate::Connection;

/// How long the linked instance has to prove that it is still running.
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
/// How often a refused instance checks whether its refusals have expired.
const REVIEW_PERIOD: Duration = Duration::from_secs(2);
/// Why an own peer that refuses this instance is not linked.
const REFUSED: &str = "it is linked to another computer that runs with a copy of this home; \
                       `pitchin doctor` says what to do";

pub(super) struct Copies {
    /// This instance, as it was at start-up.
    instance: Instance,
    /// The origin of the times in `refusals`.
    began: Instant,
    /// This computer's name before start-up. A copy on another host renames itself when it starts.
    name_before_start: Mutex<Option<Name>>,
    /// Which own peers refuse this instance.
    refusals: watch::Sender<Refusals>,
    /// When this computer last refused a copy of each own peer.
    refused: Mutex<BTreeMap<ComputerId, Instant>>,
}

impl Copies {
    /// `name_before_start` is given only if the start renames this computer.
    pub fn new(name_before_start: Option<Name>) -> Self {
        let started = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        let nonce = u64::from_le_bytes(random::bytes());
        Self {
            instance: Instance { was_refused: false, started, nonce },
            began: Instant::now(),
            name_before_start: Mutex::new(name_before_start),
            refusals: watch::Sender::default(),
            refused: Mutex::default(),
        }
    }

    pub fn instance(&self) -> Instance {
        Instance { was_refused: self.refusals.borrow().was_refused(), ..self.instance }
    }

    pub fn note_linked(&self, own_peer: ComputerId) {
        self.refusals.send_if_modified(|refusals| refusals.remove(own_peer));
    }
}

impl Mesh {
    /// Fails while an own peer refuses this computer because another one runs with the same key.
    pub fn check_not_a_copy(&self) -> Result<(), Error> {
        let (identity, refusals) = (self.0.identity_file.read(), self.0.copies.refusals.borrow());
        let own_peer = refusals
            .own_peers()
            .find(|it| identity.are_own_peers(self.me(), *it) && identity.keyring.is_full(*it));
        match own_peer {
            Some(own_peer) => Err(Error::Copied { own_peer: identity.name(own_peer).to_string() }),
            None => Ok(()),
        }
    }

    /// A warning for each own peer of which this computer is refusing a copy.
    pub fn refused_copies(&self) -> Vec<String> {
        let (identity, refused) = (self.0.identity_file.read(), lock(&self.0.copies.refused));
        let current = refused.iter().filter(|(_, when)| when.elapsed() < Refusals::LIFETIME);
        let warning = |(id, _): (&ComputerId, _)| {
            format!(
                "a second computer runs with a copy of {}'s home, and is refused; `pitchin status` \
                 on that computer says what to do",
                identity.name(*id)
            )
        };
        current.map(warning).collect()
    }

    /// Whether `instance` of `peer` must be refused, because another one is linked and answers.
    pub(super) async fn is_second_copy(&self, peer: ComputerId, instance: Instance) -> bool {
        let linked = self.0.links.instance(peer).filter(|(it, _)| instance.gives_way_to(*it));
        let Some((_, connection)) = linked else { return false };
        let is_running = matches!(timeout(PROBE_TIMEOUT, connection.versions()).await, Ok(Ok(_)));
        if is_running && lock(&self.0.copies.refused).insert(peer, Instant::now()).is_none() {
            tracing::warn!(?peer, "refused a second computer that runs with a copy of its home");
        }
        is_running
    }

    /// Records that `own_peer` refused this instance, because it is linked to another with the same
    /// key.
    pub(super) async fn give_way(&self, own_peer: ComputerId) {
        let copies = &self.0.copies;
        let name = lock(&copies.name_before_start).take();
        if let Some(name) = name {
            // The name in the keyring belongs to the computer that keeps working.
            self.rename(self.me(), name).await.ok();
        }
        let mut is_first = false;
        copies.refusals.send_modify(|it| is_first = it.add(own_peer, copies.began.elapsed()));
        if is_first {
            self.greet_again();
            self.spawn(|mesh| async move { mesh.review_refusals().await });
        }
        self.0.links.set_problem(own_peer, REFUSED.into());
    }

    /// Expires old refusals, until this instance no longer counts as refused.
    async fn review_refusals(&self) {
        let (copies, mut is_cleared) = (&self.0.copies, false);
        while !is_cleared {
            sleep(REVIEW_PERIOD).await;
            let is_linked = self.own_peers().into_iter().any(|it| self.is_connected(it));
            let (now, mut expired) = (copies.began.elapsed(), Vec::new());
            copies.refusals.send_modify(|refusals| {
                expired = refusals.expire(now);
                is_cleared = refusals.check_probation(is_linked, now);
            });
            for own_peer in expired {
                self.0.links.clear_problem(own_peer, REFUSED);
            }
        }
        self.greet_again();
    }

    /// Closes the links, which are then redialled. Own peers learn [`Instance::was_refused`] only
    /// from a greeting.
    fn greet_again(&self) {
        self.own_peers().into_iter().filter_map(|it| self.link(it)).for_each(|it| it.close());
    }

    /// Closes a connection to a community member once this computer is refused as a copy. Two
    /// computers that sign with one key would contradict each other in the ledger.
    pub(super) fn close_if_copied(&self, connection: &Connection) {
        let (closing, mut refusals) = (connection.closing(), self.0.copies.refusals.subscribe());
        self.spawn(|mesh| async move {
            let copied = async {
                while mesh.check_not_a_copy().is_ok() && refusals.changed().await.is_ok() {}
            };
            closing.run_until_cancelled(copied).await;
            closing.cancel();
        });
    }
}
