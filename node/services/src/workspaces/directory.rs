//! What the own computers last said that they have. It saves round trips, and is only a hint: the
//! worker checks each id.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use protocol::ids::{ComputerId, JobId};
use protocol::workspace::wire::{Summary, Target};

/// The most running jobs whose workers are remembered.
const MAX_JOBS: usize = 1024;

/// A workspace, and the computer that has it.
#[derive(Debug, Clone)]
pub(super) struct Listed {
    pub computer: ComputerId,
    pub summary: Summary,
}

/// A sandbox that can be entered, and the computer that has it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Location {
    pub computer: ComputerId,
    pub target: Target,
}

#[derive(Clone, Default)]
pub(crate) struct Directory(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    workspaces: BTreeMap<JobId, Listed>,
    jobs: BTreeMap<JobId, ComputerId>,
    /// The computers whose answer to a background refresh is awaited.
    refreshing: BTreeSet<ComputerId>,
}

/// Counts as a command in a workspace, until it is dropped.
pub(super) struct RunningCommand {
    directory: Directory,
    id: JobId,
}

impl Drop for RunningCommand {
    fn drop(&mut self) {
        self.directory.count_commands(self.id, -1);
    }
}

impl Listed {
    pub fn location(&self) -> Location {
        Location { computer: self.computer, target: Target::Workspace(self.summary.id) }
    }
}

impl Location {
    pub fn id(self) -> JobId {
        let (Target::Workspace(id) | Target::Job(id)) = self.target;
        id
    }
}

impl Directory {
    /// Takes `summaries` as all that `computer` has.
    pub(super) fn replace(&self, computer: ComputerId, summaries: &[Summary]) {
        self.0.lock().replace(computer, summaries);
    }

    /// As [`Self::replace`], for a computer that is not trusted. It first drops each summary whose
    /// id was seen on another computer.
    pub(super) fn replace_untrusted(&self, computer: ComputerId, summaries: &mut Vec<Summary>) {
        let mut state = self.0.lock();
        summaries.retain(|Summary { id, .. }| {
            state.workspaces.get(id).is_none_or(|listed| listed.computer == computer)
                && state.jobs.get(id).is_none_or(|worker| *worker == computer)
        });
        state.replace(computer, summaries);
    }

    pub(super) fn insert(&self, computer: ComputerId, summary: Summary) {
        self.0.lock().insert(computer, summary);
    }

    pub(super) fn insert_job(&self, computer: ComputerId, id: JobId) {
        let mut state = self.0.lock();
        if state.jobs.len() >= MAX_JOBS {
            state.jobs.pop_first();
        }
        state.jobs.insert(id, computer);
    }

    pub(super) fn forget(&self, id: JobId) {
        let mut state = self.0.lock();
        state.workspaces.remove(&id);
        state.jobs.remove(&id);
    }

    /// The workspaces of `computers`, by name.
    pub(super) fn on(&self, computers: &[ComputerId]) -> Vec<Listed> {
        let state = self.0.lock();
        let all = state.workspaces.values();
        let mut found: Vec<_> =
            all.filter(|listed| computers.contains(&listed.computer)).cloned().collect();
        found.sort_by(|a, b| a.summary.name.cmp(&b.summary.name));
        found
    }

    /// Where `target` was last seen, if it is a whole id or the name of exactly one workspace.
    pub(super) fn locate(&self, target: &str) -> Option<Location> {
        let state = self.0.lock();
        let mut named = state.workspaces.values().filter(|it| it.summary.name == target);
        if let Some(listed) = named.next() {
            return named.next().is_none().then(|| listed.location());
        }
        let id: JobId = target.parse().ok()?;
        let workspace = state.workspaces.get(&id).map(Listed::location);
        let job = |&computer: &ComputerId| Location { computer, target: Target::Job(id) };
        workspace.or_else(|| state.jobs.get(&id).map(job))
    }

