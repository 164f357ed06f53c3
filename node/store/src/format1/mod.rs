//! The records of home format 1, which were encoded by position. Only the migration uses them.
//!
//! Each struct has the field names of today's, so converting a record is decoding it and encoding
//! it again by name. Types that signatures fix, and enums that only gain variants, are today's own.

mod privacy;
#[cfg(test)]
#[cfg(unix)]
pub(super) mod samples;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::time::Duration;

use api::jobs::{Access, Out};
use jiff::Timestamp;
use protocol::batch::{Counts, State};
use protocol::codec::{DecodeError, cbor, fixed};
use protocol::credits::Credits;
use protocol::deal::Deal;
use protocol::ids::{AttemptId, Blake3, ComputerId, JobId};
use protocol::image::{ImageRef, Platform};
use protocol::job::privacy::Privacy;
use protocol::job::{Backend, Ending, ErrorCode, Isolation, Limit, Placement, Status};
use protocol::receipt::Receipt;
use protocol::signed::Signed;
use protocol::units::{Bytes, Cpus};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::privacy::convert_call;
use super::{Claim, Keyed};

/// The current form of the database's `value` under `key`, whose first byte names its table.
pub fn convert_record(key: &[u8], value: &[u8]) -> Result<Vec<u8>, DecodeError> {
    match key.first() {
        Some(b'j') => fixed::decode::<Job>(value).map(|job| cbor::encode(&job.with_privacy())),
        Some(b'l') => convert::<Local>(value),
        Some(b'h') => convert::<Summary>(value),
        Some(b'u' | b'm' | b'v') => convert::<JobId>(value),
        Some(b'b') => convert::<Header>(value),
        Some(b'r') => convert::<(usize, Run)>(value),
        Some(b'k') => convert::<(JobId, usize)>(value),
        Some(b'c') => convert::<Claim>(value),
        Some(b'p') => convert::<(ComputerId, Profile)>(value),
        Some(b'g') => convert::<(u64, WorkerKey)>(value),
        // The count of commits is a plain number.
        _ => Ok(value.into()),
    }
}

/// The current form of a finished result on a worker.
pub fn convert_result(result: &[u8]) -> Result<Vec<u8>, DecodeError> {
    convert::<(WorkerKey, Outcome)>(result)
}

fn convert<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> Result<Vec<u8>, DecodeError> {
    fixed::decode::<T>(bytes).map(|record| cbor::encode(&record))
}

