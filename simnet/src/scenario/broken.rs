//! A keyring in which some workers fail every attempt at once.

use std::time::Duration;

use protocol::job::Ending;
use protocol::resources::Resources;
use protocol::units::{Bytes, Cpus};

use super::{Computer, Plan, Scenario};

/// When a broken worker fails each attempt.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Breakage {
    BeforeStart,
    AfterStart,
}

impl Scenario {
    /// Adds up to four broken workers, which look the fastest, and a burst of jobs. Some jobs fit
    /// or name only a broken worker, and have to end all the same.
    pub(super) fn add_broken_workers(&mut self) {
        let dice = &mut self.dice;
        for count in 0..dice.number(1..5) {
            // Three workers that each start a job and lose it rightly use up its attempts.
            let after_start = count < 2 && dice.chance(50);
            let breakage = if after_start { Breakage::AfterStart } else { Breakage::BeforeStart };
            let mut computer = Computer::new(dice);
            computer.profile.speed *= 10;
            self.breakages.insert(self.computers.len(), breakage);
            self.accounts[0].computers.push(self.computers.len());
            self.computers.push(computer);
        }
        let size = self.computers.len();
        for _ in 0..30 {
            let cpus = Cpus::cores(dice.pick(&[1, 1, 1, 2, 4]));
            let needs = Resources { cpus, memory: Bytes::gib(1), disk: Bytes::gib(1), gpus: 0 };
            let submitted = Duration::from_secs(5) + dice.millis(0..3000);
            self.jobs.push(Plan {
                on: dice.chance(10).then(|| dice.index(size)),
                ending: Ending::Exited(dice.pick(&[0, 0, 0, 1])),
                ..Plan::new(
                    dice.pick(&[0, 0, 0, size - 1]),
                    submitted,
                    needs,
                    dice.millis(10..5000),
                )
            });
        }
    }
}
