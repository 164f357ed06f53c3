//! The calls about one job or batch. Only these are routed, since their target may be on another
//! computer.

use api::batches::{BatchRecord, Whose};
use api::jobs::{Removed, Saved};
use api::record::{JobRecord, Output};
use api::via::Via;
use api::{Call, Error, Updates, batches, jobs};
use protocol::ids::JobId;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::HandoverService;

/// What a [`JobCall`] does, whether it is about a job or a batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    Find,
    Show,
    ListOutputs,
    Follow,
    Acknowledge,
    Cancel,
    Retry,
    Save,
    Remove,
}

/// Each line gives a variant, its request, the field that names the job or batch, its [`Action`],
/// the service and method that answer it on this computer, and its variant of [`JobReply`].
macro_rules! job_calls {
    ($($variant:ident($call:ty).$field:ident: $action:ident => $service:ident.$method:ident -> $reply:ident,)+) => {
        /// A call about one job or batch.
        #[derive(Debug, Clone, Serialize)]
        #[serde(untagged)]
        pub(crate) enum JobCall {
            $($variant($call),)+
        }

        impl JobCall {
            /// Returns `None` if `name` is any other call.
            pub fn decode(name: &str, json: &[u8]) -> Result<Option<Self>, Error> {
                $(if name == <$call>::NAME {
                    return decode(json).map(Self::$variant).map(Some);
                })+
                Ok(None)
            }

            pub(super) fn decode_reply(&self, json: &[u8]) -> Result<JobReply, Error> {
                match self { $(Self::$variant(_) => decode(json).map(JobReply::$reply),)+ }
            }

            pub(super) fn name(&self) -> &'static str {
                match self { $(Self::$variant(_) => <$call>::NAME,)+ }
            }

            pub(super) fn action(&self) -> Action {
                match self { $(Self::$variant(_) => Action::$action,)+ }
            }

            pub(super) fn is_about_a_batch(&self) -> bool {
                match self { $(Self::$variant(_) => stringify!($field) == "batch",)+ }
            }

            /// An id, a prefix of one, or `last`.
            pub(super) fn target(&self) -> String {
                match self { $(Self::$variant(call) => call.$field.to_string().trim().into(),)+ }
            }

            /// The same call with its target resolved to `id`.
            pub(super) fn about(mut self, id: JobId) -> Self {
                match &mut self { $(Self::$variant(call) => call.$field.set(id),)+ }
                self
            }
        }

        impl HandoverService {
            /// Answers `call` from this computer's history.
            pub(super) async fn answer_locally(
                &self,
                call: JobCall,
                updates: &Updates,
            ) -> Result<JobReply, Error> {
                match call {
                    $(JobCall::$variant(call) => {
                        let reply = Box::pin(self.$service.$method(call, updates)).await;
                        reply.map(Into::into).map(JobReply::$reply)
                    })+
                }
            }
        }
    };
}

job_calls! {
    ShowJob(jobs::Show).job: Show => history.show -> Job,
    ListOutputs(jobs::ListOutputs).job: ListOutputs => history.list_outputs -> Outputs,
    FollowJob(jobs::Follow).job: Follow => history.follow -> Job,
    AcknowledgeJob(jobs::Acknowledge).job: Acknowledge => history.acknowledge -> Acknowledged,
    CancelJob(jobs::Cancel).job: Cancel => history.cancel -> Job,
    RetryJob(jobs::Retry).job: Retry => jobs.retry -> Job,
    SaveJob(jobs::Save).job: Save => history.save -> Saved,
    RemoveJob(jobs::Remove).job: Remove => history.remove -> Removed,
    FindBatch(batches::Find).job: Find => batches.find_batch -> Found,
    ShowBatch(batches::Show).batch: Show => batches.show_batch -> Batch,
    FollowBatch(batches::Follow).batch: Follow => batches.follow_batch -> Batch,
    AcknowledgeBatch(batches::Acknowledge).batch: Acknowledge => batches.acknowledge_batch -> Acknowledged,
    CancelBatch(batches::Cancel).batch: Cancel => batches.cancel_batch -> Batch,
    RetryBatch(batches::Retry).batch: Retry => batches.retry_batch -> Batch,
    SaveBatch(batches::Save).batch: Save => batches.save_batch -> Saved,
    RemoveBatch(batches::Remove).batch: Remove => batches.remove_batch -> Removed,
}

