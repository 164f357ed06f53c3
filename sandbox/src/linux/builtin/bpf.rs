//! Assembles a classic BPF program that finds its rule for a number by binary search.
//!
//! To load a filter, the kernel compiles it, and runs it once for every system call's number. So a
//! job's start waits for both its length and its depth.

use libc::{BPF_JA, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_K, sock_filter};

/// Instructions that end the program on every path.
pub(super) type Rule = Vec<sock_filter>;

/// A place in a program, as the number of instructions from there to its end.
#[derive(Clone, Copy)]
pub(super) struct Label(usize);

/// A program that is written from its end, since every jump leads forward.
#[derive(Default)]
pub(super) struct Assembler {
    reversed: Vec<sock_filter>,
    /// Each rule that has been written, and the nearest way to it.
    rules: Vec<(Rule, Label)>,
}

impl Assembler {
    /// Puts `code` before all that is there, and gives its start.
    pub fn prepend(&mut self, code: &[sock_filter]) -> Label {
        self.reversed.extend(code.iter().rev());
        Label(self.reversed.len())
    }

    /// Writes a search for the loaded number. Each of `ranges` is its first number and its rule.
    /// They are in order, and the first starts at 0.
    pub fn search(&mut self, ranges: &[(u32, Rule)]) -> Label {
        if let [(_, rule)] = ranges {
            return self.rule(rule);
        }
        let (below, above) = ranges.split_at(ranges.len() / 2);
        let (upper, lower) = (self.search(above), self.search(below));
        self.branch(BPF_JGE, above[0].0, upper, lower)
    }

    /// Writes a choice by whether the loaded number is `k`.
    pub fn if_equal(&mut self, k: u32, equal: Label, other: Label) -> Label {
        self.branch(BPF_JEQ, k, equal, other)
    }

    pub fn finish(mut self) -> Vec<sock_filter> {
        self.reversed.reverse();
        self.reversed
    }

    /// Equal rules are written once.
    fn rule(&mut self, rule: &Rule) -> Label {
        if let Some((_, label)) = self.rules.iter().find(|(known, _)| are_equal(known, rule)) {
            return *label;
        }
        let label = self.prepend(rule);
        self.rules.push((rule.clone(), label));
        label
    }

    fn branch(&mut self, test: u32, k: u32, passed: Label, failed: Label) -> Label {
        let targets = [passed, failed].map(|target| self.bring_near(target));
        let [jt, jf] = targets.map(|target| self.distance(target) as u8);
        self.prepend(&[jump(test, k, jt, jf)])
    }

    /// A test can skip at most 255 instructions, so a far target is reached through a plain jump.
    /// One is left to spare, for the jump to the test's other target.
    fn bring_near(&mut self, target: Label) -> Label {
        let distance = self.distance(target);
        if distance < usize::from(u8::MAX) {
            return target;
        }
        let near = self.prepend(&[jump(BPF_JA, distance as u32, 0, 0)]);
        if let Some((_, label)) = self.rules.iter_mut().find(|(_, label)| label.0 == target.0) {
            *label = near;
        }
        near
    }

    fn distance(&self, target: Label) -> usize {
        self.reversed.len() - target.0
    }
}

pub(super) fn are_equal(one: &[sock_filter], other: &[sock_filter]) -> bool {
    let fields = |it: &sock_filter| (it.code, it.jt, it.jf, it.k);
    one.iter().map(fields).eq(other.iter().map(fields))
}

/// Skips `jt` instructions if what was loaded passes `test` against `k`, and `jf` if not.
pub(super) fn jump(test: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | test | BPF_K) as u16, jt, jf, k }
}
