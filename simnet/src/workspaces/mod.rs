//! One worker's workspaces, through random requests, failures, crashes and jumps in time.
//!
//! This world needs no network. Each step picks one thing that could happen next, so slow disks
//! and slow sandboxes come about in every order.

mod referee;
mod requests;

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use protocol::ids::JobId;
use protocol::time::Instant;
use protocol::workspace::Host;
use protocol::workspace::host::{Effect, Event, Record, Ticket};

use self::referee::Referee;
use crate::bug::Bug;
use crate::check::{Checked, Tally, Violation};
use crate::dice::Dice;

const STEPS: usize = 400;
/// Far more steps than the requests that can be waiting need.
const STEPS_TO_SETTLE: usize = 2000;
const JUMPS: [Duration; 4] = [
    Duration::from_secs(1),
    Duration::from_mins(2),
    Duration::from_mins(40),
    Duration::from_hours(6 * 24),
];

/// Plays one seed, and returns how often each thing happened, or the first rule that broke.
pub fn play_workspaces(seed: u64, bug: Option<Bug>) -> Result<Tally, Violation> {
    let mut world = World {
        dice: Dice::new(seed),
        bug,
        host: Host::default(),
        now: Duration::ZERO,
        booted_at: Duration::ZERO,
        disk: BTreeMap::new(),
        writes: Vec::new(),
        sandboxes: BTreeMap::new(),
        tickets: 0,
        is_draining: false,
        referee: Referee::default(),
    };
    for _ in 0..STEPS {
        world.step()?;
        world.referee.check_holders(&world.host.list(world.clock()))?;
    }
    for _ in 0..STEPS_TO_SETTLE {
        if world.writes.is_empty() && world.sandboxes.values().all(|it| it.stage == Stage::Running)
        {
            break;
        }
        world.finish_write(false)?;
        world.advance_sandbox(false)?;
    }
    world.referee.settled()
}

struct World {
    dice: Dice,
    bug: Option<Bug>,
    host: Host,
    now: Duration,
    booted_at: Duration,
    /// Each record, and when it was saved.
    disk: BTreeMap<JobId, (Record, Duration)>,
    /// The saves and, with `None`, the deletions that are under way.
    writes: Vec<(JobId, Option<Record>)>,
    sandboxes: BTreeMap<JobId, Sandbox>,
    tickets: u64,
    is_draining: bool,
    referee: Referee,
}

#[derive(Clone, Copy)]
struct Sandbox {
    stage: Stage,
    /// Whether a background process keeps a core busy.
    is_busy: bool,
    cpu_time: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Starting,
    Running,
    Stopping,
    Clearing,
}

impl World {
    fn step(&mut self) -> Checked {
        match self.dice.number(0..100) {
            0..25 => self.request(),
            25..45 => self.finish_write(true),
            45..75 => self.advance_sandbox(true),
            75..85 => self.leave(),
            85..87 => self.release(),
            87..95 => self.pass_time(),
            95..97 => self.evict(),
            97..99 => self.toggle_drain(),
            _ => self.crash(),
        }
    }

    fn clock(&self) -> Instant {
        Instant::START + (self.now - self.booted_at)
    }

    fn tell(&mut self, event: Event) -> Checked {
        let mut dropped_uses = Vec::new();
        for effect in self.host.handle(self.clock(), event) {
            match effect {
                Effect::Answer(ticket, answer) => {
                    let opened = self.referee.answered(ticket, &answer)?;
                    let dropped = opened.filter(|_| self.bug == Some(Bug::DropStreamUses));
                    dropped_uses.extend(dropped.map(|id| Event::Leave(id, ticket)));
                }
                Effect::Start(id, _) => {
                    let is_busy = self.dice.chance(20);
                    let new = Sandbox { stage: Stage::Starting, is_busy, cpu_time: Duration::ZERO };
                    self.referee.starts(id, self.sandboxes.insert(id, new).is_some())?;
                }
                Effect::Stop(id) => {
                    let is_busy = self.sandboxes.get_mut(&id).is_some_and(|sandbox| {
                        let was = std::mem::replace(&mut sandbox.stage, Stage::Stopping);
                        sandbox.is_busy && was == Stage::Running
                    });
                    self.referee.stops(id, is_busy)?;
                }
                Effect::Save(id, record) => self.writes.push((id, Some(*record))),
                Effect::Erase(id) => {
                    self.referee.erases(id, self.sandboxes.contains_key(&id))?;
                    self.writes.push((id, None));
                }
                Effect::Reserve(id, needs) => self.referee.reserves(id, needs),
            }
        }
        self.referee.check_cores()?;
        dropped_uses.into_iter().try_for_each(|event| self.tell(event))
    }

