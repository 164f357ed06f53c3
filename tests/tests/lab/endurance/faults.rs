//! Seeded faults that overlap. The seed fixes their order, but not what each one interrupts.

use pitchin_tests::lab::{Lab, Node};
use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};

const MOST_AT_ONCE: usize = 3;
/// Steps of a second or more, so this outlasts the 15 s after which a silent worker is replaced.
const LONG: usize = 17;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Kill,
    Freeze,
    Partition,
    Unplug,
    FillDisk,
    BreakWorkFolder,
}

/// A computer whose home has a small disk to itself, so that a fault can fill it.
pub fn on_own_disk(lab: &Lab, name: &str) -> Node {
    let node = lab.node(name);
    node.mount_disk("disk", "128m");
    node.env("PITCHIN_HOME", node.dir().join("disk/home"));
    node
}

struct Fault<'a> {
    kind: Kind,
    victim: &'a Node,
    /// The other side of a partition.
    other: &'a Node,
    steps_left: usize,
}

pub struct Faults<'a> {
    nodes: &'a [Node],
    dice: SmallRng,
    /// Dealt without replacement, so that a short run meets every kind.
    deck: Vec<Kind>,
    active: Vec<Fault<'a>>,
    pub count: usize,
}

impl<'a> Faults<'a> {
    pub fn new(nodes: &'a [Node], seed: u64) -> Self {
        let dice = SmallRng::seed_from_u64(seed);
        Self { nodes, dice, deck: Vec::new(), active: Vec::new(), count: 0 }
    }

    /// Ends the faults whose time is up, and starts one if there is room.
    pub fn step(&mut self) {
        self.active.iter_mut().for_each(|fault| fault.steps_left -= 1);
        self.active.extract_if(.., |fault| fault.steps_left == 0).for_each(Fault::end);
        if self.active.len() == MOST_AT_ONCE {
            return;
        }
        if self.deck.is_empty() {
            use Kind::*;
            self.deck = vec![Kill, Kill, Freeze, Partition, Unplug, FillDisk, BreakWorkFolder];
            self.deck.shuffle(&mut self.dice);
        }
        let spared: Vec<_> = self.nodes.iter().filter(|node| self.on(node).is_none()).collect();
        let [victim, other] = spared.choose_multiple_array(&mut self.dice).unwrap();
        let steps_left = if self.count % 8 == 2 { LONG } else { self.dice.random_range(1..5) };
        let fault = Fault { kind: self.deck.pop().unwrap(), victim, other, steps_left };
        fault.start();
        self.active.push(fault);
        self.count += 1;
    }

    /// Whether `node` can take a job now.
    pub fn is_awake(&self, node: &Node) -> bool {
        !matches!(self.on(node), Some(Kind::Kill | Kind::Freeze | Kind::FillDisk))
    }

    pub fn heal(self) {
        self.active.into_iter().for_each(Fault::end);
    }

    fn on(&self, node: &Node) -> Option<Kind> {
        self.active.iter().find(|fault| fault.victim.name() == node.name()).map(|fault| fault.kind)
    }
}

impl Fault<'_> {
    fn start(&self) {
        println!("{:?} {} for {} steps", self.kind, self.victim.name(), self.steps_left);
        match self.kind {
            Kind::Kill => self.victim.kill(),
            Kind::Freeze => self.victim.freeze(),
            Kind::Partition => self.victim.partition_from(self.other),
            Kind::Unplug => self.victim.unplug(),
            Kind::FillDisk => _ = self.victim.sh("cat /dev/zero > disk/filler").says("No space"),
            Kind::BreakWorkFolder => _ = self.victim.sh("chattr +i disk/home/work").ok(),
        }
    }

    fn end(self) {
        match self.kind {
            Kind::Kill => _ = self.victim.start(),
            Kind::Freeze => self.victim.thaw(),
            Kind::Partition => self.victim.heal(self.other),
            Kind::Unplug => self.victim.plug(),
            Kind::FillDisk => _ = self.victim.sh("rm disk/filler").ok(),
            Kind::BreakWorkFolder => _ = self.victim.sh("chattr -i disk/home/work").ok(),
        }
    }
}