    /// The workspace `id`, as it was last seen.
    pub(super) fn get(&self, id: JobId) -> Option<Listed> {
        self.0.lock().workspaces.get(&id).cloned()
    }

    /// Notes that a command is being started in `id`.
    pub(super) fn add_command(&self, id: JobId) -> RunningCommand {
        self.count_commands(id, 1);
        RunningCommand { directory: self.clone(), id }
    }

    fn count_commands(&self, id: JobId, change: i32) {
        if let Some(Listed { summary, .. }) = self.0.lock().workspaces.get_mut(&id) {
            summary.commands = summary.commands.saturating_add_signed(change);
        }
    }

    /// Returns false if `computer` is being refreshed already.
    pub(super) fn begin_refresh(&self, computer: ComputerId) -> bool {
        self.0.lock().refreshing.insert(computer)
    }

    pub(super) fn end_refresh(&self, computer: ComputerId) {
        self.0.lock().refreshing.remove(&computer);
    }
}

impl State {
    fn replace(&mut self, computer: ComputerId, summaries: &[Summary]) {
        self.workspaces.retain(|_, listed| listed.computer != computer);
        for summary in summaries {
            self.insert(computer, summary.clone());
        }
    }

    fn insert(&mut self, computer: ComputerId, summary: Summary) {
        self.workspaces.insert(summary.id, Listed { computer, summary });
    }
}

#[cfg(test)]
pub(super) mod tests {
    use std::time::Duration;

    use protocol::units::Bytes;
    use protocol::workspace::Kind;

    use super::*;

    pub const DESK: ComputerId = ComputerId([1; 32]);
    const SERVER: ComputerId = ComputerId([2; 32]);

    pub fn summary(id: &str, name: &str) -> Summary {
        Summary {
            id: id.parse().unwrap(),
            name: name.into(),
            kind: Kind::Named,
            image: "host".into(),
            is_running: true,
            commands: 0,
            disk: Bytes::ZERO,
            unused_for: Duration::ZERO,
        }
    }

    #[test]
    fn only_a_whole_id_or_an_unambiguous_name_is_located() {
        let directory = Directory::default();
        let computer_of = |target: &str| directory.locate(target).map(|it| it.computer);
        directory.replace(DESK, &[summary("aaaaaaaaaaaa", "dev")]);
        assert_eq!(
            ["dev", "aaaaaaaaaaaa", "aaaa"].map(computer_of),
            [Some(DESK), Some(DESK), None]
        );
        directory.replace(SERVER, &[summary("bbbbbbbbbbbb", "dev")]);
        assert_eq!(computer_of("dev"), None);
        directory.replace(DESK, &[]);
        assert_eq!(["dev", "aaaaaaaaaaaa"].map(computer_of), [Some(SERVER), None]);
    }

    #[test]
    fn an_untrusted_computer_cannot_claim_the_id_of_anothers_sandbox() {
        let directory = Directory::default();
        let ids = ["aaaaaaaaaaaa", "bbbbbbbbbbbb", "cccccccccccc"];
        let claim = || {
            let mut claimed = ids.map(|id| summary(id, "mine")).to_vec();
            directory.replace_untrusted(SERVER, &mut claimed);
            claimed.len()
        };
        assert_eq!(claim(), 3);
        directory.replace(DESK, &[summary(ids[0], "dev")]);
        directory.insert_job(DESK, ids[1].parse().unwrap());
        assert_eq!(claim(), 1);
        assert_eq!(ids.map(|id| directory.locate(id).unwrap().computer), [DESK, DESK, SERVER]);
    }

    #[test]
    fn a_command_counts_until_it_has_ended() {
        let (directory, summary) = (Directory::default(), summary("aaaaaaaaaaaa", "dev"));
        directory.insert(DESK, summary.clone());
        let commands = || directory.get(summary.id).unwrap().summary.commands;
        let running = directory.add_command(summary.id);
        assert_eq!(commands(), 1);
        drop(running);
        assert_eq!(commands(), 0);
    }
}