macro_rules! records {
    ($($record:item)+) => { $(#[derive(Serialize, Deserialize)] $record)+ };
}

records! {
    struct Job {
        id: JobId, order: u64, request: Request, revision: u64, offers: u32, taken: u32,
        answered: u32, handed_back: u32, open: Vec<Attempt>, losses: Vec<(ComputerId, String)>,
        cancelled: bool, timings: Timings, pick: Option<Pick>, charged: Credits, dues: Vec<Due>,
        notes: Vec<String>, verdict: Option<Verdict>,
    }
    struct Request {
        spec: JobSpec, placement: Placement, on: Option<ComputerId>, away: Option<ComputerId>,
        queue_timeout: Option<Duration>, paid_placement: PaidPlacement,
        #[serde(skip_deserializing)] privacy: Privacy,
    }
    struct JobSpec {
        image: ImageRef, setup: Option<String>, code: Option<Code>, command: Vec<String>,
        env: BTreeMap<String, String>, wants: Wants, isolation: Isolation, network: bool,
        mounts: Vec<Attachment>, caches: Vec<Attachment>, input_entries: u64, input_size: Bytes,
        shared: Option<SharedInputs>, keep: bool,
    }
    struct Code { host_will_do: bool }
    struct Wants {
        cpus: Option<Cpus>, memory: Option<Bytes>, disk: Option<Bytes>, gpus: Option<u32>,
        timeout: Option<Duration>,
    }
    struct Attachment { name: String, path: String }
    struct SharedInputs { id: JobId, entries: u64, size: Bytes }
    struct PaidPlacement {
        max_cost: Option<Credits>, assistant: bool, batch: Option<Share>, deterministic: bool,
        ready_image: Option<ImageRef>, secret: [u8; 32],
    }
    struct Share { id: JobId, max_cost: Option<Credits>, paid: Credits, at_once: u32 }
    struct Attempt {
        id: AttemptId, worker: ComputerId, stage: Stage, silent: bool, hire: Option<Hire>,
    }
    enum Stage { Offered, Preparing, Running, Finished(Outcome), Aside(Outcome, Blake3) }
    struct Hire { deal: Deal, name: String, checked: bool }
    struct Timings { queued: Duration, preparing: Duration, running: Duration, collecting: Duration }
    struct Pick { attempt: AttemptId, verified: bool }
    struct Due { attempt: AttemptId, deal: Deal, bill: Signed<Receipt>, charge: Credits }
    struct Verdict {
        status: Status, error: Option<(ErrorCode, String)>, source: Option<Source>, verified: bool,
    }
    struct Source {
        attempt: AttemptId, worker: ComputerId, name: String, hired: bool, outcome: Option<Outcome>,
    }
    struct Outcome {
        ending: Ending, backend: Option<Backend>, limits: Limits, unenforced: Vec<Limit>,
        usage: Usage, notes: Vec<String>, logs: LogSizes, dropped: Bytes, output_entries: u64,
        output_size: Bytes, skipped: Vec<Skipped>, bill: Option<Signed<Receipt>>,
    }
    struct Limits { cpus: Cpus, memory: Bytes, disk: Bytes, processes: u32, timeout: Duration }
    struct Usage { run_time: Duration, cpu_time: Duration, peak_memory: Bytes }
    struct LogSizes { stdout: Bytes, stderr: Bytes }
    struct Skipped { path: String, reason: String }

    struct Local {
        created_at: Timestamp, tag: Option<String>, retry_of: Option<JobId>, batch: Option<JobId>,
        sources: Sources, skipped: Vec<Skipped>, out: Out, overwrite: bool,
        delivered: Option<Delivered>, bytes_sent: Bytes, image_bytes_sent: Bytes,
        sent_again: Bytes, reuse: Reuse, assistant: bool,
    }
    struct Sources { files: Vec<Input>, exclude: Vec<String>, gitignore: bool, stdin: bool }
    struct Input { source: OsString, destination: OsString, access: Access }
    struct Delivered { path: OsString, files: u64, size: Bytes }
    struct Reuse { key: Option<Key>, deterministic: bool, work: Option<Blake3>, cached: bool }
    struct Key { key: Blake3, request: Blake3, keyed: Keyed }
    struct Summary {
        id: JobId, order: u64, status: Status, tag: Option<String>, kept: Bytes, items: u64,
        saved_at: Timestamp, keyed: Keyed,
    }

    struct Header {
        id: JobId, order: u64, created_at: Timestamp, tag: Option<String>, work: Vec<String>,
        key: Option<Blake3>, keyed: Keyed, bounds: Bounds, max_rows: Option<usize>, terms: Terms,
        overwrite: bool, round: u32, shared: JobId, cancelled: bool, status: Status,
        counts: Counts, charged: Credits,
    }
    struct Bounds { concurrency: Option<u32>, max_cost: Option<Credits> }
    struct Terms {
        wants: Wants, queue_timeout: Option<Duration>, placement: Option<Placement>,
        on: Option<String>, max_cost: Option<f64>,
    }
    struct Run {
        state: Option<State>, execution: Option<JobId>, reuses: Option<(JobId, usize)>,
        jobs: Vec<JobId>, key: Option<Blake3>, round: u32, is_retry: bool, charged: Credits,
        kept: Bytes, has_outputs: bool, error: Option<ItemError>, notes: Vec<String>,
    }
    struct ItemError { code: String, message: String }

    struct Profile {
        abilities: Abilities, capacity: Resources, speed: u32, on_battery: bool, folders: Folders,
    }
    struct Abilities {
        platform: Platform, backends: Vec<Backend>, missing: Vec<(Backend, String)>,
        host_image: bool, hard_limits: Vec<Limit>, gpus: u32,
    }
    struct Resources { cpus: Cpus, memory: Bytes, disk: Bytes, gpus: u32 }
    struct Folders { mounts: BTreeSet<String>, caches: BTreeSet<String> }
    struct WorkerKey { submitter: ComputerId, attempt: AttemptId }
}
