//! From a job's results to its verdict and its payments.
//!
//! A member's result is first set aside in the home. It reaches the person's folder only once it is
//! chosen, and it is paid for only once the verdict is on disk, so a crash never buys two.

use std::time::Duration;

use super::job::{Attempt, MAX_ATTEMPTS, Pick, Stage};
use super::lifecycle::{Context, Lifecycle, MEMBER_INTERRUPTED};
use super::needs::Need;
use super::verdict::{Source, Verdict};
use super::{Collection, Effect};
use crate::accounting::{Due, ReputationEvent};
use crate::credits::Credits;
use crate::hint;
use crate::hint::{Notice, Param};
use crate::ids::{AttemptId, ComputerId};
use crate::job::{Ending, ErrorCode, Outcome, Placement};
use crate::placement;
use crate::role::Role;
use crate::units::Bytes;

/// How the note on a member's unconfirmed result starts.
pub const UNVERIFIED: &str = "the result is unverified";
/// The least time for which a result waits for a computer to check it.
const AWAIT_CHECK: Duration = Duration::from_secs(10);
/// How many times longer two results that differ wait for a third, unless the job's queue timeout
/// is shorter.
const AWAIT_THIRD: u32 = 30;

impl Lifecycle {
    /// Starts to fetch a result, unless one is on its way.
    pub(super) fn collect(
        &mut self,
        cx: &mut Context<'_>,
        attempt: &Attempt,
        outcome: Box<Outcome>,
    ) {
        match self.job.open.iter().find(|open| Some(open.id) == self.collecting) {
            Some(collecting) if !collecting.silent => return,
            Some(stalled) => self.close(cx, stalled.id),
            None => {}
        }
        self.collecting = Some(attempt.id);
        let aside = attempt.hire.is_some()
            || self.job.results().next().is_some()
            || self.runs_again_after(&outcome);
        let effect = if aside { Effect::SetAside } else { Effect::Collect };
        cx.effects.push(effect(attempt.worker, attempt.id, outcome));
    }

    pub(super) fn collected(
        &mut self,
        cx: &mut Context<'_>,
        id: AttemptId,
        collection: Collection,
    ) {
        if self.job.verdict.is_some() || self.collecting.take_if(|it| *it == id).is_none() {
            return;
        }
        let Some(attempt) = self.job.open.iter_mut().find(|attempt| attempt.id == id) else {
            return;
        };
        let Some(outcome) = attempt.outcome().cloned().map(Box::new) else { return };
        if !matches!(collection, Collection::Lost(_)) {
            cx.fleet.entry(attempt.worker).and_modify(|computer| computer.health.reset());
        }
        let misplaced = match collection {
            Collection::Saved => None,
            Collection::Misplaced(why) => Some(why),
            Collection::Lost(why) => {
                self.job.pick = None;
                self.blame(cx, id, &why, false);
                return self.decide(cx);
            }
            Collection::Aside(_) if outcome.ending == Ending::Interrupted => {
                if let Some(hire) = &attempt.hire {
                    let note = format!(
                        "the files that attempt {} saved are unverified: they come from {}, a \
                         member's computer",
                        id.number, hire.name
                    );
                    self.job.notes.push(note.into());
                    self.lose(cx, id, MEMBER_INTERRUPTED);
                } else {
                    self.close(cx, id);
                    self.save(cx);
                }
                return self.decide(cx);
            }
            Collection::Aside(digest) => {
                (attempt.stage, attempt.silent) = (Stage::Aside(outcome.clone(), digest), false);
                return self.set_aside(cx, id, &outcome);
            }
        };
        let source = Source { outcome: Some(outcome.clone()), ..Source::of(cx.fleet, attempt) };
        let is_trusted = !source.hired && !cx.is_limited(source.worker);
        if let Some(batch) = cx.batch.as_mut().filter(|_| outcome.ending == Ending::Exited(0)) {
            // A member's figures must not decide what own computers reserve.
            let peak_memory = if is_trusted { outcome.usage.peak_memory } else { Bytes::ZERO };
            batch.succeeded(source.worker, peak_memory);
        }
        if let Some(batch) = cx.batch.as_mut().filter(|_| !source.hired) {
            if outcome.ending.is_ordinary() {
                // The worker's figure leaves out the inputs, and reports may arrive together.
                let seen = self.job.timings.preparing + self.job.timings.running;
                batch.finished(cx.now, source.worker, seen.max(outcome.usage.run_time));
            } else {
                batch.forget_pace(source.worker);
            }
        }
        let verified = self.job.pick.is_some_and(|pick| pick.verified);
        if source.hired && !verified {
            let note = format!(
                "{UNVERIFIED}: it comes from {}, a member's computer, and no second computer \
                 confirmed it",
                source.name
            );
            self.job.notes.push(note.into());
        }
        if !verified && self.is_like_a_members(cx, source.worker) {
            let name = &source.name;
            let note = format!("the result is unverified: it comes from {name}, a worker");
            self.job.notes.push(note.into());
        }
        if outcome.ending == Ending::CancelledByOwner {
            self.job
                .notes
                .push(format!("it was cancelled on {}, where it ran", source.name).into());
        }
        self.settle(cx);
        self.conclude(cx, Verdict { verified, ..Verdict::of(source, &outcome.ending, misplaced) });
    }

