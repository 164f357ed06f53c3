//! What changes as a batch runs. What was asked for is a file in the batch's folder.
//!
//! An item's job is stored like any other, but has no line in the history: it is listed, counted
//! and forgotten with its batch.

use std::io;

use api::jobs::Terms;
use jiff::Timestamp;
use protocol::batch::{Bounds, Counts, Record, Run};
use protocol::credits::Credits;
use protocol::ids::{Blake3, JobId};
use protocol::job::Status;
use protocol::units::Bytes;
use serde::{Deserialize, Serialize};

use super::db::Changes;
use super::{Entry, Keyed, Store, Summary, Table, decode, marks};

/// A batch, without its items.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Header {
    pub id: JobId,
    /// Its place in the history.
    pub order: u64,
    /// When it was started.
    pub created_at: Timestamp,
    /// The tag that groups it with other jobs.
    pub tag: Option<String>,
    /// The task's id, or the command with its placeholders.
    pub work: Vec<String>,
    /// The name under which the same call finds it.
    pub key: Option<Blake3>,
    /// For how long.
    pub keyed: Keyed,
    /// As last stated.
    pub bounds: Bounds,
    /// The most rows of each item, as last stated.
    pub max_rows: Option<usize>,
    /// What retries have stated.
    pub terms: Terms,
    /// Whether a retry let outputs replace files.
    pub overwrite: bool,
    /// How many times it was retried.
    pub round: u32,
    /// Names its shared inputs on the workers. They are listed afresh each time it is taken up.
    pub shared: JobId,
    /// Whether the person stopped it.
    pub cancelled: bool,
    /// Final once every item has ended and that is on disk.
    pub status: Status,
    /// As of its last end.
    pub counts: Counts,
    /// As of its last end.
    pub charged: Credits,
}

impl Header {
    /// The part that the batch's state machine keeps.
    pub fn record(&self) -> Record {
        let Self { bounds, round, cancelled, status, counts, charged, .. } = *self;
        Record { bounds, round, cancelled, status, counts, charged }
    }

    /// Replaces the fields that the state machine owns.
    pub fn set_record(&mut self, record: Record) {
        let Record { bounds, round, cancelled, status, counts, charged } = record;
        *self = Self { bounds, round, cancelled, status, counts, charged, ..self.clone() };
    }
}

impl Store {
    /// Resolves once the header, and all that was written before, is on disk.
    pub fn save_batch(&self, header: &Header, kept: Bytes) -> impl Future<Output = ()> + use<> {
        let Header { id, order, status, keyed, .. } = *header;
        let (tag, items) = (header.tag.clone(), header.counts.total());
        let summary =
            Summary { id, order, status, tag, kept, items, saved_at: Timestamp::now(), keyed };
        let mut changes = Changes::from([
            Table::Batch.put(id.0, header),
            Table::History.put(order.to_be_bytes(), &summary),
            match status.is_final() {
                false => Table::UnfinishedBatch.put(id.0, &id),
                true => Table::UnfinishedBatch.remove(id.0),
            },
        ]);
        changes.extend(header.key.map(|key| Table::BatchKey.put(key.0, &(id, 0usize))));
        self.db.commit(changes)
    }

    /// Writes a run soon, and before anything that is written later.
    pub fn save_run(&self, batch: JobId, position: usize, run: &Run) {
        self.db.write_in_group([Table::Run.put(run_key(batch, position), &(position, run))].into());
    }

    /// Resolves once other batches find this item's run under `key`.
    pub async fn publish_run(&self, key: Blake3, batch: JobId, position: usize) {
        self.db.commit([Table::BatchKey.put(key.0, &(batch, position))].into()).await;
    }

    /// Makes `key` name no batch, soon, and before anything that is written later.
    pub fn withdraw_key(&self, key: Blake3) {
        self.db.write([Table::BatchKey.remove(key.0)].into());
    }

    /// The batch, and the position in it, that `key` names.
    pub fn keyed(&self, key: Blake3) -> io::Result<Option<(JobId, usize)>> {
        self.get(Table::BatchKey, key.0)
    }

    /// The batch `id`.
    pub fn batch(&self, id: JobId) -> io::Result<Option<Header>> {
        self.get(Table::Batch, id.0)
    }

    /// Every batch that has not ended.
    pub fn unfinished_batches(&self) -> io::Result<Vec<JobId>> {
        self.all(Table::UnfinishedBatch)
    }

    /// A batch's runs, with their positions.
    pub fn runs(&self, batch: JobId) -> io::Result<Vec<(usize, Run)>> {
        let prefix = Table::Run.key(batch.0);
        self.db.read(|tree| tree.scan_prefix(prefix).values().map(|v| decode(&v?)).collect())
    }

    /// Which of a batch's items have produced the output whose path has the hash `path`.
    pub fn claim(&self, batch: JobId, path: Blake3) -> io::Result<Option<Claim>> {
        self.get(Table::Claim, claim_key(batch, path))
    }

