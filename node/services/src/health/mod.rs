//! What is wrong with this computer's disk, files and reach, in words for the person.
//!
//! Damage is told for as long as the file that it left is there, so a restart does not hide it.

mod reach;
mod work_folder;

use std::sync::Arc;

use api::{Error, ErrorKind, Update, Updates};
use parking_lot::RwLock;
use protocol::hint;
use protocol::hint::{Action, Notice};
use protocol::units::Bytes;
use store::Store;
use store::home::Home;
use store::settings::Settings;

pub(crate) use self::reach::{Remedy, reach_note};
use crate::daemon::CurrentDaemon;
use crate::membership;

/// Finds what is wrong with the home's disk and files.
#[derive(Clone)]
pub(crate) struct Health {
    pub home: Home,
    pub settings: Arc<RwLock<Settings>>,
    pub store: Store,
    pub daemon: CurrentDaemon,
}

impl Health {
    /// All that `status` shows.
    pub(crate) fn problems(&self) -> Vec<Notice> {
        let full = check_room(&self.home).err().map(Notice::from);
        let others = self.unsaved().into_iter().chain(self.lost_history()).map(Notice::from);
        let closed = self.daemon.get().workload().closed.then(|| {
            let text = "this computer takes no new jobs, and stops when its current ones end";
            Notice::new(text, hint!["interrupt ", Action::Drain, " to keep it up"])
        });
        let mesh = self.daemon.get().mesh;
        let copied = mesh.check_not_a_copy().err().map(|error| Notice::from(Error::from(error)));
        let others =
            others.chain(copied).chain(mesh.refused_copies().into_iter().map(Notice::from));
        full.into_iter().chain(others).chain(self.damaged_accounts()).chain(closed).collect()
    }

    /// Why jobs and payments stand still, if they wait for a write that keeps failing.
    pub(crate) fn unsaved(&self) -> Vec<String> {
        let causes = [
            ("the job history", self.store.problem()),
            ("the accounting records", self.daemon.get().communities.problem()),
        ];
        let home = self.home.path();
        let told = causes.into_iter().filter_map(|(what, cause)| {
            Some(format!(
                "{what} cannot be saved: {}; free some space in {home:?}, and what waits goes on",
                cause?
            ))
        });
        told.collect()
    }

    pub(crate) fn lost_history(&self) -> Option<String> {
        self.store.mark_of_loss().map(|mark| {
            format!(
                "the job history was damaged, and has lost some jobs; keys, receipts, credits and \
                 saved results are not in it. Check the disk, and delete {mark:?} to end this notice"
            )
        })
    }

    pub(crate) fn damaged_accounts(&self) -> Vec<Notice> {
        let [accounts, receipts] = membership::damaged_copies(&self.home.communities());
        let fixing = [
            (
                accounts,
                "the accounting records",
                hint![
                    "other members supply what is missing. If a whole community is missing, ask \
            one of them for a ticket from ",
                    Action::InviteBack
                ],
            ),
            (
                receipts,
                "the receipts",
                hint!["the others are kept, and no balance depends on them"],
            ),
        ];
        let told = fixing.into_iter().filter(|(copy, ..)| copy.exists());
        told.map(|(copy, what, next)| {
            let text = format!(
                "a part of {what} could not be read, as after a power cut. The file as it \
                 was is {copy:?}, and deleting that ends this notice"
            );
            Notice::new(text, next)
        })
        .collect()
    }
}

pub(crate) async fn warn(updates: &Updates, problems: impl IntoIterator<Item: Into<Notice>>) {
    for problem in problems {
        updates.send(Update::Warning(problem.into())).await.ok();
    }
}

/// With less than this free in the home, a job could not be written down.
const ROOM_FOR_A_JOB: Bytes = Bytes::mib(4);

pub(crate) fn check_room(home: &Home) -> Result<(), Error> {
    match os::disk::free_space(home.path()) {
        // Some network file systems give no size at all.
        Ok(space) if space.available < ROOM_FOR_A_JOB && space.total > Bytes::ZERO => {
            Err(ErrorKind::DiskFull
                .because(format_args!(
                    "the disk that holds {:?} has {} free, too little to record a job",
                    home.path(),
                    space.available
                ))
                .with_hint(hint!["free some space"]))
        }
        _ => Ok(()),
    }
}
