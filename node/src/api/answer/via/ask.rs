//! The calls about one job or batch that can reach a hand-over, and the records that answer them.

use protocol::ids::JobId;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::api::answer::mismatch;
use crate::api::batches::{self, BatchRecord};
use crate::api::record::JobRecord;
use crate::api::via::Via;
use crate::api::{Call, Error, jobs};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Verb {
    Find,
    Show,
    Outputs,
    Follow,
    Cancel,
    Retry,
    Save,
    Remove,
}

/// A sibling may make these, but for `Save`, about what is held here. It may make no other.
const CALLS: [(&str, Verb); 14] = [
    (batches::Find::NAME, Verb::Find),
    (jobs::Show::NAME, Verb::Show),
    (batches::Show::NAME, Verb::Show),
    (jobs::ListOutputs::NAME, Verb::Outputs),
    (jobs::Follow::NAME, Verb::Follow),
    (batches::Follow::NAME, Verb::Follow),
    (jobs::Cancel::NAME, Verb::Cancel),
    (batches::Cancel::NAME, Verb::Cancel),
    (jobs::Retry::NAME, Verb::Retry),
    (batches::Retry::NAME, Verb::Retry),
    (jobs::Save::NAME, Verb::Save),
    (batches::Save::NAME, Verb::Save),
    (jobs::Remove::NAME, Verb::Remove),
    (batches::Remove::NAME, Verb::Remove),
];

/// One of [`CALLS`].
#[derive(Debug, Clone)]
pub(super) struct Ask {
    pub name: &'static str,
    pub verb: Verb,
    request: Map<String, Value>,
}

impl Ask {
    /// Nothing if it is another call, or is malformed.
    pub fn read(name: &str, request: &[u8]) -> Option<Self> {
        let &(name, verb) = CALLS.iter().find(|(known, _)| *known == name)?;
        Some(Self { name, verb, request: serde_json::from_slice(request).ok()? })
    }

    pub fn of<C: Call>(call: &C) -> Result<Self, Error> {
        Self::read(C::NAME, &encode(call)?).ok_or_else(|| mismatch(C::NAME))
    }

    /// The call for the record that this one ends with.
    pub fn show(&self, id: JobId) -> Result<Self, Error> {
        match self.field() {
            "job" => Self::of(&jobs::Show { job: id.to_string() }),
            _ => {
                Self::of(&batches::Show { batch: id, offset: 0, limit: 1000, only_problems: false })
            }
        }
    }

    /// The id, its start, or `last`.
    pub fn target(&self) -> &str {
        self.request.get(self.field()).and_then(Value::as_str).unwrap_or_default().trim()
    }

    /// The same call about `id`.
    pub fn about(&self, id: JobId) -> Self {
        let mut ask = self.clone();
        ask.request.insert(self.field().into(), id.to_string().into());
        ask
    }

    pub fn is_about_a_batch(&self) -> bool {
        self.field() == "batch"
    }

    pub fn is_to_the_end(&self) -> bool {
        self.request.get("to_the_end") == Some(&Value::Bool(true))
    }

    pub fn wants_logs(&self) -> bool {
        self.request.get("logs").is_some_and(|whose| *whose != false && *whose != "None")
    }

    pub fn json(&self) -> Vec<u8> {
        Value::from(self.request.clone()).to_string().into()
    }

    /// The request as a `T`, which need not have all its fields.
    pub fn terms<T: for<'de> Deserialize<'de>>(&self) -> Result<T, Error> {
        decode(&self.json())
    }

    /// The record in `reply`, if this call is answered with one.
    pub fn shown(&self, reply: &[u8]) -> Result<Option<Shown>, Error> {
        Ok(match self.verb {
            Verb::Find | Verb::Outputs | Verb::Save | Verb::Remove => None,
            _ if self.is_about_a_batch() => Some(Shown::Batch(decode(reply)?)),
            _ => Some(Shown::Job(decode(reply)?)),
        })
    }

    fn field(&self) -> &'static str {
        if self.name.starts_with("batch.") && self.verb != Verb::Find { "batch" } else { "job" }
    }
}

/// A job's record or a batch's.
#[derive(Debug, Serialize)]
#[serde(untagged)]
pub(super) enum Shown {
    Job(Box<JobRecord>),
    Batch(Box<BatchRecord>),
}

impl Shown {
    pub fn via(&mut self) -> &mut Option<Via> {
        match self {
            Self::Job(job) => &mut job.via,
            Self::Batch(batch) => &mut batch.via,
        }
    }

    /// The holder's folder is no place for the person to look.
    pub fn forget_output_path(&mut self) {
        match self {
            Self::Job(job) => job.output_path = None,
            Self::Batch(batch) => batch.output_path = None,
        }
    }

    /// Takes out the links, which work only on this computer and hold a secret of it.
    pub fn make_portable(&mut self) {
        if let Self::Batch(batch) = self {
            (batch.results_page, batch.csv_url) = (None, None);
            batch.items.iter_mut().for_each(|it| (it.results_page, it.csv_url) = (None, None));
        }
    }

    /// The record, without items, of what has this line among jobs.
    pub fn from_outline(job: JobRecord) -> Self {
        let Some(totals) = job.totals else { return Self::Job(Box::new(job)) };
        let JobRecord { job_id, status, command: work, tag, created_at, output_path, via, .. } =
            job;
        Self::Batch(Box::new(BatchRecord {
            batch_id: job_id,
            job_id,
            status,
            work,
            tag,
            created_at,
            totals,
            waiting: Vec::new(),
            output_path,
            results_page: None,
            csv_url: None,
            via,
            items: Vec::new(),
            next_offset: None,
        }))
    }
}

pub(super) fn encode(value: &impl Serialize) -> Result<Vec<u8>, Error> {
    serde_json::to_vec(value).map_err(mismatch)
}

pub(super) fn decode<T: for<'de> Deserialize<'de>>(json: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(json).map_err(mismatch)
}
