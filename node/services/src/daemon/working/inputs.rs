//! Fills an attempt's `/work`: first with what its batch shares, then with its own inputs.

use std::path::Path;

use content::transfer;
use content::transfer::{ByteCounter, Error, Expect, Origin};
use os::blocking;
use protocol::job::{Ending, JobSpec, SharedInputs};
use protocol::units::Bytes;
use protocol::wire::{Opening, Step};
use protocol::worker::{Grant, SetKey};

use super::attempt::Attempt;
use super::salvage;
use crate::daemon::{JobFolder, RETRY, disk_reserve};

/// Where the inputs are read from.
#[derive(Clone, Copy)]
enum Route<'a> {
    /// From the person's own files, which this manifest lists.
    Copy(&'a Path),
    /// From the worker's copy for a batch.
    Share(&'a Path),
    Fetch(Opening),
}

/// A member's job neither reads nor fills the input cache, whatever it asks for.
pub(super) fn uses_cache(spec: &JobSpec, grant: &Grant) -> bool {
    spec.keep && grant.deal.is_none()
}

impl Attempt {
    pub async fn fetch_inputs(&self, work: &Path) -> Result<(), Ending> {
        if self.is_local() || self.spec.input_size < salvage::WORTH_KEEPING {
            return self.fetch_all(work).await;
        }
        let (home, key) = (self.working.context.deps.home.clone(), self.key);
        let folder = self.working.folder(key);
        let fault = |error| Ending::Fault(format!("cannot write to the job's folder: {error}"));
        // On another thread, this could write to the folder after a cancel has erased it.
        salvage::begin(&home, &self.working.eraser, key).map_err(fault)?;
        self.fetch_all(work).await?;
        blocking::run(move || salvage::end(&folder)).await.map_err(fault)
    }

    async fn fetch_all(&self, work: &Path) -> Result<(), Ending> {
        let (home, attempt) = (&self.working.context.deps.home, self.key.attempt);
        let fetching = async {
            if let Some(shared) = self.spec.shared {
                self.fetch_shared(shared, work).await?;
            }
            if self.spec.input_entries > 0 {
                let manifest = JobFolder::of(home, attempt.job).manifest();
                let route = if self.copies_directly() {
                    Route::Copy(&manifest)
                } else {
                    Route::Fetch(Opening::Inputs(attempt))
                };
                let totals = (self.spec.input_entries, self.spec.input_size);
                self.receive(route, totals, work).await?;
            }
            Ok(())
        };
        fetching.await.map_err(|error| match error {
            Error::Destination(why) => Ending::Fault(why),
            error => Ending::Input(error.to_string()),
        })
    }

    async fn fetch_shared(&self, shared: SharedInputs, work: &Path) -> Result<(), Error> {
        let totals = (shared.entries, shared.size);
        if self.copies_directly() {
            let manifest = JobFolder::shared(&self.working.context.deps.home, shared.id).manifest();
            return self.receive(Route::Copy(&manifest), totals, work).await;
        }
        let set = self.working.shared_set(SetKey { submitter: self.key.submitter, id: shared.id });
        let fetch = Route::Fetch(Opening::SharedInputs(self.key.attempt));
        let manifest = set.manifest(self.receive(fetch, totals, &set.files())).await?;
        self.receive(Route::Share(&manifest), totals, work).await
    }

    /// Retries after a link error, and fails at any other.
    async fn receive(
        &self,
        route: Route<'_>,
        (entries, size): (u64, Bytes),
        into: &Path,
    ) -> Result<(), Error> {
        let (context, counter) = (&self.working.context, ByteCounter::default());
        let expect = Expect { entries, size, reserve: disk_reserve(&context.deps.home) };
        loop {
            let once = async {
                let origin = match route {
                    Route::Copy(manifest) => Origin::Local(manifest.into()),
                    Route::Share(manifest) => Origin::Shared(manifest.into()),
                    Route::Fetch(opening) => {
                        let opening = context.transport.open_for(self.key.submitter, opening, size);
                        let stream = opening.await.map_err(Error::Link)?;
                        if self.uses_input_cache() {
                            Origin::Kept(
                                stream,
                                context.input_cache(),
                                context.own_peers_for(self.key.submitter),
                            )
                        } else {
                            Origin::Peer(stream)
                        }
                    }
                };
                transfer::receive(origin, into, expect, &counter).await
            };
            match self.with_news(once, || (Step::Inputs, counter.done(), size)).await {
                Err(Error::Link(_)) => tokio::time::sleep(RETRY).await,
                done => return done,
            }
        }
    }

    /// A note if the inputs were to be kept, and exceed the cache.
    pub fn note_on_keeping(&self) -> Option<String> {
        let (size, bound) = (self.spec.work_size(), self.working.context.deps.kept.bound());
        (self.uses_input_cache() && size > bound).then(|| {
            format!("the worker keeps at most {bound} of these {size}; its setting cache.size raises that")
        })
    }

    fn uses_input_cache(&self) -> bool {
        uses_cache(&self.spec, &self.grant)
    }

    /// A local job with `--keep` fetches its inputs as from a peer, since that fills the cache.
    fn copies_directly(&self) -> bool {
        self.is_local() && !self.uses_input_cache()
    }

    fn is_local(&self) -> bool {
        self.key.submitter == self.working.context.transport.me()
    }
}
