//! Both sides edit a project while processes are killed and the link is cut. The seed fixes the
//! edits and the faults, but not exactly what each fault interrupts.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::thread::sleep;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};
use rustix::process::Signal;

use super::*;

/// So few that the two sides often change the same one.
const FILES: [&str; 4] = ["notes/a", "notes/b", "notes/deep/c", "notes/deep/d"];
/// Each side makes a file of this size in each round, so that a fault can meet a transfer.
const BALLAST: &str = "head -c 1M /dev/urandom";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Fault {
    KillClient,
    KillLaptopNode,
    KillWorker,
    CutLink,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Step {
    Sending,
    Running,
    Returning,
}

/// Each version that the person writes adds a line of its own to a file. Commands only append to
/// files and rename them, so only pitchin can lose a line.
struct Trial {
    laptop: Node,
    desk: Node,
    random: SmallRng,
    edits: usize,
    /// The person's lines, but for those in a file that they deleted.
    written: BTreeSet<String>,
}

impl Trial {
    /// The person's edits. Returns the text of each file that they wrote.
    fn edit_here(&mut self) -> BTreeMap<&'static str, String> {
        let mut saved = BTreeMap::new();
        for &name in FILES.choose_multiple(&mut self.random, 2) {
            let path = self.laptop.path("project").join(name);
            let old = fs::read_to_string(&path).unwrap_or_default();
            if self.random.random_ratio(1, 6) {
                self.written.retain(|line| !old.lines().any(|it| it == line));
                fs::remove_file(path).ok();
                continue;
            }
            self.edits += 1;
            let line = format!("person {}", self.edits);
            let new = format!("{old}{line}\n");
            // Some editors write in place, and some rename a new file over the old.
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            if self.random.random() {
                fs::write(path, &new).unwrap();
            } else {
                self.laptop.write("saving", &new);
                fs::rename(self.laptop.path("saving"), path).unwrap();
            }
            self.written.insert(line);
            saved.insert(name, new);
        }
        saved
    }

    /// A script of a command's edits.
    fn edit_there(&mut self) -> String {
        let mut script = String::from("mkdir -p notes/deep");
        for name in FILES.choose_multiple(&mut self.random, 2) {
            self.edits += 1;
            script += &if self.random.random_ratio(1, 3) {
                format!("; mv {name} notes/moved-{}", self.edits)
            } else {
                format!("; echo command {} >> {name}", self.edits)
            };
        }
        script
    }

    fn strike(&mut self, fault: Fault, client: &Running) {
        // This picks the moment of the fault, and waits for nothing.
        sleep(Duration::from_millis(1 << self.random.random_range(0..9_u32)));
        let Self { laptop, desk, .. } = self;
        match fault {
            Fault::KillClient => client.signal(Signal::KILL),
            Fault::KillLaptopNode => laptop.kill(),
            Fault::KillWorker => {
                desk.kill();
                desk.start();
            }
            Fault::CutLink => {
                laptop.partition_from(desk);
                eventually("the link has ended", || !laptop.sees(desk));
                laptop.heal(desk);
            }
        }
    }

    fn round(&mut self, fault: Fault, step: Step) {
        println!("{fault:?} while {step:?}");
        self.edit_here();
        in_project(&self.laptop, &format!("{BALLAST} > sent")).ok();
        let (before, after) = (self.edit_there(), self.edit_there());
        let script = format!("{before}; {PAUSE}; {after}; {BALLAST} > returned");
        let command = Paused::spawn(do_command(&self.laptop, &["sh", "-c", &script]));
        if step == Step::Sending {
            self.strike(fault, &command.running);
        }
        eventually("the command pauses or ends", || {
            command.running.has_ended() || command.running.printed().contains("paused")
        });
        let saved = self.edit_here();
        if step == Step::Running {
            self.strike(fault, &command.running);
        }
        let client = command.resume();
        if step == Step::Returning {
            self.strike(fault, &client);
        }
        let ran = client.finish();
        assert!([0, 125, -9].contains(&ran.code), "{ran:?}");
        for (name, text) in saved {
            assert_eq!(self.laptop.read(format!("project/{name}")), text, "{name}, after {ran:?}");
        }
        self.laptop.run(["up"]).ok();
        self.laptop.wait_to_see(&self.desk);
    }

    /// Once the faults are over, both sides have the same files, and those have every line.
    fn assert_nothing_is_lost(&self) {
        // It first fetches what the last command left, which may conflict.
        eventually("a command succeeds", || do_script(&self.laptop, "true").code == 0);
        let list = "grep -r --exclude='*.pitchin-conflict*' '' notes | LC_ALL=C sort";
        let there = do_script(&self.laptop, list).ok().text();
        assert_eq!(in_project(&self.laptop, list).ok().text(), there);

        let all = in_project(&self.laptop, "grep -rh '' notes").text();
        let kept: BTreeSet<_> = all.lines().map(String::from).collect();
        let lost: Vec<_> = self.written.difference(&kept).collect();
        assert!(lost.is_empty(), "{lost:?} are missing from:\n{there}");
    }
}

#[test]
fn no_version_that_the_person_wrote_is_lost_to_kills_and_cut_links() {
    let seed = std::env::var("PITCHIN_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (laptop, desk) = laptop_and_desk(&Lab::new());
    let random = SmallRng::seed_from_u64(seed);
    let mut trial = Trial { laptop, desk, random, edits: 0, written: BTreeSet::new() };
    trial.edit_here();
    do_script(&trial.laptop, "true").ok();

    let soak = std::env::var_os("PITCHIN_SOAK").is_some();
    for _ in 0..if soak { 20 } else { 1 } {
        let mut steps = [Step::Sending, Step::Running, Step::Returning];
        steps.shuffle(&mut trial.random);
        let kills = [Fault::KillClient, Fault::KillLaptopNode, Fault::KillWorker];
        let mut rounds = kills.map(|fault| steps.map(|step| (fault, step))).concat();
        // A link takes many seconds to end.
        let cuts = if soak { &steps[..] } else { &steps[..1] };
        rounds.extend(cuts.iter().map(|&step| (Fault::CutLink, step)));
        rounds.shuffle(&mut trial.random);
        for (fault, step) in rounds {
            trial.round(fault, step);
        }
        trial.assert_nothing_is_lost();
    }
    assert_eq!(workspaces(&trial.laptop).len(), 1);
}
