//! Carries out the effects of batches. Their jobs go to the node's real submitter.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use protocol::batch::{Action, Batch, Effect, Event, ItemEvent, Placed, Record};
use protocol::ids::{Blake3, JobId};
use protocol::submitter;

use super::SECOND;
use super::daemon::Daemon;
use crate::bug::Bug;
use crate::check::Checked;
use crate::model::BatchId;
use crate::model::batches::Change;
use crate::model::disk::Write;
use crate::scenario::{BatchCall, Scenario};

/// The longest that an action takes, and the longest pause between two looks at a job.
const SLOWEST_ACTION: Duration = Duration::from_millis(500);

/// One process's machines.
#[derive(Default)]
pub struct Batches {
    machines: BTreeMap<BatchId, Batch>,
    /// The keys whose claims are being written.
    locked_keys: BTreeSet<Blake3>,
    /// The items that mirror another's run, and have not been interrupted.
    mirroring: BTreeSet<(BatchId, usize)>,
}

/// Something about one batch that reaches a process.
#[derive(Debug)]
pub enum Input {
    Call(BatchCall),
    /// The time that this action takes has passed.
    Due(usize, Action),
}

impl Daemon<'_, '_> {
    /// Loads the batches that are on disk.
    pub fn load_batches(&mut self) {
        if !self.has(Bug::SkipResuming) {
            for (batch, record) in self.stored().batches.records.clone() {
                let cancelled = record.cancelled && !self.has(Bug::ForgetCancel);
                self.open_batch(batch, Record { cancelled, ..record });
            }
        }
    }

    pub fn tick_batches(&mut self) -> Checked {
        for batch in self.process.batches.machines.keys().copied().collect::<Vec<_>>() {
            let machine = self.machine(batch);
            let event = match machine.is_idle() {
                _ if machine.status().is_final() => continue,
                true => Event::Released,
                false => Event::Tick { cores: self.process.submitter.cores_online(self.now) },
            };
            self.tell_batch(batch, event)?;
        }
        Ok(())
    }

    pub fn hear_batch(&mut self, batch: BatchId, input: Input) -> Checked {
        match input {
            Input::Call(call) => self.serve_batch_call(batch, call),
            Input::Due(position, action) => self.perform(batch, position, action),
        }
    }

    /// `change` is on disk.
    pub fn batch_synced(&mut self, batch: BatchId, change: Change) -> Checked {
        match change {
            Change::Record(0, record) => self.open_batch(batch, record),
            Change::Record(revision, _) => return self.tell_batch(batch, Event::Saved(revision)),
            Change::Key(key, position) => {
                self.process.batches.locked_keys.remove(&key);
                return self.tell_batch(batch, Event::Item(position, ItemEvent::KeyClaimed));
            }
            Change::Run(..) => {}
        }
        Ok(())
    }

    fn serve_batch_call(&mut self, batch: BatchId, call: BatchCall) -> Checked {
        let bounds = self.world.scenario.batches[batch].bounds;
        let machine = self.process.batches.machines.get(&batch);
        let event = match (call, machine.map(|machine| machine.status().is_final())) {
            (BatchCall::Start, _) => {
                self.write(Write::Batch(batch, Change::Record(0, Record::new(bounds))));
                return Ok(());
            }
            (BatchCall::Cancel, Some(_)) => Event::Cancel,
            (BatchCall::Resume, Some(_)) => Event::Resume(bounds),
            (BatchCall::Retry, Some(true)) => Event::Retry(bounds, BTreeMap::new()),
            (BatchCall::Retry, Some(false)) if !self.world.is_healed() => {
                self.later(SECOND, super::node::Input::Batch(batch, Input::Call(call)));
                return Ok(());
            }
            _ => return Ok(()),
        };
        self.world.referee.batch_called(batch, call);
        self.tell_batch(batch, event)
    }

    fn open_batch(&mut self, batch: BatchId, mut record: Record) {
        record.bounds.concurrency.take_if(|_| self.has(Bug::IgnoreConcurrency));
        let items = self.world.scenario.batches[batch].items.clone();
        let runs = self.stored().batches.runs[&batch].clone();
        let machine = Batch::new(Scenario::batch_id(batch), record, items, runs);
        self.process.batches.machines.insert(batch, machine);
    }

    fn tell_batch(&mut self, batch: BatchId, event: Event) -> Checked {
        if !matches!(event, Event::Tick { .. }) {
            self.world.log(format_args!("n{} batch {batch} < {event:?}", self.node));
        }
        let machine = self.process.batches.machines.get_mut(&batch);
        let effects = machine.expect("a batch stays open").handle(event);
        effects.into_iter().try_for_each(|effect| self.obey_batch(batch, effect))
    }