    fn set_aside(&mut self, cx: &mut Context<'_>, id: AttemptId, outcome: &Outcome) {
        let overhead =
            self.time_since_offer(cx.now, id).map(|all| all.saturating_sub(outcome.usage.run_time));
        self.judge(cx, id, ReputationEvent::Delivered(overhead));
        self.unchecked_since = cx.now;
        let is_limited = self.job.results().any(|it| it.id == id && cx.is_limited(it.worker));
        let has_exited = matches!(outcome.ending, Ending::Exited(_));
        if self.job.results().count() > 1 && (is_limited || !has_exited) {
            // Its computer may not confirm or contradict, or it did not get far enough to.
            self.owe(id);
            self.close(cx, id);
        } else if let Some((worker, note, need)) = self.reason_to_go_home(cx, id, outcome) {
            if let Some(batch) = &mut cx.batch {
                batch.misplaced(worker, need.as_ref());
            }
            self.job.needs.extend(need);
            self.job.notes.push(note);
            self.job.request.placement = Placement::Mine;
            self.job.answered += 1;
            self.owe(id);
            self.close(cx, id);
        } else {
            self.job.answered += 1;
            self.weigh(cx, false);
        }
        if self.job.verdict.is_none() {
            self.save(cx);
        }
    }

    /// If a member's computer was unsuitable and an own one is not: the member's, a note that says
    /// why, and what the job needs at home.
    fn reason_to_go_home(
        &self,
        cx: &Context<'_>,
        id: AttemptId,
        outcome: &Outcome,
    ) -> Option<(ComputerId, Notice, Option<Need>)> {
        let attempt = self.job.results().find(|it| it.id == id)?;
        let name = &attempt.hire.as_ref()?.name;
        if self.job.cancelled || self.job.request.runs_at_most_once() {
            return None;
        }
        if let Some(Need::Program(program)) = Need::shown_by(&self.job.request.spec, outcome) {
            let note =
                format!("{name} has no program `{}`, so it was queued at home", program.name);
            let need = self.need_met_elsewhere(cx, attempt, Need::Program(program))?;
            return Some((attempt.worker, note.into(), Some(need)));
        }
        let (limit, param) = self.outgrown_limit(cx, outcome)?;
        let text = format!(
            "it exceeded the default {limit} for a member's computer on {name}, and was queued \
             again on your own computers"
        );
        let note = Notice::new(text, hint!["set ", param, " to let it run on a member's"]);
        Some((attempt.worker, note, None))
    }

    /// The limit that it never stated and a member's computer stopped it at, if it can run at home.
    fn outgrown_limit(&self, cx: &Context<'_>, outcome: &Outcome) -> Option<(&'static str, Param)> {
        let spec = &self.job.request.spec;
        let limit = match outcome.ending {
            Ending::Timeout if spec.wants.timeout.is_none() => ("timeout", Param::Timeout),
            Ending::OutOfMemory if spec.wants.memory.is_none() => ("memory limit", Param::Memory),
            Ending::DiskLimit if spec.wants.disk.is_none() => ("disk limit", Param::Disk),
            _ => return None,
        };
        // A job that has gone home is not given to a limited computer.
        let own = cx.fleet.values().filter(|it| it.lender.is_none() && it.role == Role::Full);
        let suits = |profile| !placement::suits(spec, profile).is_err_and(|it| it.is_lasting());
        let fits_at_home = own.filter_map(|computer| computer.profile.as_ref()).any(suits);
        fits_at_home.then_some(limit)
    }

    /// Whether its results have waited long enough for a computer to check them.
    pub(super) fn is_tired_of_waiting(&self, now: crate::time::Instant) -> bool {
        let run_times = self.job.results().filter_map(|it| Some(it.outcome()?.usage.run_time));
        let mut patience = run_times.fold(AWAIT_CHECK, Duration::max);
        if self.job.is_disputed() {
            let limit = self.job.request.queue_timeout.unwrap_or(Duration::MAX);
            patience = limit.clamp(patience, patience.saturating_mul(AWAIT_THIRD));
        }
        now - self.unchecked_since > patience
    }

    /// Decides by the results that there are, since no further one can be had.
    pub(super) fn do_without(&mut self, cx: &mut Context<'_>) {
        self.weigh(cx, true);
        if self.job.verdict.is_none() {
            self.save(cx);
        }
    }

