//! Fetches a result into the home instead of the user's folder.
//!
//! A result that is not trusted yet is delivered once it is chosen. The files of an interrupted
//! attempt stay with the job's logs.

use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use content::transfer;
use content::transfer::{Delivery, Error, Expect, Origin};
use os::blocking;
use protocol::deal::Deal;
use protocol::job::{Ending, Outcome};
use protocol::receipt::Receipt;
use protocol::submitter::Collection;
use protocol::units::Bytes;

use super::collect::{Collector, cannot_keep_logs};
use crate::daemon::{digest, disk_reserve};

const MANIFEST: &str = "manifest";

/// Measures elapsed time, including sleep. It uses whichever clock has advanced more, because the
/// monotonic clock stops in sleep and the wall clock can be set back.
#[derive(Debug, Clone, Copy)]
pub(super) struct Stopwatch(Instant, SystemTime);

impl Stopwatch {
    pub fn start() -> Self {
        Self(Instant::now(), SystemTime::now())
    }

    fn read(self) -> Duration {
        self.0.elapsed().max(self.1.elapsed().unwrap_or_default())
    }
}

impl Collector {
    /// Fetches the result into the home, if its bill is correct, and hashes it.
    pub(super) async fn set_aside(&self, outcome: &Outcome) -> Result<Collection, Error> {
        let bill = self.check_bill(outcome)?;
        self.fetch_all_logs(outcome).await?;
        // Seal the logs, so that the user cannot be shown more than the hash covers.
        *self.open.fetching_logs.lock().await = true;
        if self.logs.sizes() != outcome.logs {
            return Err(Error::Invalid("sent other logs than it reported".into()));
        }
        let is_interrupted = outcome.ending == Ending::Interrupted;
        let folder = if is_interrupted {
            self.submitting.folder(self.attempt.job).interrupted(self.attempt)
        } else {
            self.aside()
        };
        let manifest = folder.join(MANIFEST);
        let has_outputs = outcome.output_entries > 0;
        let mut delivered = None;
        if has_outputs {
            tokio::fs::create_dir_all(&folder).await.map_err(cannot_keep_logs)?;
            let (job, out, state) = (self.attempt.job, folder.join("out"), folder.clone());
            let delivery = Delivery { job, out, confined: false, overwrite: true, state };
            let reserve = disk_reserve(&self.submitting.context.deps.home);
            let origin = self.outputs(outcome.output_size).await.map_err(Error::Link)?;
            let expect = expect(outcome, reserve);
            let done = transfer::deliver(origin, &delivery, expect, &self.open.outputs).await?;
            delivered = Some(done);
        }
        let (logs, outcome, listed) = (self.logs.clone(), outcome.clone(), folder.clone());
        let hashing = blocking::run(move || {
            has_outputs.then(|| transfer::list_outputs(&listed, &manifest)).transpose()?;
            digest::of_result(&outcome, &logs, &manifest)
        });
        let digest = hashing.await?;
        if bill.is_some_and(|(deal, receipt)| !deal.is_of(&receipt, digest)) {
            tokio::fs::remove_dir_all(&folder).await.ok();
            return Err(Error::Invalid("sent another result than its receipt is for".into()));
        }
        if let Some(done) = delivered.filter(|_| is_interrupted) {
            self.submitting.amend(&mut self.submitting.state.lock(), self.attempt.job, |local| {
                local.interrupted.insert(self.attempt.number, done.into());
            });
        }
        Ok(Collection::Aside(digest))
    }

    /// Where the result comes from once it is set aside.
    pub(super) fn set_aside_outputs(&self) -> Origin {
        Origin::Local(self.aside().join(MANIFEST))
    }

    fn check_bill(&self, outcome: &Outcome) -> Result<Option<(Deal, Receipt)>, Error> {
        let hired = self.submitting.inspect(|machine, _| {
            let job = machine.job(self.attempt.job)?;
            let hire = job.open.iter().find(|open| open.id == self.attempt)?.hire.as_ref()?;
            Some((hire.deal, job.request.member_spec()))
        });
        let Some((deal, spec)) = hired else { return Ok(None) };
        let receipt = deal.check_bill(&spec, outcome, self.open.hired.map(Stopwatch::read));
        Ok(Some((deal, receipt.map_err(|why| Error::Invalid(why.to_string()))?)))
    }

    fn aside(&self) -> PathBuf {
        self.submitting.folder(self.attempt.job).aside().join(self.attempt.number.to_string())
    }
}

pub(super) fn expect(outcome: &Outcome, reserve: Bytes) -> Expect {
    Expect { entries: outcome.output_entries, size: outcome.output_size, reserve }
}
