//! The worker's side: it keeps a command's streams open while the origin is away.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::future::pending;
use std::io;
use std::sync::Arc;

use os::frames;
use os::frames::Stream;
use parking_lot::Mutex;
use protocol::ids::ComputerId;
use protocol::job::Ending;
use protocol::workspace::exec::Output;
use protocol::workspace::session::{Channel, Item, Liveness};
use protocol::workspace::wire::SessionId;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::{Notify, mpsc};

use super::endpoint::{Endpoint, ticks};

/// How many abandoned sessions are remembered. A request to start one is only moments late.
const MAX_ABANDONED: usize = 4096;

type Key = (ComputerId, SessionId);

/// The sessions of the commands that run on this computer, each with the queue for its new links.
#[derive(Clone, Default)]
pub(crate) struct Sessions {
    open: Arc<Mutex<BTreeMap<Key, mpsc::Sender<Stream>>>>,
    added: Arc<Notify>,
    /// Those that their origin was told do not exist, the oldest first.
    abandoned: Arc<Mutex<VecDeque<Key>>>,
}

/// A session's place in [`Sessions`], which it gives up when it is dropped.
struct Registration {
    sessions: Sessions,
    key: Key,
    links: mpsc::Receiver<Stream>,
}

impl Sessions {
    pub(crate) fn contains(&self, from: ComputerId, id: SessionId) -> bool {
        self.open.lock().contains_key(&(from, id))
    }

    /// Whether the session exists. If not, it is abandoned, since its origin may now run the
    /// command in another. The caller must keep the session from starting during this call.
    pub(crate) fn find_or_abandon(&self, from: ComputerId, id: SessionId) -> bool {
        if self.contains(from, id) {
            return true;
        }
        let mut abandoned = self.abandoned.lock();
        if !abandoned.contains(&(from, id)) {
            if abandoned.len() == MAX_ABANDONED {
                abandoned.pop_front();
            }
            abandoned.push_back((from, id));
        }
        false
    }

    /// Whether the session's command must not be started.
    pub(crate) fn is_abandoned(&self, from: ComputerId, id: SessionId) -> bool {
        self.abandoned.lock().contains(&(from, id))
    }

    /// Returns once the session exists.
    pub(crate) async fn await_start(&self, from: ComputerId, id: SessionId) {
        loop {
            let added = self.added.notified();
            if self.contains(from, id) {
                return;
            }
            added.await;
        }
    }

    /// Registers a session for `command` at once, and returns the future that runs it.
    ///
    /// `held` is dropped as soon as the command has ended. The future ends when the origin has
    /// acknowledged that, or has been away for too long, which closes `command`. If the session
    /// exists already, the future only closes `command`.
    pub(crate) fn start<H: Send + 'static>(
        &self,
        from: ComputerId,
        id: SessionId,
        command: Stream,
        held: H,
    ) -> impl Future<Output = ()> + Send + use<H> {
        let registration = self.register((from, id));
        async move {
            let Some(mut registration) = registration else { return };
            let endpoint = Endpoint::default();
            tokio::select! {
                () = run_command(&endpoint, command, held) => {}
                () = serve_links(&endpoint, &mut registration.links) => {}
                () = await_absence(&endpoint) => {}
            }
        }
    }

    /// Gives the session `link` in place of any earlier one. Without such a session, the link is
    /// closed.
    pub(crate) async fn attach(&self, from: ComputerId, id: SessionId, link: Stream) {
        let links = self.open.lock().get(&(from, id)).cloned();
        if let Some(links) = links {
            links.send(link).await.ok();
        }
    }

    fn register(&self, key: Key) -> Option<Registration> {
        let (sender, links) = mpsc::channel(1);
        match self.open.lock().entry(key) {
            Entry::Vacant(place) => place.insert(sender),
            Entry::Occupied(_) => return None,
        };
        self.added.notify_waiters();
        Some(Registration { sessions: self.clone(), key, links })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.sessions.open.lock().remove(&self.key);
    }
}

/// Returns once the origin has acknowledged the command's end.
async fn run_command(endpoint: &Endpoint, command: Stream, held: impl Send) {
    let (output, input) = tokio::io::split(command);
    let ending = tokio::select! {
        ending = read_output(endpoint, BufReader::new(output)) => ending,
        ending = write_input(endpoint, input) => ending,
    };
    drop(held);
    endpoint.update(|channel| channel.end(ending));
    endpoint.when(|channel| channel.is_end_acknowledged().then_some(())).await;
}

/// Queues the command's output, and returns its ending.
async fn read_output(endpoint: &Endpoint, mut output: impl AsyncRead + Unpin) -> Ending {
    loop {
        match endpoint.read::<Output>(&mut output).await {
            Ok((Output::Ended(ending), _)) => return ending,
            // A sandbox is untrusted, and only the origin may report on the link.
            Ok((Output::Linked(_), _)) => {}
            Ok((_, frame)) => endpoint.update(|channel| channel.push(frame)),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                return Ending::Fault("the sandbox stopped while the command was running".into());
            }
            Err(error) => {
                return Ending::Fault(format!("the connection to the sandbox broke: {error}"));
            }
        }
    }
}

/// Passes the caller's frames on, and returns once the caller has gone.
async fn write_input(endpoint: &Endpoint, mut input: impl AsyncWrite + Unpin) -> Ending {
    loop {
        match endpoint.when(Channel::pop).await {
            // If the command has ended, its output says how.
            Item::Frame(frame) => {
                if frames::write(&mut input, &frame).await.is_ok() {
                    input.flush().await.ok();
                }
            }
            Item::End(ending) => {
                input.shutdown().await.ok();
                return ending;
            }
        }
    }
}

/// Serves the newest link. Returns if the origin breaks the protocol.
async fn serve_links(endpoint: &Endpoint, links: &mut mpsc::Receiver<Stream>) {
    let mut newest = links.recv().await;
    while let Some(link) = newest {
        let violation = async {
            match endpoint.serve(link).await {
                Ok(()) => pending().await,
                Err(violation) => violation,
            }
        };
        newest = tokio::select! {
            link = links.recv() => link,
            violation = violation => {
                tracing::warn!(%violation, "closed a session whose origin broke the protocol");
                None
            }
        };
    }
}

/// Sends heartbeats until the origin has been away for too long.
async fn await_absence(endpoint: &Endpoint) {
    let (mut liveness, mut ticks) = (Liveness::default(), ticks());
    while !liveness.is_peer_gone() {
        ticks.tick().await;
        liveness.tick(endpoint.heartbeat());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ORIGIN: ComputerId = ComputerId([1; 32]);

    fn session(number: usize) -> SessionId {
        SessionId((number as u128).to_le_bytes())
    }

    #[test]
    fn only_a_session_that_was_not_found_is_abandoned_and_only_the_latest_are_kept() {
        let sessions = Sessions::default();
        let _open = sessions.register((ORIGIN, session(0)));
        assert!(sessions.find_or_abandon(ORIGIN, session(0)));
        assert!(!sessions.is_abandoned(ORIGIN, session(0)));

        for number in (1..=MAX_ABANDONED).chain([2]) {
            assert!(!sessions.find_or_abandon(ORIGIN, session(number)));
        }
        assert!(sessions.is_abandoned(ORIGIN, session(1)));
        assert!(!sessions.find_or_abandon(ORIGIN, session(MAX_ABANDONED + 1)));
        assert_eq!([1, 2].map(|it| sessions.is_abandoned(ORIGIN, session(it))), [false, true]);
    }
}
