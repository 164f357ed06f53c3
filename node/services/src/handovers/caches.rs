//! Sends a call about caches to the own computer that it names.

use std::time::Duration;

use api::cache::{Caches, List, Remove, Removed};
use api::{Call, Error, ErrorKind, Updates};
use protocol::hint;
use protocol::hint::{Action, Param};
use protocol::text::printable;
use tokio::time::timeout;

use super::HandoverService;
use super::client::{CallError, WARM_UP};

/// Deleting a large cache takes time, and a computer that has just gone to sleep still has a link.
const PATIENCE: Duration = Duration::from_mins(5);

impl HandoverService {
    pub(crate) async fn list_caches_anywhere(
        &self,
        call: List,
        updates: &Updates,
    ) -> Result<Caches, Error> {
        match self.ask_other(call.on.as_deref(), &call).await? {
            Some(caches) => Ok(caches),
            None => self.caches.list_caches(call, updates).await,
        }
    }

    pub(crate) async fn remove_cache_anywhere(
        &self,
        call: Remove,
        updates: &Updates,
    ) -> Result<Removed, Error> {
        match self.ask_other(call.on.as_deref(), &call).await? {
            Some(removed) => Ok(removed),
            None => self.caches.remove_cache(call, updates).await,
        }
    }

    /// The reply of the computer called `on`, or `None` if that is this one.
    async fn ask_other<C: Call + Sync>(
        &self,
        on: Option<&str>,
        call: &C,
    ) -> Result<Option<C::Reply>, Error> {
        let Some(name) = on else { return Ok(None) };
        let (computer, name) = (self.jobs.computer_named(name)?, printable(name));
        if computer == self.daemon.get().mesh.me() {
            return Ok(None);
        }
        if !self.daemon.get().mesh.is_full_peer(computer) {
            return Err(ErrorKind::NotAllowed
                .because(format_args!("asking {name} needs the role `full` at both ends"))
                .with_hint(hint!["run this on that computer"]));
        }
        let out_of_reach = |how: &str| {
            let why = ErrorKind::Conflict.because(format_args!("{name} {how}"));
            why.with_hint(hint!["try again when ", Action::Status, " shows it online"])
        };
        if !self.jobs.reach(computer, WARM_UP).await {
            return Err(out_of_reach("is offline"));
        }
        match timeout(PATIENCE, self.call_peer(computer, call)).await {
            Ok(Ok(reply)) => Ok(Some(reply)),
            Ok(Err(CallError::Refused(error))) => {
                let there = hint![Action::ListCaches, " with ", Param::On, " lists what is kept"];
                let hint = (error.code == ErrorKind::NotFound).then_some(there);
                let why = printable(&error.message);
                Err(error.code.because(format_args!("{name}: {why}")).with_hint(hint))
            }
            Ok(Err(CallError::Unreachable)) | Err(_) => Err(out_of_reach("did not answer")),
        }
    }
}
