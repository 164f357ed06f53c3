//! Crashes, freezes, partitions, dropped connections and removals, and the ways back.

use std::collections::BTreeMap;
use std::time::Duration;

use protocol::accounting::Accounts;
use protocol::submitter::{Job, Submitter};
use protocol::worker::Worker;

use super::batches::Batches;
use super::community::Member;
use super::handover::Handovers;
use super::node::{Input, Process};
use super::{Happening, SECOND, World};
use crate::bug::Bug;
use crate::check::Checked;
use crate::model::NodeId;
use crate::model::clock::Clock;
use crate::scenario::Fault;

impl World<'_> {
    pub(super) fn inject(&mut self, fault: Fault) -> Checked {
        self.log(format_args!("fault {fault:?}"));
        match fault {
            Fault::Crash { node, lasts } if self.nodes[node].process.is_some() => {
                self.agenda.after(lasts, Happening::Fix(fault));
                return self.crash(node);
            }
            Fault::Crash { .. } => {}
            Fault::Freeze { node, lasts } => {
                self.referee.tally.count("freezes");
                self.nodes[node].freezes += 1;
                self.agenda.after(lasts, Happening::Fix(fault));
            }
            Fault::Cut { from, to, lasts } => {
                self.referee.tally.count("cuts");
                self.network.cut(from, to);
                self.agenda.after(lasts, Happening::Fix(fault));
            }
            Fault::HangUp(a, b) => self.hang_up(a, b),
            Fault::Remove(node) => self.remove(node),
            Fault::Leave { node, community } => {
                return self.happen(Happening::Person(node, Input::Leave { community }));
            }
            Fault::Ban { node, account, community } => {
                return self.happen(Happening::Person(node, Input::Ban { account, community }));
            }
            Fault::Steward { node, community, act } => {
                return self.happen(Happening::Person(node, Input::Steward(community, act)));
            }
        }
        Ok(())
    }

    pub(super) fn fix(&mut self, fault: Fault) -> Checked {
        self.log(format_args!("over  {fault:?}"));
        match fault {
            Fault::Crash { node, .. } => return self.boot(node),
            Fault::Freeze { node, .. } => {
                self.nodes[node].freezes -= 1;
                let backlog = std::mem::take(&mut self.nodes[node].backlog);
                return backlog.into_iter().try_for_each(|input| self.deliver(node, input));
            }
            Fault::Cut { from, to, .. } => self.network.fix(from, to),
            Fault::HangUp(..) | Fault::Remove(_) | Fault::Leave { .. } | Fault::Ban { .. } => {}
            Fault::Steward { .. } => {}
        }
        Ok(())
    }

    /// Connects two own peers. Members call each other when they see fit.
    pub(super) fn dial(&mut self, a: NodeId, b: NodeId) {
        if !self.own_peers(a).any(|own_peer| own_peer == b) {
            return;
        }
        let awake = [a, b].iter().all(|node| self.nodes[*node].awake().is_some());
        if !awake || !self.network.is_clear(a, b) {
            return self.agenda.after(SECOND, Happening::Dial(a, b));
        }
        let connection = self.network.open(a, b);
        self.deliver_after(Duration::ZERO, a, Input::Opened(b, connection));
        self.deliver_after(Duration::ZERO, b, Input::Opened(a, connection));
    }

    /// Each end learns of it in its own time, perhaps after the next connection has opened.
    pub(super) fn hang_up(&mut self, a: NodeId, b: NodeId) {
        let Some(connection) = self.network.close(a, b) else { return };
        for (node, peer) in [(a, b), (b, a)] {
            let delay = self.dice.millis(0..5000);
            self.deliver_after(delay, node, Input::Closed(peer, connection));
        }
        self.agenda.after(self.dice.millis(100..3000), Happening::Dial(a, b));
    }

    fn remove(&mut self, node: NodeId) {
        self.referee.removed(node);
        for peer in self.own_peers(node).collect::<Vec<_>>() {
            self.network.close(node, peer);
            self.deliver_after(Duration::ZERO, peer, Input::Members);
        }
        self.removed.insert(node);
        self.deliver_after(Duration::ZERO, node, Input::Members);
    }

    fn crash(&mut self, node: NodeId) -> Checked {
        // Some writes reach the disk although the process never hears that they did.
        for _ in 0..self.dice.index(self.nodes[node].disk.unsynced() + 1) {
            self.land(node)?;
        }
        self.network.peers(node).into_iter().for_each(|peer| self.hang_up(node, peer));
        let computer = &mut self.nodes[node];
        computer.disk.lose_unsynced();
        computer.backlog.clear();
        computer.incarnation += 1;
        let folders = computer.process.take().into_iter().flat_map(|process| process.folders);
        self.referee.crashed(node, folders.map(|(key, _)| key.attempt));
        Ok(())
    }

    fn boot(&mut self, node: NodeId) -> Checked {
        let (computer, stored) = (&self.scenario.computers[node], &self.nodes[node].disk.stored);
        self.referee.restarted(node, stored)?;
        let jobs = stored.jobs.values().cloned().map(|job| match self.bug {
            Some(Bug::ReviveFinishedJobs) => Job { verdict: None, ..job },
            Some(Bug::ForgetAttempts) => Job { open: Vec::new(), ..job },
            _ => job,
        });
        let jobs = jobs.filter(|job| job.verdict.is_none()).collect();
        let profiles = stored.profiles.clone().into_iter().collect();
        let results = stored.results.clone().into_iter().collect();
        let gone = stored.gone.iter().copied().collect();
        let accounts =
            Accounts::restore(self.nodes[node].signer.clone(), stored.accounts.iter().cloned());
        self.nodes[node].process = Some(Process {
            clock: Clock::start(self.agenda.now(), computer.clock_rate),
            submitter: Submitter::new(self.nodes[node].id, jobs, profiles),
            worker: Worker::new(computer.profile.clone(), results, gone),
            handovers: Handovers::default(),
            batches: Batches::default(),
            connections: BTreeMap::new(),
            member: Member::new(accounts, self.agenda.now()),
            collecting: BTreeMap::new(),
            hired: BTreeMap::new(),
            folders: BTreeMap::new(),
        });
        self.drive(node, |daemon| daemon.start())
    }
}