    /// Resolves once these claims are on disk.
    pub async fn save_claims(&self, batch: JobId, claims: &[(Blake3, Claim)]) {
        let put =
            |(path, claim): &(Blake3, Claim)| Table::Claim.put(claim_key(batch, *path), claim);
        self.db.commit(claims.iter().map(put).collect()).await;
    }

    /// Forgets the claims of a batch that another computer ran.
    pub fn remove_claims(&self, batch: JobId) -> io::Result<()> {
        let removals = self.db.read(|tree| {
            let keys = tree.scan_prefix(Table::Claim.key(batch.0)).keys();
            keys.map(|key| Ok((key?.to_vec(), None))).collect()
        });
        removals.map(|removals| self.db.write(removals))
    }

    /// Forgets a batch that has ended, and its items' jobs. Blocks until that is on disk.
    pub fn remove_batch(&self, header: &Header, runs: &[(usize, Run)]) -> io::Result<()> {
        let Header { id, order, key, .. } = *header;
        let mut changes =
            Changes::from([Table::Batch.remove(id.0), Table::History.remove(order.to_be_bytes())]);
        for &id in runs.iter().flat_map(|(_, run)| &run.jobs) {
            let Some(Entry { job, local }) = self.entry(id)? else { continue };
            changes.extend([Table::Job.remove(id.0), Table::Local.remove(id.0)]);
            changes.extend(marks(&job, &local).map(|mark| Table::Mark.remove(mark)));
        }
        for key in runs.iter().filter_map(|(_, run)| run.key).chain(key) {
            if self.keyed(key)?.is_some_and(|(batch, _)| batch == id) {
                changes.extend([Table::BatchKey.remove(key.0)]);
            }
        }
        self.db.read(|tree| {
            let owned = [Table::Run, Table::Claim].map(|table| tree.scan_prefix(table.key(id.0)));
            for key in owned.into_iter().flat_map(sled::Iter::keys) {
                changes.insert(key?.to_vec(), None);
            }
            Ok(())
        })?;
        tokio::runtime::Handle::current().block_on(self.db.commit(changes));
        Ok(())
    }
}

fn run_key(batch: JobId, position: usize) -> Vec<u8> {
    [&batch.0[..], &(position as u32).to_be_bytes()].concat()
}

fn claim_key(batch: JobId, path: Blake3) -> Vec<u8> {
    [&batch.0[..], &path.0[..16]].concat()
}

/// What a batch uses a path for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Claim {
    /// [`Self::Named`] as release 0.1.0 stored it, with no depth.
    By(usize),
    /// A folder, or a name that several outputs have. No output may keep it as its own name.
    Several,
    /// One item's output, under its own name.
    Named {
        position: usize,
        /// How many levels the path lies below that item's folder. With placeholders in `--out`,
        /// one item's folder can lie inside another's.
        depth: usize,
    },
    /// An output of the item at this position, at `POSITION/NAME`.
    Aside(usize),
    /// Results that can be neither moved nor replaced.
    Pinned,
}

#[cfg(test)]
mod tests {
    use protocol::batch::{Failure, State};
    use protocol::ids::{AttemptId, ComputerId};
    use protocol::submitter::Source;

    use super::*;
    use crate::unknown_fields::checked_record;

    #[test]
    fn stored_batches_keep_their_bytes() {
        let (id, charged) = (JobId([1; 6]), Credits::from_number(1.5).unwrap());
        let header = Header {
            id,
            order: 7,
            created_at: Timestamp::UNIX_EPOCH,
            tag: Some("t".into()),
            work: vec!["w".into()],
            key: None,
            keyed: Keyed::No,
            bounds: Bounds { concurrency: 2.try_into().ok(), max_cost: Some(charged) },
            max_rows: Some(10),
            terms: Terms::default(),
            overwrite: true,
            round: 3,
            shared: id,
            cancelled: false,
            status: Status::Failed,
            counts: Counts::default(),
            charged,
        };
        let run = Run {
            source: Some(Source {
                attempt: AttemptId { job: id, number: 1 },
                worker: ComputerId([2; 32]),
                name: "desk".into(),
                hired: false,
                outcome: None,
            }),
            state: Some(State::NotStarted),
            execution: Some(id),
            reuses: Some((id, 4)),
            jobs: vec![id],
            error: Some(Failure { code: "c".into(), message: "m".into(), hint: None }),
            charged,
            ..Run::default()
        };
        checked_record(&Claim::Named { position: 6, depth: 7 });
        let claims = checked_record(&[Claim::By(5), Claim::Several]);
        let lines = [checked_record(&header), checked_record(&run), claims];
        let hex = |bytes: Vec<u8>| bytes.iter().map(|b| format!("{b:02x}")).collect::<Vec<_>>();
        insta::assert_snapshot!(lines.map(|bytes| hex(bytes).concat()).join("\n"));
    }
}
