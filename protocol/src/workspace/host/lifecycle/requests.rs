//! Serves one workspace's requests, in the order in which they came.

use super::{Changes, Context, Phase, Workspace};
use crate::hint::Notice;
use crate::job::{JobSpec, Wants};
use crate::time::Instant;
use crate::workspace::Settings;
use crate::workspace::host::{Answer, Effect, MAX_USES, Ticket, Use, notices};
use crate::workspace::wire::Failure;

/// What is left to do for a request.
#[derive(Debug, PartialEq, Eq)]
pub enum Task {
    Enter(Use),
    Stop,
    Remove,
    Configure(Box<Settings>),
    /// Wait until the settings are on disk.
    Save,
}

impl Workspace {
    pub fn enqueue(&mut self, cx: &mut Context<'_>, ticket: Ticket, task: Task) {
        match task {
            Task::Enter(_) if self.uses.len() + self.queue.len() >= MAX_USES => {
                let failure = notices::too_many_uses(&self.name);
                return cx.effects.push(Effect::Answer(ticket, Err(failure)));
            }
            Task::Configure(_) if self.is_temporary() => {
                let failure = notices::is_temporary(&self.name);
                return cx.effects.push(Effect::Answer(ticket, Err(failure)));
            }
            // These must not wait behind a start that hangs.
            Task::Stop | Task::Remove => {
                let failure = notices::stopped_first(&self.name);
                self.refuse_entries(cx, &failure);
                self.holders = None;
            }
            _ => {}
        }
        self.queue.push_back((ticket, task));
    }

    pub fn leave(&mut self, now: Instant, ticket: Ticket) {
        self.queue.retain(|(waiting, _)| *waiting != ticket);
        let Some(purpose) = self.uses.remove(&ticket) else { return };
        self.mark_used(now);
        if let (Use::Hold(holder), Some(holders)) = (purpose, &mut self.holders) {
            holders.seen(now, holder);
        }
    }

    pub(super) fn serve_queue(&mut self, cx: &mut Context<'_>) {
        while !self.is_removing()
            && let Some((ticket, mut task)) = self.queue.pop_front()
        {
            match self.serve(cx, ticket, &mut task) {
                Some(answer) => cx.effects.push(Effect::Answer(ticket, answer)),
                None => return self.queue.push_front((ticket, task)),
            }
        }
    }

    pub(super) fn refuse_entries(&mut self, cx: &mut Context<'_>, failure: &Failure) {
        self.answer_where(cx, |task| matches!(task, Task::Enter(_)).then(|| Err(failure.clone())));
    }

    /// Answers, out of turn, each waiting request for which `answer` has an answer.
    pub(super) fn answer_where(
        &mut self,
        cx: &mut Context<'_>,
        answer: impl Fn(&Task) -> Option<Answer>,
    ) {
        self.queue.retain(|(ticket, task)| {
            let Some(answer) = answer(task) else { return true };
            cx.effects.push(Effect::Answer(*ticket, answer));
            false
        });
    }

    /// Takes the next step of `task`. Returns `None` if it has to wait for an event.
    fn serve(&mut self, cx: &mut Context<'_>, ticket: Ticket, task: &mut Task) -> Option<Answer> {
        match task {
            Task::Enter(purpose) => self.enter(cx, ticket, *purpose),
            Task::Stop | Task::Remove if self.phase != Phase::Stopped => {
                self.stop(cx);
                None
            }
            Task::Stop => Some(Ok(Vec::new())),
            Task::Remove => {
                if self.saving == Changes::None {
                    self.erase(cx);
                }
                None
            }
            Task::Configure(settings) => {
                let spec = Settings::clone(settings).apply_to(self.spec().clone());
                if let Err(failure) = self.configure(cx, spec)? {
                    return Some(Err(failure));
                }
                *task = Task::Save;
                self.await_save(cx)
            }
            Task::Save => self.await_save(cx),
        }
    }

    fn enter(&mut self, cx: &mut Context<'_>, ticket: Ticket, purpose: Use) -> Option<Answer> {
        // During a drain, a command that ends can still have its files fetched.
        if cx.is_shut || cx.is_draining && purpose == Use::Command {
            return Some(Err(notices::shutting_down()));
        }
        if self.is_over() {
            return Some(Err(Failure::NotFound));
        }
        match self.phase {
            Phase::Running { .. } => {
                if let (Use::Hold(holder), Some(holders)) = (purpose, &mut self.holders) {
                    holders.add(cx.now, holder);
                }
                self.uses.insert(ticket, purpose);
                self.mark_used(cx.now);
                self.spared_until = cx.now;
                return Some(Ok(self.notice.take().into_iter().collect()));
            }
            Phase::Stopped => self.start(cx),
            Phase::Starting | Phase::Stopping | Phase::Removing => {}
        }
        None
    }

    /// Takes `spec` in place of its own. Returns `None` while the sandbox has yet to stop for that.
    fn configure(&mut self, cx: &mut Context<'_>, spec: JobSpec) -> Option<Result<(), Failure>> {
        if let Err(error) = spec.check() {
            return Some(Err(Failure::Conflict(Notice::of(&error))));
        }
        if self.phase != Phase::Stopped && needs_restart(self.spec(), &spec) {
            if self.phase != Phase::Stopping {
                if !self.uses.is_empty() {
                    return Some(Err(notices::in_use(&self.name)));
                }
                self.notice = Some(notices::restarted(&self.name));
                self.stop(cx);
            }
            return None;
        }
        if spec != self.record.spec {
            self.record.spec = spec;
            self.unsaved = Changes::Settings;
        }
        Some(Ok(()))
    }

    fn await_save(&mut self, cx: &mut Context<'_>) -> Option<Answer> {
        if self.unsaved.max(self.saving) < Changes::Settings {
            return Some(Ok(Vec::new()));
        }
        self.save(cx);
        None
    }
}

fn needs_restart(old: &JobSpec, new: &JobSpec) -> bool {
    let limits = |spec: &JobSpec| Wants { timeout: None, ..spec.wants };
    limits(old) != limits(new) || old.network != new.network || old.mounts != new.mounts
}
