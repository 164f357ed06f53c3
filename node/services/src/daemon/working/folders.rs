//! The mounts and caches of one attempt.

use content::attached::{InputRecord, Lease, Returned, set_input_times};
use os::blocking;
use protocol::ids::Blake3;
use protocol::job::Ending;
use sandbox::Attached;
use sandbox::image::Root;

use super::attempt::Attempt;
use crate::daemon::mounts;

/// How a shell reports death by SIGHUP, SIGINT, SIGKILL and SIGTERM.
const KILLED: [u8; 4] = [129, 130, 137, 143];

/// The caches that an attempt may write.
#[derive(Default)]
pub(super) struct Leases {
    leases: Vec<Lease>,
    inputs: InputRecord,
    notes: Vec<String>,
}

impl Attempt {
    /// The folders to mount, and the rights to write those that are caches. The inputs must be in
    /// place, since their times are set to suit the caches.
    pub(super) async fn attach(&self, root: &Root) -> Result<(Vec<Attached>, Leases), Ending> {
        let (deps, mounts, caches) =
            (self.working.context.deps.clone(), self.spec.mounts.clone(), self.spec.caches.clone());
        if mounts.is_empty() && caches.is_empty() {
            return Ok(Default::default());
        }
        let (work, stop) = (self.working.folder(self.key).work(), self.held.stop.clone());
        let image = match root {
            Root::Host => Blake3::of(b"host"),
            Root::Image(image) => Blake3::of(image.id().to_string().as_bytes()),
        };
        blocking::run(move || {
            let (mut folders, mut leases) = (mounts::attach(&deps, mounts)?, Vec::new());
            for cache in caches {
                let lease = deps.caches.lease(&cache.name);
                let lease = lease.map_err(|why| {
                    Ending::Fault(format!("cannot open the cache {}: {why}", cache.name))
                })?;
                folders.push(Attached {
                    source: lease.path().into(),
                    path: cache.path,
                    writable: true,
                    owners: Some(lease.owners().into()),
                });
                leases.push(lease);
            }
            if leases.is_empty() {
                return Ok((folders, Leases::default()));
            }
            let timed = set_input_times(&work, image, &mut leases, &stop);
            if stop.is_cancelled() {
                return Err(Ending::Cancelled);
            }
            let unprepared = |why| Ending::Fault(format!("cannot prepare the job's caches: {why}"));
            let (inputs, notes) = timed.map_err(unprepared)?;
            leases.iter().try_for_each(Lease::begin).map_err(unprepared)?;
            Ok((folders, Leases { leases, inputs, notes }))
        })
        .await
    }

    /// Gives the caches back once the job has ended, with a note on any that is not kept.
    pub(super) async fn detach(&self, leases: Leases, ending: &Ending) -> Vec<String> {
        let Leases { leases, inputs, mut notes } = leases;
        if leases.is_empty() {
            return notes;
        }
        let deps = &self.working.context.deps;
        let (caches, bound) = (deps.caches.clone(), deps.settings.read().cache.size);
        let finished = matches!(ending, Ending::Exited(code) if !KILLED.contains(code));
        let trimming = blocking::run(move || {
            let returned = leases.into_iter().map(|lease| lease.end(&inputs, finished));
            let returned: Vec<_> = returned.collect();
            caches.shrink_to(bound);
            returned
        });
        for (cache, returned) in self.spec.caches.iter().zip(trimming.await) {
            let what = match returned {
                Returned::Kept(size) if size <= bound => continue,
                Returned::Kept(size) => format!(
                    "grew to {size}, past the worker's cache.size of {bound}, and was not kept"
                ),
                Returned::Unfinished => "was emptied, because the job was stopped after it had \
                                         begun to write there"
                    .into(),
                Returned::Unsaved(why) => format!("could not be saved, and was not kept: {why}"),
            };
            notes.push(format!("the cache {} {what}", cache.name));
        }
        self.working.measure();
        notes
    }
}
