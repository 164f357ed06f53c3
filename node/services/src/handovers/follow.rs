//! Follows a job on its holder across link failures, without repeating output to the caller.

use std::collections::BTreeSet;

use api::{ErrorKind, Update, Updates};
use protocol::handover::origin::OFFLINE_PAUSE;
use protocol::hint;
use protocol::hint::{Action, Notice};
use protocol::ids::{Blake3, ComputerId};
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::HandoverService;
use super::call::{JobCall, JobReply};
use super::client::CallError;
use super::wait::{offline_progress, offline_warning};

impl HandoverService {
    /// Like [`Self::forward`], for a call that follows a job to its end. It retries when the link
    /// breaks.
    pub(super) async fn follow_on(
        &self,
        to: ComputerId,
        call: &JobCall,
        updates: &Updates,
    ) -> Result<JobReply, CallError> {
        let mut passed = Passed::default();
        loop {
            let (inner, mut heard) = mpsc::channel(1);
            let asking = async move { self.forward(to, call, &inner).await };
            let passing = async {
                while let Some(update) = heard.recv().await {
                    for update in passed.what_is_new(update) {
                        updates.send(update).await.ok();
                    }
                }
            };
            match (tokio::join!(asking, passing).0, self.name_of(to)) {
                (Err(CallError::Unreachable), Some(name)) => {
                    passed.start_over();
                    let warning = Update::Warning(offline_warning(&name));
                    for update in
                        passed.what_is_new(warning).into_iter().chain([offline_progress(&name)])
                    {
                        updates.send(update).await.ok();
                    }
                    sleep(OFFLINE_PAUSE).await;
                }
                (Ok(_), _) if !passed.stdout.is_one_stream() => {
                    let why = "the standard output that was printed came from a lost attempt, and \
                               the final attempt's differs";
                    let hint = hint![Action::Logs.on(call.target()), " prints the final attempt's"];
                    return Err(CallError::Refused(ErrorKind::Output.because(why).with_hint(hint)));
                }
                (ended, _) => return ended,
            }
        }
    }
}

/// What the caller has been sent so far. A retried call starts again from the first byte.
#[derive(Default)]
struct Passed {
    stdout: Log,
    stderr: Log,
    warnings: BTreeSet<Blake3>,
}

#[derive(Default)]
struct Log {
    /// The hash of what the current call has sent.
    sent: blake3::Hasher,
    /// The length and the hash of what earlier calls sent, until the current call has caught up.
    earlier: Option<(u64, blake3::Hash)>,
    /// Whether the current call has sent different bytes than the earlier ones.
    differs: bool,
}

impl Passed {
    fn start_over(&mut self) {
        // The caller was given the new stderr, after a warning, but none of the new stdout.
        if self.stderr.differs {
            self.stderr.earlier = None;
        }
        self.stdout.start_over();
        self.stderr.start_over();
    }

    fn what_is_new(&mut self, update: Update) -> Vec<Update> {
        match update {
            Update::Stdout(bytes) => {
                let new = self.stdout.skip_repeated(bytes).filter(|_| !self.stdout.differs);
                new.map(Update::Stdout).into_iter().collect()
            }
            Update::Stderr(bytes) => {
                let differed = self.stderr.differs;
                let new = self.stderr.skip_repeated(bytes).map(Update::Stderr);
                let warning = Notice::new(
                    "the standard error printed before the break came from a lost attempt",
                    hint![Action::Logs, " prints only that of the new attempt"],
                );
                let is_news = self.stderr.differs && !differed;
                is_news.then_some(Update::Warning(warning)).into_iter().chain(new).collect()
            }
            Update::Warning(Notice { text, .. })
                if !self.warnings.insert(Blake3::of(text.as_bytes())) =>
            {
                Vec::new()
            }
            other => vec![other],
        }
    }
}

impl Log {
    fn start_over(&mut self) {
        let sent = std::mem::take(&mut self.sent);
        let sent = (sent.count() > 0).then(|| (sent.count(), sent.finalize()));
        self.earlier = self.earlier.or(sent);
        self.differs = false;
    }

    /// Whether the present call has repeated all that earlier calls sent.
    fn is_one_stream(&self) -> bool {
        self.earlier.is_none()
    }

    /// The part of `bytes` that lies beyond what earlier calls sent.
    fn skip_repeated(&mut self, mut bytes: Vec<u8>) -> Option<Vec<u8>> {
        if let Some((length, hash)) = self.earlier.filter(|_| !self.differs) {
            let repeated = (length - self.sent.count()).min(bytes.len() as u64) as usize;
            self.sent.update(bytes.drain(..repeated).as_slice());
            if self.sent.count() == length {
                self.differs = self.sent.finalize() != hash;
                self.earlier.take_if(|_| !self.differs);
            }
        }
        self.sent.update(&bytes);
        Some(bytes).filter(|bytes| !bytes.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a caller gets from calls that send these pieces, with `!` for a warning and `?` for
    /// standard output that fails the call.
    fn passed(log: fn(Vec<u8>) -> Update, calls: &[&[&str]]) -> String {
        let (mut passed, mut text) = (Passed::default(), String::new());
        for pieces in calls {
            passed.start_over();
            for update in pieces.iter().flat_map(|it| passed.what_is_new(log((*it).into()))) {
                match update {
                    Update::Stdout(bytes) | Update::Stderr(bytes) => {
                        text += std::str::from_utf8(&bytes).unwrap();
                    }
                    _ => text += "!",
                }
            }
        }
        text + if passed.stdout.is_one_stream() { "" } else { "?" }
    }

    #[test]
    fn a_call_that_is_made_again_repeats_nothing() {
        let calls: &[&[&str]] = &[&[], &["12", "3"], &["1"], &["1", "2345"], &["123456"]];
        assert_eq!(passed(Update::Stdout, calls), "123456");
        assert_eq!(passed(Update::Stderr, calls), "123456");
        assert_eq!(passed(Update::Stderr, &[&["123"], &["1x345"], &["1x3456"]]), "123!456");
    }

    #[test]
    fn stdout_never_mixes_two_attempts() {
        assert_eq!(passed(Update::Stdout, &[&["123"], &["1x345", "6"]]), "123?");
        assert_eq!(passed(Update::Stdout, &[&["123"], &["12"]]), "123?");
        assert_eq!(passed(Update::Stdout, &[&["123"], &["1x345"], &["1234"]]), "1234");
    }
}
