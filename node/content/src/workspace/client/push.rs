//! Sends this computer's changes, and ends the conversation.

use std::collections::BTreeMap;
use std::time::SystemTime;

use protocol::files::TreePath;
use protocol::units::Bytes;
use protocol::workspace::merge::wire::{BATCH, MAX_UNASKED_BYTES, Reply, Request, Write};
use protocol::workspace::merge::{Action, Intent, Item, git};

use super::Session;
use super::survey::Survey;
use crate::transfer::Error;
use crate::transfer::error::sanitize;
use crate::workspace::link::out_of_turn;

/// A change to the workspace.
pub struct Push {
    path: TreePath,
    to: Option<Item>,
    /// The local version that it stands for. Git's metadata has none.
    local: Option<Item>,
}

/// A change that gives a file in the workspace a new time.
enum Dated {
    Write(Push),
    Touch(TreePath),
}

impl Session<'_> {
    /// Whether the changes may be sent before the workspace has listed its files: they are few and
    /// small, and nothing else is to be done if the view still holds.
    pub(super) fn can_offer(&mut self, survey: &Survey) -> bool {
        let is_simple = self.saved.merge.journal.is_empty()
            && !self.saved.view.is_empty()
            && self.does_view_fit(survey);
        if !is_simple {
            return false;
        }
        let mut items: Vec<_> = self.mirror_metadata().into_iter().map(|(_, to)| to).collect();
        for (path, action) in self.plan(survey) {
            match action {
                Action::Push(to) => items.push(to),
                Action::Pull if self.is_never_pulled(survey, &path) => {}
                Action::Pull | Action::Conflict => return false,
            }
        }
        let total = items.iter().flatten().map(Item::size).fold(0, u64::saturating_add);
        items.len() <= BATCH && total <= MAX_UNASKED_BYTES
    }

    /// Returns what was sent. Only [`Self::finish`] learns whether the workspace took it.
    pub(super) fn push(&mut self, survey: &Survey) -> Result<Vec<Push>, Error> {
        let pushes = self.plan_pushes(survey);
        if !self.saved.merge.journal.is_empty() {
            self.saved.save(self.gate)?;
        }
        let view = &self.saved.view;
        let (files, others): (Vec<Push>, Vec<Push>) = pushes.into_iter().partition(|push| {
            push.to.as_ref().is_some_and(|to| {
                matches!(to, Item::File { .. })
                    && !view.get(&push.path).is_some_and(|old| old.has_same_content(to))
            })
        });
        // Deletions go first and from the inside out, which frees the names that the rest may need.
        let (deleted, rest): (Vec<Push>, Vec<Push>) =
            others.into_iter().partition(|push| push.to.is_none());
        let mut sent: Vec<Push> = deleted.into_iter().rev().chain(rest).collect();
        for push in &sent {
            self.link.send(&Request::Set((push.path.clone(), push.to.clone())));
        }
        self.send_files(survey, files, &mut sent)?;
        self.link.send(&Request::Finish(()));
        Ok(sent)
    }

    /// Records the changes that the workspace has made.
    pub(super) fn finish(&mut self, sent: Vec<Push>) -> Result<(), Error> {
        let mut made: BTreeMap<_, _> =
            sent.into_iter().map(|push| (push.path, (push.to, push.local))).collect();
        self.saved.generation = loop {
            match self.link.receive::<Reply>()? {
                // It stays in the journal, since the workspace may have done a part of it.
                Reply::Refused((path, reason)) if made.contains_key(&path) => {
                    made.remove(&path);
                    self.synced.has_failed_writes |= !git::is_metadata(&path);
                    let reason = sanitize(&reason);
                    self.skip(&path, format!("it cannot be written in the workspace: {reason}"));
                }
                Reply::Finished(generation) => break generation,
                _ => return Err(out_of_turn()),
            }
        };
        for (path, (to, local)) in made {
            if !git::is_metadata(&path) {
                self.synced.sent += 1;
                self.saved.merge.agree(&path, local, to.clone());
            }
            self.saved.view.set(&path, to);
        }
        Ok(())
    }

    fn mirror_metadata(&self) -> Vec<(TreePath, Option<Item>)> {
        git::mirror(self.pending, &self.metadata.items, &self.saved.view, self.options.is_busy)
    }

    /// The changes in the order of their paths, with those of the merge entered in the journal.
    fn plan_pushes(&mut self, survey: &Survey) -> Vec<Push> {
        let metadata = self.mirror_metadata();
        let mut pushes: Vec<_> =
            metadata.into_iter().map(|(path, to)| Push { path, to, local: None }).collect();
        for (path, action) in self.plan(survey) {
            match action {
                Action::Push(to) => {
                    let local = self.index.items.get(&path).cloned();
                    let from = self.saved.view.get(&path).cloned();
                    let intent = Intent::Push { from, to: to.clone(), local: local.clone() };
                    self.saved.merge.journal.set(&path, Some(intent));
                    pushes.push(Push { path, to, local });
                }
                Action::Conflict if self.options.is_busy => {
                    self.skip(&path, "a command that is still running has changed it too");
                }
                Action::Conflict | Action::Pull => {}
            }
        }
        pushes.sort_by(|one, other| one.path.cmp(&other.path));
        pushes
    }

    /// Sends files in the order of their times, which they keep in the workspace. A generated file
    /// that is newer than its source here, such as `configure`, is then not generated again there.
    fn send_files(
        &mut self,
        survey: &Survey,
        files: Vec<Push>,
        sent: &mut Vec<Push>,
    ) -> Result<(), Error> {
        let total = files.iter().filter_map(|push| push.to.as_ref()).map(Item::size).sum();
        self.link.counter.start(Bytes(total));
        let touched = self.newer_than_ignored(survey, &files);
        let written =
            files.into_iter().map(|push| (self.modified(survey, &push.path), Dated::Write(push)));
        let mut files: Vec<_> = written.chain(touched).collect();
        files.sort_by_key(|(time, _)| *time);

        let mut last_time = None;
        for (time, change) in files {
            // A running build could finish between two files, and must not look newer than either.
            let is_tied = last_time.replace(time) == Some(time) && !self.options.is_busy;
            let Push { path, to, local } = match change {
                Dated::Write(push) => push,
                Dated::Touch(path) => {
                    self.link.send(&Request::Touch((path, is_tied)));
                    continue;
                }
            };
            let mode = to.as_ref().and_then(Item::mode).unwrap_or_default();
            self.link.send(&Request::Write(Write { path: path.clone(), mode, is_tied }));
            let contents = if git::is_metadata(&path) {
                self.link.send_file(self.metadata.read(&path))?
            } else {
                self.link.send_file(survey.tree.read(&path).ok())?
            };
            let Some(contents) = contents else {
                self.saved.merge.journal.set(&path, None);
                self.skip(&path, "it was removed during the sync, or cannot be read");
                continue;
            };
            let local = local.as_ref().and_then(Item::mode).map(|mode| contents.with_mode(mode));
            sent.push(Push { path, to: Some(contents.with_mode(mode)), local });
        }
        Ok(())
    }

    /// The unchanged files that are newer here than an ignored one among `files`. That one may be
    /// an outdated build product, which must not look newer than sources that were sent earlier.
    fn newer_than_ignored(
        &self,
        survey: &Survey,
        files: &[Push],
    ) -> Vec<(Option<SystemTime>, Dated)> {
        let ignored = files.iter().filter(|push| self.index.is_forced(&push.path));
        let Some(oldest) = ignored.filter_map(|push| self.modified(survey, &push.path)).min()
        else {
            return Vec::new();
        };
        let mut newer = Vec::new();
        for (path, item) in self.index.items.iter() {
            if matches!(item, Item::File { .. })
                && self.saved.view.get(path).is_some_and(|remote| remote.has_same_content(item))
                && let Some(time) = self.modified(survey, path)
                && time > oldest
            {
                newer.push((Some(time), Dated::Touch(path.clone())));
            }
        }
        newer
    }

    fn modified(&self, survey: &Survey, path: &TreePath) -> Option<SystemTime> {
        if git::is_metadata(path) {
            return self.metadata.modified(path);
        }
        Some(survey.tree.metadata(path).ok()?.modified().ok()?.into_std())
    }
}
