//! The fingerprint of a worker's `host` image, which stands in for a digest in the result cache.
//!
//! A worker takes it only when it is asked, because that means looking at every system file.

use std::io;
use std::time::{Duration, Instant};

use os::frames::Stream;
use os::{blocking, frames};
use protocol::ids::{Blake3, ComputerId};
use protocol::wire::HostImage;
use sandbox::HostState;
use tokio::io::AsyncWriteExt;
use tokio::sync::Mutex;

use super::{Context, Daemon};

/// Long enough for a first survey on a slow disk.
const TIMEOUT: Duration = Duration::from_secs(60);

/// The last survey of this computer's image. It is locked while one is under way.
pub(super) type LastSurvey = Mutex<Option<Survey>>;

#[derive(Clone, Copy)]
pub(super) struct Survey {
    started: Instant,
    took: Duration,
    state: HostState,
}

/// What a worker says of its image.
pub struct HostFingerprint {
    pub hash: Blake3,
    /// The time from its last change to the answer.
    pub unchanged_for: Duration,
}

impl Daemon {
    /// Asks `worker`, which may answer from a survey that is up to `max_age` old.
    pub async fn host_fingerprint(
        &self,
        worker: ComputerId,
        max_age: Duration,
    ) -> Option<HostFingerprint> {
        self.context.host_fingerprint(worker, max_age).await
    }
}

impl Context {
    pub(super) async fn host_fingerprint(
        &self,
        worker: ComputerId,
        max_age: Duration,
    ) -> Option<HostFingerprint> {
        let asking = async {
            let mut stream = self.transport.open(worker, HostImage::Ask(max_age)).await.ok()?;
            match frames::receive(&mut stream).await.ok()? {
                HostImage::Fingerprint((hash, unchanged_for)) => {
                    Some(HostFingerprint { hash, unchanged_for })
                }
                HostImage::Ask(_) => None,
            }
        };
        tokio::time::timeout(TIMEOUT, asking).await.ok()?
    }

    /// Answers [`HostImage::Ask`]. A member gets an answer only while this computer lends.
    pub(super) async fn serve_host_fingerprint(
        &self,
        from: ComputerId,
        max_age: Duration,
        mut stream: Stream,
    ) -> io::Result<()> {
        let asked = Instant::now();
        let is_recent = |survey: &Survey| asked.duration_since(survey.started) <= max_age;
        if !self.transport.mesh.is_own(from) {
            if !self.deps.settings.read().lend.enabled {
                return Ok(());
            }
            // Members must not keep this computer surveying without a pause.
            let stale = self.last_survey.lock().await.filter(|survey| !is_recent(survey));
            if let Some(Survey { started, took, .. }) = stale {
                tokio::time::sleep_until((started + 2 * took).into()).await;
            }
        }
        let mut last = self.last_survey.lock().await;
        let state = match last.filter(is_recent) {
            Some(survey) => survey.state,
            None => {
                let (started, sandbox) = (Instant::now(), self.deps.sandbox.clone());
                let state = blocking::run(move || sandbox.host_state()).await?;
                last.insert(Survey { started, took: started.elapsed(), state }).state
            }
        };
        drop(last);
        let answer = (state.fingerprint, state.last_change.elapsed().unwrap_or_default());
        frames::send(&mut stream, &HostImage::Fingerprint(answer)).await?;
        stream.shutdown().await
    }
}
