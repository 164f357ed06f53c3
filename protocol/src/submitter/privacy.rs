//! Whether a submitted job may leave the keyring.

use super::lifecycle::{Context, Lifecycle};
use super::{Effect, Request, Stage, Submitter, Verdict};
use crate::hint::Notice;
use crate::ids::JobId;
use crate::job::privacy::Secret;
use crate::job::{ErrorCode, Placement};
use crate::time::Instant;

/// How far a job's inputs have been searched for secrets. That reads all their text, so it starts
/// only when a member's computer would be offered the job.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Search {
    NotStarted,
    Running,
    Done,
}

impl Lifecycle {
    /// Whether the job cannot leave until its inputs are searched. It starts that search.
    pub(super) fn awaits_search(&mut self, cx: &mut Context<'_>) -> bool {
        if self.search == Search::NotStarted && self.job.request.needs_search() {
            self.search = Search::Running;
            cx.effects.push(Effect::Search(self.job.id, Box::new(self.job.request.spec.clone())));
        }
        self.search == Search::Running
    }

    /// Stops the search once the job is taken or has ended. An offer may yet be refused, and a search
    /// that started afresh after each refusal might never end.
    pub(super) fn stop_needless_search(&mut self, cx: &mut Context<'_>) {
        let job = &self.job;
        let is_only_offered =
            || job.verdict.is_none() && job.runner().is_some_and(|it| it.stage == Stage::Offered);
        if self.search == Search::Running && !job.needs_worker() && !is_only_offered() {
            self.search = Search::NotStarted;
            cx.effects.push(Effect::StopSearch(job.id));
        }
    }
}

impl Submitter {
    pub(super) fn searched(
        &mut self,
        now: Instant,
        id: JobId,
        found: Result<Option<Secret>, Notice>,
    ) {
        let Some(Lifecycle { job, search, .. }) = self.jobs.get_mut(&id) else { return };
        let found = match found {
            Ok(found) => found,
            // It has a result, and only goes without a member's check of that.
            Err(_) if job.results().next().is_some() => Some(Secret::Unexamined),
            Err(cause) if job.needs_worker() => {
                let verdict = Verdict::failed(ErrorCode::Input, cause.text, cause.hint);
                return self.update(now, id, |lifecycle, cx| lifecycle.conclude(cx, verdict));
            }
            // An own computer may have fetched the inputs before they changed.
            Err(_) => {
                *search = Search::NotStarted;
                return;
            }
        };
        *search = Search::Done;
        if found.is_some() {
            // It now asks for other computers than the rest of its group.
            self.waiting.remove(job);
            job.request.privacy.found = found;
            self.waiting.update(job);
            if job.needs_worker() && job.results().next().is_none() {
                self.refuse_if_hopeless(now, id);
            }
        }
    }
}

impl Request {
    /// Whether its inputs must be searched for secrets before it leaves.
    pub fn needs_search(&self) -> bool {
        !self.privacy.permitted && (self.spec.input_entries > 0 || self.spec.shared.is_some())
    }

    /// Applies what the person `typed`. If that is nothing, the job keeps its placement unless
    /// `setting` is stricter.
    pub fn choose_placement(&mut self, typed: Option<Placement>, setting: Placement) {
        if let Some(typed) = typed {
            self.placement = typed;
            self.privacy.permitted = typed == Placement::Auto;
        } else if !self.privacy.is_allowed_by(setting) {
            self.placement = Placement::Mine;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::spec;
    use crate::job::Placement::{Auto, Mine};
    use crate::job::privacy::untrusted;

    fn leaves(choices: &[(Option<Placement>, Placement)], found: Option<Secret>) -> bool {
        let mut request = Request { placement: Auto, ..Request::at_home(spec(1)) };
        request.privacy.found = found;
        for (typed, setting) in choices {
            request.choose_placement(*typed, *setting);
        }
        request.for_members().is_some()
    }

    #[test]
    fn only_a_typed_auto_overrides_the_setting_or_a_secret() {
        let secret = || Some(Secret::File(".env".into()));
        assert!(leaves(&[(None, Auto)], None));
        assert!(!leaves(&[(None, Auto)], secret()));
        assert!(!leaves(&[(untrusted(Some(Auto)), Mine)], None));
        assert!(!leaves(&[(untrusted(Some(Mine)), Auto)], None));
        assert!(leaves(&[(Some(Auto), Mine)], secret()));
    }

    #[test]
    fn a_retry_takes_the_stricter_setting_and_keeps_what_was_typed() {
        assert!(!leaves(&[(None, Auto), (None, Mine)], None));
        assert!(!leaves(&[(None, Mine), (None, Auto)], None));
        assert!(leaves(&[(Some(Auto), Mine), (None, Mine)], None));
        assert!(!leaves(&[(Some(Auto), Auto), (Some(Mine), Auto)], None));
    }
}
