//! Around the worker: a sandbox that fetches inputs, runs for a while, and takes time to stop.

use std::time::Duration;

use protocol::advert::Prefetch;
use protocol::ids::ComputerId;
use protocol::job::{Backend, Ending, Outcome};
use protocol::wire::{ToSubmitter, ToWorker};
use protocol::worker::{Effect, Event, Grant, Key};

use super::SECOND;
use super::daemon::Daemon;
use super::node::{Folder, Input};
use crate::bug::Bug;
use crate::check::Checked;
use crate::model::disk::Write;
use crate::scenario::Breakage;

/// The longest that inputs take to arrive, or a command to die.
const SLOWEST_STEP: Duration = Duration::from_secs(2);

impl Daemon<'_, '_> {
    pub fn tell_worker(&mut self, event: Event) -> Checked {
        if !matches!(event, Event::Tick) {
            self.world.log(format_args!("n{} worker    < {event:?}", self.node));
        }
        let effects = self.process.worker.handle(self.now, event);
        effects.into_iter().try_for_each(|effect| self.obey_worker(effect))?;
        let world = &mut *self.world;
        world.recorder.room(
            world.agenda.now(),
            self.node,
            world.referee.has_core_to_lend(self.node),
        );
        Ok(())
    }

    pub fn hear_submitter(&mut self, submitter: ComputerId, message: ToWorker) -> Checked {
        if self.has(Bug::RunRepeatedOffers)
            && let ToWorker::Offer(offer) = &message
            && let key = (Key { submitter, attempt: offer.attempt })
            && let Some(&Folder { limits, .. }) = self.process.folders.get(&key)
        {
            self.begin(key, &Grant { limits, gpus: Vec::new(), deal: None })?;
        }
        match message {
            ToWorker::Offer(offer) if let Some(deal) = offer.deal => {
                let open = self.process.worker.open_terms();
                let mut credit = self.process.member.accounts.vet(&deal.terms, &open);
                if self.has(Bug::SkipVetting) {
                    credit = Ok(());
                }
                self.tell_worker(Event::Hire(submitter, offer, credit))
            }
            message => self.tell_worker(Event::Message(submitter, message)),
        }
    }

    pub fn fetch(&mut self, key: Key) -> Checked {
        if !self.process.folders.get(&key).is_some_and(|folder| folder.live) {
            return Ok(());
        }
        self.want(self.world.directory[&key.submitter]);
        let submitter = self.reach(self.world.directory[&key.submitter]);
        if submitter.and_then(|it| it.submitter.offered(self.id(self.node), key.attempt)).is_none()
        {
            self.later(SECOND, Input::Fetch(key));
            return Ok(());
        }
        let (plan, now) = (self.world.scenario.plan(key.attempt.job), self.world.agenda.now());
        self.process.folders.entry(key).and_modify(|folder| folder.started = Some(now));
        self.world.referee.command_started(key.attempt.job)?;
        if self.world.scenario.breakages.contains_key(&self.node) {
            self.fail_at_once(key);
        } else if self.fails() {
            let delay = self.world.dice.within(plan.run_time);
            self.later(delay, Input::Exit(key, Ending::Fault("the sandbox broke".into())));
        } else {
            self.later(plan.run_time, Input::Exit(key, plan.ending.clone()));
        }
        self.tell_worker(Event::Started(key))
    }

    pub fn exit(&mut self, key: Key, ending: Ending) -> Checked {
        let Some(folder) = self.process.folders.get_mut(&key).filter(|folder| folder.live) else {
            return Ok(());
        };
        folder.live = false;
        let mut outcome = Outcome::bare(ending, folder.limits);
        let (now, rate) =
            (self.world.agenda.now(), self.world.scenario.computers[self.node].clock_rate);
        outcome.backend = folder.started.map(|_| Backend::Builtin);
        outcome.usage.run_time = (now - folder.started.unwrap_or(now)).mul_f64(rate);
        // The first note stands for the output. By the second, no two runs leave the same result.
        outcome.notes = vec![key.attempt.job.to_string(), format!("n{} at {now:?}", self.node)];
        if let Some(deal) = folder.deal.clone() {
            self.bill(&deal, &mut outcome);
        }
        self.world.referee.stopped(self.node, key.attempt);
        self.world.referee.produced(key.attempt, &outcome);
        if self.has(Bug::BlameTheComputer) && outcome.ending == Ending::Exited(1) {
            outcome.ending = Ending::Fault("the command failed".into());
        }
        if self.has(Bug::ForgetEnded) {
            return Ok(());
        }
        self.tell_worker(Event::Ended(key, Box::new(outcome)))
    }

