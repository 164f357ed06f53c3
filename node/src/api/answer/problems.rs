//! What is wrong with the home's disk and files, in words for the person.
//!
//! Damage is told for as long as the file that it left is there, so a restart does not hide it.

use super::Api;
use super::submit::check_room;
use crate::api::{Update, Updates};
use crate::community;

const DRAINING: &str = "this computer takes no new job, and stops when those that it has are done; \
                        end `pitchin down --drain` to keep it up";

impl Api {
    /// All that `status` shows.
    pub(super) fn problems(&self) -> Vec<String> {
        let full = check_room(&self.base.home).err().map(|error| error.message);
        let others = self.unsaved().into_iter().chain(self.lost_history());
        let closed = self.daemon().workload().closed.then(|| DRAINING.into());
        full.into_iter().chain(others).chain(self.damaged_books()).chain(closed).collect()
    }

    /// Why jobs and payments stand still, if they wait for a write that keeps failing.
    pub(super) fn unsaved(&self) -> Vec<String> {
        let causes = [
            ("the job history", self.base.store.problem()),
            ("the books", self.daemon().communities.problem()),
        ];
        let home = self.base.home.path();
        let told = causes.into_iter().filter_map(|(what, cause)| {
            Some(format!(
                "{what} cannot be saved: {}; free some space in {home:?}, and what waits goes on",
                cause?
            ))
        });
        told.collect()
    }

    pub(super) fn lost_history(&self) -> Option<String> {
        self.base.store.mark_of_loss().map(|mark| {
            format!(
                "the job history was damaged, and has lost some jobs; keys, receipts, credits and \
                 saved results are not in it. Check the disk, and delete {mark:?} to end this notice"
            )
        })
    }

    pub(super) fn damaged_books(&self) -> Vec<String> {
        let [books, receipts] = community::damaged_copies(&self.base.home.communities());
        let mending = [
            (
                books,
                "the books",
                "Other members supply what is missing; if a whole community is, ask one for a \
                 ticket from `pitchin community invite --returning`",
            ),
            (receipts, "the receipts", "The others are kept, and no balance depends on them"),
        ];
        let told = mending.into_iter().filter(|(copy, ..)| copy.exists());
        told.map(|(copy, what, next)| {
            format!(
                "a part of {what} could not be read, as after a power cut. {next}. The file as it \
                 was is {copy:?}; delete that to end this notice"
            )
        })
        .collect()
    }
}

pub(super) async fn warn(updates: &Updates, problems: impl IntoIterator<Item = String>) {
    for problem in problems {
        updates.send(Update::Warning(problem)).await.ok();
    }
}
