//! Batches, and the calls that their people make while they run.

use std::num::NonZeroU32;
use std::time::Duration;

use protocol::batch::{Bounds, Item};
use protocol::ids::{Blake3, JobId};
use protocol::job::Ending;
use protocol::resources::Resources;
use protocol::units::{Bytes, Cpus};

use super::{Fault, HEALS, Plan, Scenario};
use crate::model::{BatchId, NodeId};

#[derive(Debug, Clone)]
pub(crate) struct BatchPlan {
    pub submitter: NodeId,
    pub bounds: Bounds,
    pub items: Vec<Item>,
    /// The place of its first item's [`Plan`]. The other items' follow it.
    pub first_plan: usize,
    pub calls: Vec<(Duration, BatchCall)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum BatchCall {
    Start,
    Cancel,
    /// The call that started it is made again.
    Resume,
    Retry,
}

impl Scenario {
    /// The id under which the product knows `batch`.
    pub(crate) fn batch_id(batch: BatchId) -> JobId {
        JobId([0xba, 0, 0, 0, 0, batch as u8])
    }

    /// The id of a job that runs the item at `position`. Each `serial` gives another.
    pub(crate) fn item_job_id(&self, batch: BatchId, position: usize, serial: u16) -> JobId {
        let JobId(mut id) = Self::job_id(self.batches[batch].first_plan + position);
        id[..2].copy_from_slice(&serial.to_be_bytes());
        JobId(id)
    }

    /// Adds a batch whose items are mostly quick enough to be prefetched, and each fill a computer.
    /// Other jobs, faults and a cancellation all fall in the few seconds for which it runs.
    pub(super) fn add_quick_batch(&mut self) {
        const STARTS: Duration = Duration::from_secs(5);
        const ITEMS: usize = 80;
        if self.dice.chance(30) {
            self.add_noise();
        }
        let (dice, size) = (&mut self.dice, self.computers.len());
        self.latency = dice.millis(1..15);
        self.unreliability = dice.pick(&[0, 0, 3]);
        for computer in &mut self.computers {
            computer.disk_delay = Duration::from_millis(4);
        }
        let (submitter, first_plan) = (dice.index(size), self.jobs.len());
        let needs =
            Resources { cpus: Cpus::cores(1), memory: Bytes::gib(3), disk: Bytes::gib(1), gpus: 0 };
        for _ in 0..ITEMS {
            let run_time =
                if dice.chance(4) { dice.millis(1000..4000) } else { dice.millis(5..40) };
            self.jobs.push(Plan {
                is_item: true,
                ending: Ending::Exited(dice.pick(&[0, 0, 0, 0, 1])),
                ..Plan::new(submitter, Duration::ZERO, needs, run_time)
            });
        }
        for _ in 0..4 {
            let (from, submitted) = (dice.index(size), STARTS + dice.millis(1000..4000));
            self.jobs.push(Plan::new(from, submitted, needs, dice.millis(10..500)));
        }
        for _ in 0..dice.number(0..3) {
            let (node, lasts) = (dice.index(size), dice.millis(100..8000));
            let fault = dice.pick(&[
                Fault::Crash { node, lasts },
                Fault::Freeze { node, lasts },
                Fault::HangUp(node, (node + 1) % size),
            ]);
            self.faults.push((STARTS + dice.millis(1500..4000), fault));
        }
        let mut calls = vec![(STARTS, BatchCall::Start)];
        if dice.chance(30) {
            calls.push((STARTS + dice.millis(1500..4000), BatchCall::Cancel));
        }
        let (bounds, items) = (Bounds::default(), vec![Item::default(); ITEMS]);
        self.batches.push(BatchPlan { submitter, bounds, items, first_plan, calls });
    }

    /// Adds a batch, and half the time a second one on the same computer with the same keyed items.
    pub(super) fn add_batches(&mut self) {
        let (dice, size) = (&mut self.dice, self.computers.len());
        let (submitter, first_plan) = (dice.index(size), self.jobs.len());
        let has_keys = dice.chance(50);
        self.computers[submitter].fragility = dice.pick(&[0, 2, 6]);
        let mut items = Vec::<Item>::new();
        for position in 0..dice.number(3..12) {
            let original = items.iter().position(|item| !item.is_refused);
            let key = has_keys.then(|| Blake3::of(&position.to_be_bytes()));
            items.push(match dice.number(0..10) {
                0 => Item { is_refused: true, ..Item::default() },
                1 => Item { same_as: original, key, is_refused: false },
                _ => Item { key, ..Item::default() },
            });
            let cpus = Cpus::cores(dice.pick(&[1, 1, 1, 1, 1, 2, 4]));
            let needs = Resources { cpus, memory: Bytes::gib(1), disk: Bytes::gib(1), gpus: 0 };
            self.jobs.push(Plan {
                is_item: true,
                on: dice.chance(10).then(|| dice.index(size)),
                ending: Ending::Exited(dice.pick(&[0, 0, 0, 0, 1])),
                ..Plan::new(submitter, Duration::ZERO, needs, dice.millis(10..5000))
            });
        }
        for _ in 0..if has_keys { 2 } else { 1 } {
            let started = dice.within(HEALS / 4);
            let mut calls = vec![(started, BatchCall::Start)];
            for call in [BatchCall::Cancel, BatchCall::Cancel, BatchCall::Resume, BatchCall::Retry]
            {
                let moment = started + dice.within(HEALS / 3);
                if dice.chance(40) {
                    calls.push((moment, call));
                    // A crash matters most while a call is half carried out.
                    let crash = Fault::Crash { node: submitter, lasts: dice.millis(100..3000) };
                    self.faults
                        .extend(dice.chance(40).then(|| (moment + dice.millis(0..1000), crash)));
                }
            }
            let concurrency = NonZeroU32::new(dice.pick(&[0, 1, 2, 3]));
            let bounds = Bounds { concurrency, max_cost: None };
            self.batches.push(BatchPlan {
                submitter,
                bounds,
                items: items.clone(),
                first_plan,
                calls,
            });
        }
    }
}