    fn finish_write(&mut self, may_fail: bool) -> Checked {
        let Some((id, write)) = self.dice.draw(&mut self.writes, 1).pop() else { return Ok(()) };
        let fails = may_fail && self.dice.chance(5);
        let event = match write {
            Some(_) if fails => Event::Saved(id, Err("the disk is full".into())),
            None if fails => Event::Erased(id, Err("the disk is broken".into())),
            Some(record) => {
                self.disk.insert(id, (record, self.now));
                Event::Saved(id, Ok(()))
            }
            None if self.bug == Some(Bug::LeaveRecords) => Event::Erased(id, Ok(Vec::new())),
            None => {
                self.disk.remove(&id);
                Event::Erased(id, Ok(Vec::new()))
            }
        };
        self.referee.check_names(self.disk.values().map(|(record, _)| record))?;
        self.tell(event)
    }

    fn advance_sandbox(&mut self, may_fail: bool) -> Checked {
        let mut all: Vec<_> = self.sandboxes.iter().map(|(id, it)| (*id, *it)).collect();
        let Some((id, sandbox)) = self.dice.draw(&mut all, 1).pop() else { return Ok(()) };
        let dies = may_fail && self.dice.chance(4);
        match sandbox.stage {
            Stage::Running if !dies => Ok(()),
            Stage::Starting if !dies => {
                self.sandboxes.insert(id, Sandbox { stage: Stage::Running, ..sandbox });
                if self.bug == Some(Bug::ForgetStarted) {
                    return Ok(());
                }
                self.tell(Event::Started(id))
            }
            Stage::Starting | Stage::Running | Stage::Stopping => {
                self.sandboxes.insert(id, Sandbox { stage: Stage::Clearing, ..sandbox });
                self.referee.ended(id, sandbox.stage != Stage::Stopping);
                self.tell(Event::Ended(id, "it ended".into()))
            }
            Stage::Clearing => {
                self.sandboxes.remove(&id);
                self.tell(Event::Cleared(id))
            }
        }
    }

    fn leave(&mut self) -> Checked {
        let Some((id, ticket)) = self.dice.draw(&mut self.referee.users(), 1).pop() else {
            return Ok(());
        };
        self.referee.left(ticket);
        if self.bug == Some(Bug::ForgetLeave) {
            return self.referee.check_cores();
        }
        self.tell(Event::Leave(id, ticket))
    }

    fn pass_time(&mut self) -> Checked {
        let jump = self.dice.pick(&JUMPS);
        self.now += jump;
        self.referee.time_passed(jump);
        let mut events = vec![Event::Tick];
        for (id, sandbox) in self.sandboxes.iter_mut().filter(|(_, it)| it.stage == Stage::Running)
        {
            sandbox.cpu_time += if sandbox.is_busy { jump } else { jump / 1000 };
            events.push(Event::CpuTime(*id, Some(sandbox.cpu_time)));
        }
        events.into_iter().try_for_each(|event| self.tell(event))
    }

    /// Asks for the room of every workspace, whether or not the host offers it.
    fn evict(&mut self) -> Checked {
        let offered = self.host.candidates(self.clock(), SystemTime::UNIX_EPOCH + self.now);
        for candidate in offered {
            self.referee.offers_for_eviction(candidate.key)?;
        }
        let all: Vec<_> = self.disk.keys().copied().collect();
        all.into_iter().try_for_each(|id| self.tell(Event::Evict(id)))
    }

    fn toggle_drain(&mut self) -> Checked {
        self.is_draining = !self.is_draining && self.dice.chance(30);
        self.tell(if self.is_draining { Event::DrainBegan } else { Event::DrainEnded })
    }

    /// Each write that is under way may or may not have reached the disk.
    fn crash(&mut self) -> Checked {
        for (id, write) in std::mem::take(&mut self.writes) {
            match write {
                _ if self.dice.chance(50) => {}
                Some(record) => drop(self.disk.insert(id, (record, self.now))),
                None => drop(self.disk.remove(&id)),
            }
        }
        self.now += self.dice.pick(&JUMPS);
        self.booted_at = self.now;
        self.is_draining = false;
        self.host = Host::default();
        for (id, (record, saved_at)) in &self.disk {
            let unused_for = record.unused_for + (self.now - *saved_at);
            let mut record = Record { unused_for, ..record.clone() };
            if self.bug == Some(Bug::RestoreAsProject)
                && let Some(workspace) = &mut record.spec.workspace
            {
                workspace.kind = requests::project();
            }
            self.host.restore(*id, record, self.sandboxes.contains_key(id));
        }
        self.sandboxes.clear();
        self.referee.restarted(&self.host.list(self.clock()))
    }

    fn next_ticket(&mut self) -> Ticket {
        self.tickets += 1;
        Ticket(self.tickets)
    }
}