    fn obey_batch(&mut self, batch: BatchId, effect: Effect) -> Checked {
        self.world.log(format_args!("n{} batch {batch} > {effect:?}", self.node));
        match effect {
            Effect::Save(revision, record) => {
                self.write(Write::Batch(batch, Change::Record(revision, record)));
            }
            Effect::SaveRun(_, run)
                if self.has(Bug::SkipSavingEnds) && run.state.is_some_and(|it| it.is_final()) => {}
            Effect::SaveRun(position, run) => {
                self.write(Write::Batch(batch, Change::Run(position, run)));
            }
            Effect::Interrupt => self.process.batches.mirroring.retain(|(of, _)| *of != batch),
            Effect::Item(_, Action::Discard) => {}
            Effect::Item(_, Action::Cancel(job)) => {
                return self.tell_submitter(submitter::Event::Cancel(job));
            }
            Effect::Item(position, Action::Submit(job, budget)) => {
                let (submitter, stored) =
                    (&self.process.submitter, &self.world.nodes[self.node].disk.stored);
                let find = |id| submitter.job(id).or(stored.jobs.get(&id)).map(|job| job.status());
                self.world.referee.item_submitted((batch, position), job, find)?;
                self.submit(job, Some(budget))?;
                self.schedule_action(batch, position, Action::Follow(job));
            }
            Effect::Item(position, action) => {
                if let Action::Mirror(..) = action {
                    self.process.batches.mirroring.insert((batch, position));
                }
                self.schedule_action(batch, position, action);
            }
        }
        Ok(())
    }

    fn schedule_action(&mut self, batch: BatchId, position: usize, action: Action) {
        let delay = self.world.dice.within(self.world.scenario.shortened(SLOWEST_ACTION, 8));
        self.later(delay, super::node::Input::Batch(batch, Input::Due(position, action)));
    }

    fn perform(&mut self, batch: BatchId, position: usize, action: Action) -> Checked {
        let (event, is_over) = match action {
            Action::FindJob(job) => {
                let is_found =
                    self.stored().jobs.contains_key(&job) && !self.has(Bug::OverlookJobs);
                (Some(ItemEvent::JobFound(is_found)), true)
            }
            Action::ClaimKey { key, .. } if self.process.batches.locked_keys.contains(&key) => {
                (None, false)
            }
            Action::ClaimKey { key, may_reuse } => {
                (self.claim_key((batch, position), key, may_reuse), true)
            }
            Action::Mirror(owner, theirs) => self.mirror((batch, position), owner, theirs),
            Action::Prepare | Action::Place { .. } if self.fails() => {
                self.world.referee.tally.count("items without room");
                (Some(ItemEvent::Postponed(Some("the disk is full".into()))), true)
            }
            Action::Prepare => {
                self.world.prepared_jobs += 1;
                let job =
                    self.world.scenario.item_job_id(batch, position, self.world.prepared_jobs);
                (Some(ItemEvent::JobPrepared(job)), true)
            }
            Action::Follow(job) if self.process.submitter.job(job).is_some() => {
                (ItemEvent::progress_of(&self.process.submitter, self.now, job), false)
            }
            Action::Follow(job) => {
                (Some(ItemEvent::JobEnded(Box::new(self.stored().jobs[&job].clone()))), true)
            }
            Action::Place { .. } => (Some(ItemEvent::Placed(Placed::default())), true),
            Action::Discard | Action::Submit(..) | Action::Cancel(_) | Action::RunWebTask(_) => {
                unreachable!("these take no time, and no item here is a web task")
            }
        };
        if !is_over {
            self.schedule_action(batch, position, action);
        }
        event.map_or(Ok(()), |event| self.tell_batch(batch, Event::Item(position, event)))
    }

    /// A claim that succeeds is answered once it is on disk.
    fn claim_key(
        &mut self,
        (batch, position): (BatchId, usize),
        key: Blake3,
        may_reuse: bool,
    ) -> Option<ItemEvent> {
        if let Some(&(owner, theirs)) = self.stored().batches.keys.get(&key)
            && (may_reuse && owner != batch && !self.has(Bug::IgnoreKeys))
            && self.process.batches.machines.get(&owner).is_some_and(|it| it.is_reusable(theirs))
        {
            self.world.referee.tally.count("reused items");
            return Some(ItemEvent::KeyTaken(Scenario::batch_id(owner), theirs));
        }
        self.process.batches.locked_keys.insert(key);
        self.write(Write::Batch(batch, Change::Key(key, position)));
        None
    }

    /// What has changed in the item that `(batch, position)` mirrors, and whether that is the last.
    fn mirror(
        &self,
        (batch, position): (BatchId, usize),
        JobId([.., owner]): JobId,
        theirs: usize,
    ) -> (Option<ItemEvent>, bool) {
        if !self.process.batches.mirroring.contains(&(batch, position)) {
            return (Some(ItemEvent::Interrupted), true);
        }
        let owner = self.machine(owner.into());
        let (state, run) = (owner.state(theirs), owner.run(theirs).cloned().unwrap_or_default());
        let is_new = state != self.machine(batch).state(position);
        (is_new.then(|| ItemEvent::Mirrored(state, Box::new(run))), state.is_final())
    }

    fn machine(&self, batch: BatchId) -> &Batch {
        &self.process.batches.machines[&batch]
    }
}
