//! Finds the items whose files have changed when a batch is retried.
//!
//! A retry takes its files as they are now, but a key stands for the contents that they had at
//! first. So a changed item leaves its key, and the batch no longer answers a repeat of its call.

use std::collections::BTreeMap;

use api::{Error, ErrorKind};
use protocol::codec;
use protocol::ids::Blake3;
use store::Sources;

use super::{UNNAMED, Work, sources};
use crate::batches::BatchService;
use crate::batches::loaded::OpenBatch;
use crate::batches::spec::BatchSpec;

/// For each item that a retry runs, whether its files differ from those at the batch's start. It is
/// empty if no run of the batch answers for another item or call.
#[derive(Default)]
pub(crate) struct Changes(pub BTreeMap<usize, bool>);

/// The fingerprints of inputs, by a hash of how each is named. `None` if it cannot be read.
type Fingerprints = BTreeMap<Blake3, Option<Blake3>>;

impl Changes {
    pub fn affect_any_item(&self) -> bool {
        self.0.values().any(|has_changed| *has_changed)
    }

    /// Whether every item has changed. If not, the files that they share have not.
    pub fn affect_every_item(&self) -> bool {
        !self.0.is_empty() && self.0.values().all(|has_changed| *has_changed)
    }
}

impl BatchService {
    /// Fails if items that were identical, and so have one run between them, no longer are.
    pub(crate) async fn find_changes(&self, batch: &OpenBatch) -> Result<Changes, Error> {
        let (spec, mut changes) = (&batch.spec, Changes::default());
        if spec.checked.iter().all(|item| item.key.is_none() && item.same_as.is_none()) {
            return Ok(changes);
        }
        let work_factory = self.work_factory(spec).await?;
        let (mut known, mut originals) = (Fingerprints::new(), BTreeMap::new());
        for (position, checked) in spec.checked.iter().enumerate() {
            tokio::task::coop::consume_budget().await;
            if !batch.lock().machine.state(position).is_worth_a_retry() {
                continue;
            }
            let work = work_factory.work(spec, UNNAMED, position).await.ok();
            let inputs = self.fingerprint_inputs(spec, work, &mut known).await;
            let mut contents: Vec<_> = inputs.values().copied().collect();
            contents.sort_unstable();
            let original = checked.same_as.unwrap_or(position);
            if *originals.entry(original).or_insert_with(|| contents.clone()) != contents {
                return Err(ErrorKind::Conflict.because(format_args!(
                    "items {original} and {position} were identical and share one run, but their \
                     files now differ; start a new batch"
                )));
            }
            let is_same = |(name, now): (&Blake3, &Option<Blake3>)| {
                now.is_some() && spec.input_hashes.get(name) == now.as_ref()
            };
            *changes.0.entry(original).or_default() |= !inputs.iter().all(is_same);
        }
        Ok(changes)
    }

    /// Those inputs of `work` that can change. One that is `known` is not read again.
    async fn fingerprint_inputs(
        &self,
        spec: &BatchSpec,
        work: Option<Work>,
        known: &mut Fingerprints,
    ) -> Fingerprints {
        let mut inputs = Fingerprints::new();
        let Some(Work::Job(job)) = work else { return inputs };
        let own = sources(*job);
        let shared = spec.template().into_iter().flat_map(|all| &all.files);
        let files: Vec<_> = own.files.iter().chain(shared).cloned().collect();
        for input in files.into_iter().filter(|input| input.file_id().is_none()) {
            let alone = Sources { files: vec![input], ..own.clone() };
            let name = Blake3::of(&codec::encode(&alone));
            let contents = match known.get(&name) {
                Some(contents) => *contents,
                None => self.contents_of(alone).await.ok(),
            };
            known.insert(name, contents);
            inputs.insert(name, contents);
        }
        inputs
    }
}