/// A field that names a job or a batch.
trait Target {
    fn set(&mut self, id: JobId);
}

impl Target for JobId {
    fn set(&mut self, id: JobId) {
        *self = id;
    }
}

impl Target for String {
    fn set(&mut self, id: JobId) {
        *self = id.to_string();
    }
}

impl JobCall {
    pub(super) fn show(id: JobId, is_batch: bool) -> Self {
        if is_batch {
            let show = batches::Show { batch: id, offset: 0, limit: 1000, only_problems: false };
            Self::ShowBatch(show)
        } else {
            Self::ShowJob(jobs::Show { job: id.to_string() })
        }
    }

    pub(super) fn cancel(id: JobId, is_batch: bool) -> Self {
        if is_batch {
            Self::CancelBatch(batches::Cancel { batch: id })
        } else {
            Self::CancelJob(jobs::Cancel { job: id.to_string() })
        }
    }

    /// Makes a retry carry this computer's `settings` to the holder.
    pub(super) fn with_settings(mut self, settings: &jobs::Terms) -> Self {
        if let Self::RetryJob(jobs::Retry { terms, .. })
        | Self::RetryBatch(batches::Retry { terms, .. }) = &mut self
        {
            terms.carry(settings);
        }
        self
    }

    pub(super) fn follows_to_the_end(&self) -> bool {
        match self {
            Self::FollowJob(follow) => follow.to_the_end,
            Self::FollowBatch(follow) => follow.to_the_end,
            _ => false,
        }
    }

    pub(super) fn wants_logs(&self) -> bool {
        match self {
            Self::FollowJob(follow) => follow.logs,
            Self::FollowBatch(follow) => follow.logs != Whose::None,
            _ => false,
        }
    }
}

/// The reply to a [`JobCall`].
#[derive(Debug, Serialize)]
#[serde(untagged)]
pub(crate) enum JobReply {
    Job(Box<JobRecord>),
    Batch(Box<BatchRecord>),
    Found(Option<JobId>),
    Outputs(Vec<Output>),
    Acknowledged(()),
    Saved(Saved),
    Removed(Removed),
}

impl JobReply {
    /// The `via` and `output_path` of a record, which depend on the computer that answers.
    pub(super) fn location(&mut self) -> Option<(&mut Option<Via>, &mut Option<String>)> {
        match self {
            Self::Job(job) => Some((&mut job.via, &mut job.output_path)),
            Self::Batch(batch) => Some((&mut batch.via, &mut batch.output_path)),
            _ => None,
        }
    }

    /// Removes the links, which work only on this computer and contain one of its secrets.
    pub(super) fn remove_links(&mut self) {
        if let Self::Batch(batch) = self {
            (batch.results_page, batch.csv_url) = (None, None);
            for item in &mut batch.items {
                (item.results_page, item.csv_url) = (None, None);
            }
        }
    }

    /// Converts a line of the job list into the record of its job or batch, without items.
    pub(super) fn from_outline(job: JobRecord) -> Self {
        let Some(totals) = job.totals else { return Self::Job(Box::new(job)) };
        let JobRecord {
            job_id,
            status,
            command: work,
            given,
            tag,
            created_at,
            output_path,
            via,
            ..
        } = job;
        Self::Batch(Box::new(BatchRecord {
            batch_id: job_id,
            job_id,
            status,
            work,
            given,
            tag,
            created_at,
            totals,
            waiting: Vec::new(),
            computers: Vec::new(),
            placement_note: None,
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
    serde_json::to_vec(value).map_err(Error::mismatch)
}

pub(super) fn decode<T: DeserializeOwned>(json: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(json).map_err(Error::mismatch)
}