    /// Picks a result, or fails the job, or leaves it to wait for a further one.
    fn weigh(&mut self, cx: &mut Context<'_>, is_last: bool) {
        let results: Vec<_> = self.job.results().collect();
        let is_confirmed = |one: &&&Attempt| {
            results
                .iter()
                .any(|other| other.digest() == one.digest() && other.account() != one.account())
        };
        let pick = |attempt: &Attempt, verified| Some(Pick { attempt: attempt.id, verified });
        let needs_check = |only: &Attempt| {
            let has_exited =
                only.outcome().is_some_and(|it| matches!(it.ending, Ending::Exited(_)));
            has_exited && only.hire.as_ref().is_some_and(|hire| hire.checked)
        };
        if let Some(confirmed) = results.iter().find(is_confirmed) {
            self.job.pick = pick(confirmed, true);
        } else if let Some(own) = results.iter().find(|it| it.hire.is_none()) {
            self.job.pick = pick(own, false);
        } else if let Some(only) = results.first().filter(|_| !self.job.is_disputed()) {
            // One account's computers that agree count as one, since they confirm nothing.
            self.job.pick =
                pick(only, false).filter(|_| is_last || self.job.cancelled || !needs_check(only));
        } else if is_last || results.len() >= MAX_ATTEMPTS as usize {
            let names: Vec<_> = results.iter().map(|it| Source::of(cx.fleet, it).name).collect();
            let message = format!(
                "{} gave different results, and no other computer could settle it",
                names.join(" and ")
            );
            let hint = hint![
                "run it with ",
                Param::OwnComputers,
                ", or without ",
                Param::Deterministic,
                " if its result varies"
            ];
            self.settle(cx);
            self.conclude(cx, Verdict::failed(ErrorCode::Mismatch, message, hint));
        }
    }

    /// Brings the picked result to the person's folder, once the pick is on disk.
    pub(super) fn deliver(&mut self, cx: &mut Context<'_>, id: AttemptId) {
        let outcome = self.job.results().find(|it| it.id == id).and_then(Attempt::outcome);
        if let Some(outcome) = outcome.filter(|_| self.is_saved() && self.collecting != Some(id)) {
            cx.effects.push(Effect::Deliver(id, Box::new(outcome.clone())));
            self.collecting = Some(id);
        }
    }

    /// Names each computer whose result differs from the one that was picked.
    fn note_dissent(&mut self, cx: &Context<'_>) {
        let (Some(pick), Some(picked)) = (self.job.pick, self.job.lead()) else { return };
        let name = |attempt| Source::of(cx.fleet, attempt).name;
        let (agreed, dissented): (Vec<_>, Vec<_>) =
            self.job.results().partition(|result| result.digest() == picked.digest());
        let agreed = agreed.into_iter().map(name).collect::<Vec<_>>().join(" and ");
        let verb = if pick.verified { "outvoted" } else { "overruled" };
        let notes = dissented.into_iter().map(name).map(|loser| {
            format!("{loser} gave a different result, and was {verb} by {agreed}").into()
        });
        let notes: Vec<Notice> = notes.collect();
        self.job.notes.extend(notes);
    }

    /// Owes for each result but one that two others contradict.
    fn settle(&mut self, cx: &mut Context<'_>) {
        self.note_dissent(cx);
        let results: Vec<_> = self.job.results().map(|it| (it.id, it.digest())).collect();
        let confirmed =
            self.job.pick.filter(|pick| pick.verified).and_then(|_| self.job.lead()?.digest());
        for &(id, digest) in &results {
            let event = match confirmed {
                Some(_) if digest == confirmed => Some(ReputationEvent::Matched),
                Some(_) => Some(ReputationEvent::Outvoted),
                None => self.job.is_disputed().then_some(ReputationEvent::Disputed),
            };
            event.into_iter().for_each(|event| self.judge(cx, id, event));
            if event != Some(ReputationEvent::Outvoted) {
                self.owe(id);
            }
        }
    }

    /// The bill was checked before its result was set aside.
    fn owe(&mut self, attempt: AttemptId) {
        let due = self.job.results().find(|it| it.id == attempt).and_then(|result| {
            let bill = result.outcome()?.bill.clone()?;
            Some(Due {
                attempt,
                deal: result.hire.as_ref()?.deal,
                charge: bill.peek()?.charge,
                bill,
            })
        });
        if let Some(due) = due.filter(|due| due.charge > Credits::ZERO) {
            self.job.charged = self.job.charged + due.charge;
            self.job.dues.push(due);
        }
    }

    /// Pays what is known on disk to be due.
    pub(super) fn pay(&mut self, cx: &mut Context<'_>) {
        if self.is_saved() {
            let new = self.job.dues.iter().filter(|due| self.paying.insert(due.attempt));
            cx.effects.extend(new.map(|due| Effect::Pay(Box::new(due.clone()))));
        }
    }

    pub(super) fn paid(&mut self, cx: &mut Context<'_>, attempt: AttemptId) {
        self.job.dues.retain(|due| due.attempt != attempt);
        self.save(cx);
    }

    pub(super) fn judge(&self, cx: &mut Context<'_>, id: AttemptId, event: ReputationEvent) {
        let account = self.job.open.iter().find(|it| it.id == id).and_then(Attempt::account);
        cx.effects.extend(account.map(|account| Effect::Judge(account, event)));
    }
}
