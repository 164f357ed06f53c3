//! Hand-overs (`--via`) on the origin, on the holder and on any other own computer.
//!
//! The holder runs an ordinary job or batch. The inputs are in its home, and each job's outputs
//! stay there in a separate folder. The origin fetches those, and merges them like its own. The
//! state machines in [`protocol::handover`] make the decisions.
//!
//! | Side   | Drives the machine | Moves files          | Answers the user                    |
//! |--------|--------------------|----------------------|-------------------------------------|
//! | Origin | `origin`           | `collect`            | `submit`, `forward`, `wait`, `save` |
//! | Holder | `holder`           | `receive`, `results` | `held`                              |
//!
//! `route` picks the side for a `call`. `client`, `follow` and `server` carry calls between
//! computers. `caches` uses those to reach another computer's caches.

mod caches;
mod call;
mod client;
mod collect;
mod follow;
mod forward;
mod held;
mod holder;
mod list;
mod origin;
mod receive;
mod results;
mod route;
mod save;
mod server;
mod submit;
mod wait;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use api::{Error, ErrorKind, Updates};
use content::files::Files;
use protocol::ids::ComputerId;
use sandbox::Sandbox;
use store::Store;
use store::home::Home;

pub(crate) use self::call::JobCall;
use crate::background::Background;
use crate::batches::{BatchService, OpenBatches};
use crate::caches::CacheService;
use crate::custody::{Custody, IncomingStreams};
use crate::daemon::CurrentDaemon;
use crate::history::History;
use crate::jobs::JobService;
use crate::privacy::PrivacyService;

/// How often a transfer's progress is shown.
const PROGRESS_EVERY: Duration = Duration::from_millis(200);

/// Hands work to other own computers, and holds theirs.
#[derive(Clone)]
pub(crate) struct HandoverService {
    pub home: Home,
    pub store: Store,
    pub files: Files,
    pub sandbox: Sandbox,
    pub open_batches: OpenBatches,
    pub custody: Custody,
    pub daemon: CurrentDaemon,
    pub background: Background,
    pub privacy: Arc<PrivacyService>,
    pub history: Arc<History>,
    pub jobs: Arc<JobService>,
    pub batches: Arc<BatchService>,
    pub caches: Arc<CacheService>,
}

impl HandoverService {
    /// Submits the job here, or hands it to the computer that it names.
    pub(crate) async fn submit_anywhere(
        &self,
        call: api::jobs::Submit,
        updates: &Updates,
    ) -> Result<api::record::JobRecord, Error> {
        match call.via {
            Some(_) => self.hand_job_over(call, updates).await,
            None => self.jobs.submit(call, updates).await,
        }
    }

    /// Starts the batch here, or hands it to the computer that it or its task names.
    pub(crate) async fn start_batch_anywhere(
        &self,
        mut call: api::batches::Start,
        updates: &Updates,
    ) -> Result<api::batches::BatchRecord, Error> {
        self.batches.take_via_from_task(&mut call).await?;
        match call.via {
            Some(_) => self.hand_batch_over(call, updates).await,
            None => self.batches.start_batch(call, updates).await,
        }
    }

    /// Resumes both sides' hand-overs, and starts to serve the keyring's other computers.
    pub(crate) fn resume_handovers(&self, mut streams: IncomingStreams) {
        let (service, tasks) = (self.clone(), self.background.clone());
        for handover in self.custody.handed.all() {
            // A closed hand-over may have been interrupted during its clean-up.
            let is_closed = handover.record.read().closed;
            if !is_closed || handover.sending().exists() || handover.items().exists() {
                self.spawn_origin(handover);
            }
        }
        tasks.spawn(self.clone().review_periodically());
        tasks.clone().spawn(async move {
            while let Some((from, opening, stream)) = streams.recv().await {
                tasks.spawn(service.clone().serve_peer(from, opening, stream));
            }
        });
    }

    /// What an own computer is called, unless it has left the keyring.
    fn name_of(&self, id: ComputerId) -> Option<String> {
        let members = self.daemon.get().mesh.view().members;
        members.into_iter().find(|member| member.id == id).map(|member| member.name)
    }

    fn own_name(&self) -> String {
        self.name_of(self.daemon.get().mesh.me()).unwrap_or_default()
    }
}

fn cannot_record(error: io::Error) -> Error {
    ErrorKind::Node.because(format_args!("cannot record the hand-over in pitchin's home: {error}"))
}

/// For a call whose updates nobody wants.
fn no_updates() -> Updates {
    tokio::sync::mpsc::channel(1).0
}
