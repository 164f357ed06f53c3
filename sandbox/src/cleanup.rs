//! Deferred clean-up: a job's result is reported without waiting for its sandbox to be removed.

use std::path::PathBuf;

use futures::FutureExt;
use futures::future::BoxFuture;

use crate::step::blocking;
use crate::{Report, remove_folder};

/// A back end's report, and the teardown of its sandbox, in which nothing runs any more.
pub(crate) struct Ran {
    pub report: Report,
    teardown: BoxFuture<'static, ()>,
}

impl Ran {
    /// If `teardown` is dropped, the job's supervisor must still do that work.
    pub fn before(report: Report, teardown: impl Future<Output = ()> + Send + 'static) -> Self {
        Self { report, teardown: teardown.boxed() }
    }

    /// Awaits the teardown, and returns the report.
    pub async fn finish(self) -> Report {
        self.teardown.await;
        self.report
    }

    /// `scratch` is removed after the teardown. A persistent sandbox has none to remove.
    pub fn leaving(self, scratch: Option<PathBuf>) -> (Report, DeferredCleanup) {
        (self.report, DeferredCleanup { teardown: self.teardown, scratch })
    }
}

impl From<Report> for Ran {
    fn from(report: Report) -> Self {
        Self::before(report, async {})
    }
}

/// A job's mounts and cgroup or its container, and what it wrote outside `/work`. A persistent
/// sandbox keeps all of its files.
#[must_use = "it takes room on the disk until it is cleared"]
pub struct DeferredCleanup {
    teardown: BoxFuture<'static, ()>,
    scratch: Option<PathBuf>,
}

impl DeferredCleanup {
    /// Returns when they are all gone.
    pub async fn clear(self) {
        let Self { teardown, scratch } = self;
        teardown.await;
        if let Some(scratch) = scratch
            && let Err(error) = blocking(move || remove_folder(&scratch)).await
        {
            tracing::warn!(kind = ?error.kind(), "could not tidy after a job");
        }
    }
}
