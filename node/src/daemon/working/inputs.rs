//! Fills an attempt's `/work`: first with what its batch shares, then with its own inputs.

use std::path::Path;

use protocol::job::{Ending, SharedInputs};
use protocol::units::Bytes;
use protocol::wire::{Opening, Step};
use protocol::worker::SetKey;

use super::attempt::Attempt;
use super::salvage;
use crate::blocking;
use crate::daemon::{JobFolder, RETRY, disk_reserve};
use crate::transfer::{self, Error, Expect, Meter, Origin};

impl Attempt {
    pub async fn fetch_inputs(&self, work: &Path) -> Result<(), Ending> {
        if self.is_local() || self.spec.input_size < salvage::WORTH_KEEPING {
            return self.fetch_all(work).await;
        }
        let (home, key) = (self.working.parts.base.home.clone(), self.key);
        let folder = self.working.folder(key);
        let fault = |error| Ending::Fault(format!("cannot write to the job's folder: {error}"));
        // Not on another thread, where it could outlive a cancelled attempt's erasing.
        salvage::begin(&home, key).map_err(fault)?;
        self.fetch_all(work).await?;
        blocking::run(move || salvage::end(&folder)).await.map_err(fault)
    }

    async fn fetch_all(&self, work: &Path) -> Result<(), Ending> {
        let (home, attempt) = (&self.working.parts.base.home, self.key.attempt);
        let fetching = async {
            if let Some(shared) = self.spec.shared {
                self.fetch_shared(shared, work).await?;
            }
            if self.spec.input_entries > 0 {
                let local = self.is_local().then(|| JobFolder::of(home, attempt.job).manifest());
                let totals = (self.spec.input_entries, self.spec.input_size);
                self.receive(local.as_deref(), Opening::Inputs(attempt), totals, work).await?;
            }
            Ok(())
        };
        fetching.await.map_err(|error| match error {
            Error::Destination(why) => Ending::Fault(why),
            error => Ending::Input(error.to_string()),
        })
    }

    async fn fetch_shared(&self, shared: SharedInputs, work: &Path) -> Result<(), Error> {
        let (opening, totals) =
            (Opening::SharedInputs(self.key.attempt), (shared.entries, shared.size));
        let manifest = if self.is_local() {
            JobFolder::shared(&self.working.parts.base.home, shared.id).manifest()
        } else {
            let set =
                self.working.shared_set(SetKey { submitter: self.key.submitter, id: shared.id });
            set.manifest(self.receive(None, opening, totals, &set.files())).await?
        };
        self.receive(Some(&manifest), opening, totals, work).await
    }

    /// Copies from a `local` manifest, or else fetches, for as long as only the link fails.
    async fn receive(
        &self,
        local: Option<&Path>,
        opening: Opening,
        (entries, size): (u64, Bytes),
        into: &Path,
    ) -> Result<(), Error> {
        let (parts, meter) = (&self.working.parts, Meter::default());
        let expect = Expect { entries, size, reserve: disk_reserve(&parts.base.home) };
        loop {
            let once = async {
                let origin = match local {
                    Some(manifest) => Origin::Local(manifest.into()),
                    None => Origin::Peer(
                        parts.post.open(self.key.submitter, opening).await.map_err(Error::Link)?,
                    ),
                };
                transfer::receive(origin, into, expect, &meter).await
            };
            match self.with_news(once, || (Step::Inputs, meter.done(), size)).await {
                Err(Error::Link(_)) => tokio::time::sleep(RETRY).await,
                done => return done,
            }
        }
    }

    fn is_local(&self) -> bool {
        self.key.submitter == self.working.parts.post.me()
    }
}