    pub fn killed(&mut self, key: Key) {
        self.process.folders.entry(key).and_modify(|folder| folder.live = false);
        self.world.referee.stopped(self.node, key.attempt);
        self.write(Write::Erase(key));
    }

    pub fn erased(&mut self, key: Key) -> Checked {
        self.process.folders.remove(&key);
        self.tell_worker(Event::Erased(key))
    }

    fn obey_worker(&mut self, effect: Effect) -> Checked {
        self.world.log(format_args!("n{} worker    > {effect:?}", self.node));
        match effect {
            Effect::Advertise(advert) => {
                if advert.prefetch == Prefetch::Paused {
                    self.world.referee.tally.count("paused prefetching");
                }
                let own_peers: Vec<_> = self.world.own_peers(self.node).collect();
                if !own_peers.is_empty() {
                    let signed =
                        ToSubmitter::Advert(self.world.nodes[self.node].signer.key.sign(&*advert));
                    own_peers.into_iter().for_each(|peer| self.send_if_linked(peer, &signed));
                }
                self.later(Duration::ZERO, Input::Advert(advert));
            }
            Effect::Report(submitter, report) => self.send(submitter, &ToSubmitter::Report(report)),
            Effect::Begin(key, _, grant) => return self.begin(key, &grant),
            Effect::Stop(key) => self.stop(key),
            Effect::Keep(key, outcome) => self.write(Write::Result(key, outcome)),
            Effect::Erase(key) => return self.erase(key),
            Effect::List(listing) => self.list(listing.map(|advert| *advert)),
            Effect::Worked(terms, work) => {
                self.write_accounts(|accounts| accounts.worked(&terms, work))
            }
            // Files are not modelled.
            Effect::EraseSet(_) => {}
        }
        Ok(())
    }

    fn begin(&mut self, key: Key, grant: &Grant) -> Checked {
        let Grant { limits, deal, .. } = grant.clone();
        self.process.folders.insert(key, Folder { limits, deal, started: None, live: true });
        self.world.recorder.taken(self.world.agenda.now(), key.attempt.job);
        if self.process.worker.was_prefetched(key) {
            self.world.referee.tally.count("prefetched attempts");
        }
        match self.world.scenario.breakages.get(&self.node) {
            Some(Breakage::BeforeStart) => self.fail_at_once(key),
            Some(Breakage::AfterStart) | None => self.soon(Input::Fetch(key)),
        }
        self.world.referee.began(self.node, key.attempt, &grant.gpus)
    }

    fn fail_at_once(&mut self, key: Key) {
        self.world.referee.tally.count("attempts on broken workers");
        let ending = if self.has(Bug::BlameTheJob) { Ending::Input } else { Ending::Fault };
        self.later(
            Duration::from_millis(1),
            Input::Exit(key, ending("the computer is broken".into())),
        );
    }

    fn stop(&mut self, key: Key) {
        let deal = self.process.folders.get(&key).and_then(|folder| folder.deal.as_ref());
        // An evicted job gives up its reservation at once, though it takes a moment to die.
        if deal.is_some_and(|deal| !self.process.worker.open_terms().contains(&deal.terms)) {
            self.world.referee.tally.count("evictions");
            self.world.referee.stopped(self.node, key.attempt);
            self.world.referee.excuse(key.attempt);
        }
        self.soon(Input::Exit(key, Ending::Cancelled));
    }

    fn erase(&mut self, key: Key) -> Checked {
        if self.has(Bug::LeaveResults) && self.process.folders.get(&key).is_none_or(|it| !it.live) {
            return self.erased(key);
        }
        if self.has(Bug::EraseWithoutStopping) {
            self.tell_worker(Event::Erased(key))?;
        }
        self.soon(Input::Killed(key));
        self.world.referee.erasing(key.attempt)
    }

    fn soon(&mut self, input: Input) {
        let delay = self.world.dice.within(self.world.scenario.shortened(SLOWEST_STEP, 40));
        self.later(delay, input);
    }
}
