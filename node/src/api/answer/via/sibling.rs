//! Makes calls of other own computers.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use protocol::ids::{Blake3, ComputerId};
use protocol::text::printable;
use protocol::units::Bytes;
use protocol::via::Handing;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::ask::{Ask, decode, encode};
use super::unheard;
use crate::api::answer::Api;
use crate::api::record::Waiting;
use crate::api::{Activity, Call, Error, Progress, Update, Updates};
use crate::socket::Packet;

/// How long a node that has just started waits for a computer that it knows to hold something.
pub(super) const WARM_UP: Duration = Duration::from_secs(5);
/// The same for computers that only might.
const SHORT_WARM_UP: Duration = Duration::from_secs(2);
/// How often a computer that is offline is looked for.
pub(super) const LOOK_AGAIN: Duration = Duration::from_millis(500);

/// Why a sibling gave no reply.
#[derive(Debug)]
pub(super) enum Miss {
    Refused(Error),
    /// It may or may not have heard the call.
    Unreachable,
}

impl From<Error> for Miss {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl Api {
    /// Whether there is a link to `peer`. It waits for one until the node is `warm_up` old.
    pub(super) async fn reach(&self, peer: ComputerId, warm_up: Duration) -> bool {
        let is_linked = || self.daemon().mesh.is_connected(peer);
        while !is_linked() && self.base.handovers.since.elapsed() < warm_up {
            sleep(Duration::from_millis(20)).await;
        }
        is_linked()
    }

    pub(super) async fn call<C: Call>(&self, to: ComputerId, call: &C) -> Result<C::Reply, Miss> {
        Ok(decode(&self.relay(to, C::NAME, encode(call)?, &unheard()).await?)?)
    }

    /// The replies of the siblings that have one. One that has just dozed off still has a link, and
    /// is waited for as long as `patience`.
    pub(super) async fn call_all<C: Call + Sync>(
        &self,
        call: &C,
        patience: Duration,
    ) -> Vec<(ComputerId, C::Reply)> {
        let mesh = self.daemon().mesh;
        let siblings =
            mesh.view().members.into_iter().map(|it| it.id).filter(|id| *id != mesh.me());
        let asking = siblings.map(|id| async move {
            self.reach(id, SHORT_WARM_UP).await.then_some(())?;
            Some((id, timeout(patience, self.call(id, call)).await.ok()?.ok()?))
        });
        join_all(asking).await.into_iter().flatten().collect()
    }

    /// Makes the call `name`, and passes its updates on. Request and reply are JSON.
    pub(super) async fn relay(
        &self,
        to: ComputerId,
        name: &str,
        json: Vec<u8>,
        updates: &Updates,
    ) -> Result<Vec<u8>, Miss> {
        let calling = async {
            let mut stream = self.daemon().open(to, Handing::Call(()), Bytes::ZERO).await?;
            Packet::Request { name: name.into(), json }.send(&mut stream).await?;
            loop {
                match Packet::receive(&mut stream).await? {
                    Packet::Update(update) => drop(updates.send(update).await),
                    Packet::Answer(answer) => return std::io::Result::Ok(answer),
                    Packet::Request { .. } => {}
                }
            }
        };
        Ok(calling.await.map_err(|_| Miss::Unreachable)??)
    }

    /// As [`Self::relay`], for a call that follows a job to its end, through any breaks of the link.
    pub(super) async fn follow_there(
        &self,
        to: ComputerId,
        ask: &Ask,
        updates: &Updates,
    ) -> Result<Vec<u8>, Miss> {
        let mut passed = Passed::default();
        loop {
            let (inner, mut heard) = mpsc::channel(1);
            let asking = async move { self.relay(to, ask.name, ask.json(), &inner).await };
            let passing = async {
                while let Some(update) = heard.recv().await {
                    for update in passed.what_is_new(update) {
                        updates.send(update).await.ok();
                    }
                }
            };
            match (tokio::join!(asking, passing).0, self.name_of(to)) {
                (Err(Miss::Unreachable), Some(name)) => {
                    passed.logs.iter_mut().for_each(Log::start_over);
                    let warning = Update::Warning(waiting_for(&name));
                    for update in passed.what_is_new(warning).into_iter().chain([offline(&name)]) {
                        updates.send(update).await.ok();
                    }
                    sleep(LOOK_AGAIN).await;
                }
                (ended, _) => return ended,
            }
        }
    }
}

pub(super) fn waiting_for(name: &str) -> String {
    format!("{} is out of reach; this goes on when it is back", printable(name))
}

/// The progress of what waits for the computer `name`.
pub(super) fn offline(name: &str) -> Update {
    let why = Waiting { name: name.into(), reason: "offline".into(), message: "offline".into() };
    let activity = Activity::Waiting(vec![why]);
    Update::Progress(Progress { activity, computer: None, done_bytes: 0, total_bytes: 0 })
}

/// What a caller has been given. A call that is made again starts from the first byte.
#[derive(Default)]
struct Passed {
    logs: [Log; 2],
    warnings: BTreeSet<Blake3>,
}

#[derive(Default)]
struct Log {
    /// Of what the present call has sent.
    sent: blake3::Hasher,
    /// The length and the hash of what earlier calls sent, until this one is past that.
    earlier: Option<(u64, blake3::Hash)>,
}

impl Passed {
    fn what_is_new(&mut self, update: Update) -> Vec<Update> {
        let ([stdout, stderr], warnings) = (&mut self.logs, &mut self.warnings);
        match update {
            Update::Stdout(bytes) => stdout.what_is_new(bytes, Update::Stdout),
            Update::Stderr(bytes) => stderr.what_is_new(bytes, Update::Stderr),
            Update::Warning(text) if !warnings.insert(Blake3::of(text.as_bytes())) => Vec::new(),
            other => vec![other],
        }
    }
}

impl Log {
    fn start_over(&mut self) {
        let sent = std::mem::take(&mut self.sent);
        self.earlier = self.earlier.or(Some((sent.count(), sent.finalize())));
    }

    fn what_is_new(&mut self, mut bytes: Vec<u8>, wrap: fn(Vec<u8>) -> Update) -> Vec<Update> {
        let mut new = Vec::new();
        if let Some((length, hash)) = self.earlier {
            let repeated = (length - self.sent.count()).min(bytes.len() as u64) as usize;
            self.sent.update(bytes.drain(..repeated).as_slice());
            if self.sent.count() == length {
                self.earlier = None;
                let warning = "the output before the break was a lost attempt's; `pitchin logs` \
                               gives the new one's alone";
                new.extend((self.sent.finalize() != hash).then(|| Update::Warning(warning.into())));
            }
        }
        self.sent.update(&bytes);
        new.extend((!bytes.is_empty()).then(|| wrap(bytes)));
        new
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a caller gets from calls that send these pieces, with `!` for a warning.
    fn passed(calls: &[&[&str]]) -> String {
        let (mut log, mut text) = (Log::default(), String::new());
        for pieces in calls {
            for update in pieces.iter().flat_map(|it| log.what_is_new((*it).into(), Update::Stdout))
            {
                match update {
                    Update::Stdout(bytes) => text += std::str::from_utf8(&bytes).unwrap(),
                    _ => text += "!",
                }
            }
            log.start_over();
        }
        text
    }

    #[test]
    fn a_call_that_is_made_again_repeats_nothing() {
        assert_eq!(passed(&[&[], &["12", "3"], &["1"], &["1", "2345"], &["123456"]]), "123456");
        assert_eq!(passed(&[&["123"], &["1x345"]]), "123!45");
    }
}
