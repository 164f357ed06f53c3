//! Brings a job's outputs to the person's folder, so that a crash at any step loses nothing.
//!
//! 1. The files are gathered in a staging folder. A second call fetches only what is missing.
//! 2. They are synced and indexed, and the index is saved with a plan of where they go.
//! 3. They are moved. A second call moves what is left, by the same plan.
//! 4. The index is marked as delivered. A second call only reads it.

use std::io::ErrorKind::{AlreadyExists, NotFound};
use std::path::{Path, PathBuf};
use std::{fs, io, thread};

use api::jobs::Out;
use protocol::files::TreePath;
use protocol::ids::JobId;
use protocol::units::Bytes;
use protocol::workspace::merge::names::may_mean_git;
use store::Local;

use super::error::shown;
use super::gate::Gate;
use super::index::{self, DELIVERED, Draft, Plan, STAGED};
use super::listing::Listing;
use super::receive::Supply;
use super::sink::{Hashes, Purpose, Sink};
use super::space::SpaceGuard;
use super::staging::Staging;
use super::{ByteCounter, Error, Expect, Origin, disk};

/// Where one job's outputs go.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Delivery {
    /// Whose they are.
    pub job: JobId,
    /// The folder that they are merged into. It is made only if there are any.
    pub out: PathBuf,
    /// Whether `out` was resolved and judged earlier, so that no link in it may be followed now.
    /// Such outputs are an assistant's, and none may be in `.git`.
    pub confined: bool,
    /// Whether they may replace files that are there.
    pub overwrite: bool,
    /// The job's folder on this computer, which takes the index.
    pub state: PathBuf,
}

impl Delivery {
    fn staging(&self) -> Staging {
        let out = if self.confined { self.out.clone() } else { disk::resolve(&self.out) };
        Staging::new(&out, self.job)
    }
}

/// Outputs that are in place and on disk.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Delivered {
    /// The folder that holds them.
    pub path: PathBuf,
    /// How many regular files.
    pub files: u64,
    /// Their total size.
    pub size: Bytes,
    /// If `path` is not the folder that was asked for: a sentence that names the clash.
    pub diverted: Option<String>,
}

/// Fetches a job's outputs, and returns once they are in place and on disk.
///
/// If any would replace something that it may not, all of them go to a new folder inside `out`.
pub async fn deliver(
    origin: Origin,
    delivery: &Delivery,
    expect: Expect,
    counter: &ByteCounter,
) -> Result<Delivered, Error> {
    let (own, counter) = (delivery.clone(), counter.clone());
    let delivered = origin.open(move |supply, gate| {
        let staging = own.staging();
        let steps = Steps { delivery: &own, staging, gate };
        match supply.conclude(|supply| steps.gather(supply, expect, &counter))? {
            Gathered::Delivered(delivered) => Ok(delivered),
            Gathered::Staged(listing, hashes) => steps.complete(listing, &hashes),
        }
    });
    // The folder is named only here, since the worker has no need to learn it.
    delivered.await.map_err(|error| naming(&delivery.out, error))
}

/// Removes what a cancelled delivery had staged. What is already in place stays. Blocks.
pub fn abandon(delivery: &Delivery) {
    let forgotten = fs::remove_file(delivery.state.join(STAGED));
    let removed = delivery.staging().remove();
    if let Err(error) = disk::ignore_error(forgotten, NotFound).and(removed) {
        tracing::warn!(job = %delivery.job, cause = %error.kind(), "staged outputs remain");
    }
}

/// Says in an error about the destination which folder that is.
pub(super) fn naming(out: &Path, error: Error) -> Error {
    match error {
        Error::Destination(why) => {
            Error::Destination(format!("cannot save results in {}: {why}", shown(out)))
        }
        other => other,
    }
}

enum Gathered {
    Delivered(Delivered),
    Staged(Listing, Hashes),
}

struct Steps<'a> {
    delivery: &'a Delivery,
    staging: Staging,
    gate: &'a Gate,
}

impl Steps<'_> {
    /// All that needs the sender.
    fn gather(
        &self,
        supply: &mut Supply,
        expect: Expect,
        counter: &ByteCounter,
    ) -> Result<Gathered, Error> {
        let Self { delivery, staging, gate } = self;
        if let Some(plan) = self.resume().map_err(failed)? {
            return Ok(Gathered::Delivered(delivered(plan)));
        }
        if expect.entries == 0 {
            let path = delivery.out.clone();
            let nothing = Delivered { path, files: 0, size: Bytes::ZERO, diverted: None };
            return Ok(Gathered::Delivered(nothing));
        }
        if !staging.path().exists() {
            // A result may wait days for room, and each try should not cost a whole listing.
            SpaceGuard::new(&delivery.out, expect.reserve).claim(expect.size)?;
        }
        staging.create(gate).map_err(failed)?;
        let mut listing = supply.listing(expect, &staging.path(), gate)?;
        if delivery.confined {
            refuse_git(&mut listing)?;
        }
        let tree = staging.create_tree(listing.digest, gate).map_err(failed)?;
        let terms = (Purpose::Results, expect.reserve);
        let sink = Sink::prepare(&tree, &mut listing, terms, gate, counter)?;
        let hashes = supply.fill(sink, &mut listing, counter)?;
        Ok(Gathered::Staged(listing, hashes))
    }

    /// Finishes what an earlier call had planned, if that can still be done.
    fn resume(&self) -> io::Result<Option<Plan>> {
        let Delivery { state, out, .. } = self.delivery;
        if let Some(plan) = index::plan(state, DELIVERED)? {
            let _ = self.staging.remove();
            return Ok(Some(plan));
        }
        let Some(plan) = index::plan(state, STAGED)? else { return Ok(None) };
        let _lock = self.staging.lock_destination();
        if plan.out == out.as_os_str() {
            match self.place(&plan) {
                // The staged files are gone, or something now stands in their way: plan afresh.
                Err(error) if matches!(error.kind(), NotFound | AlreadyExists) => {}
                placed => return placed.map(|()| Some(plan)),
            }
        }
        fs::remove_file(state.join(STAGED)).map(|()| None)
    }

    fn complete(&self, mut listing: Listing, hashes: &Hashes) -> Result<Delivered, Error> {
        let (Listing { digest, totals, .. }, staging) = (&listing, &self.staging);
        let (digest, totals) = (*digest, *totals);
        // Hashing whole files takes the processor while syncing waits for the disk.
        let draft = thread::scope(|scope| {
            let syncing = thread::Builder::new()
                .spawn_scoped(scope, || staging.sync(digest, totals.entries))
                .map_err(failed)?;
            let draft = self.index(&mut listing, hashes);
            let synced = syncing.join().unwrap_or_else(|_| Err(io::ErrorKind::Other.into()));
            synced.map_err(failed).and(draft)
        })?;

        let _lock = staging.lock_destination();
        let clash = staging.find_clash(listing.entries()?, self.delivery.overwrite)?;
        let plan = Plan {
            out: self.delivery.out.clone().into(),
            digest,
            diversion: clash.map(|clash| self.divert(&clash)),
            files: draft.files,
            size: totals.size,
        };
        draft.commit(&plan, self.gate).and_then(|()| self.place(&plan)).map_err(failed)?;
        Ok(delivered(plan))
    }

    fn index(&self, listing: &mut Listing, hashes: &Hashes) -> Result<Draft, Error> {
        let tree = disk::open_folder(&self.staging.tree(listing.digest)).map_err(failed)?;
        let mut draft = Draft::create(&self.delivery.state, self.gate).map_err(failed)?;
        listing
            .entries()?
            .try_for_each(|entry| draft.add(&tree, entry?, hashes, self.gate).map_err(failed))?;
        Ok(draft)
    }

    /// A free name in the destination for the whole result, and the reason to tell the person.
    fn divert(&self, clash: &TreePath) -> (String, String) {
        let Delivery { job, out, .. } = self.delivery;
        let (mut name, mut tries) = (job.to_string(), 1);
        while out.join(&name).symlink_metadata().is_ok() {
            tries += 1;
            name = format!("{job}-{tries}");
        }
        let (there, instead) = (shown(out), shown(&out.join(&name)));
        let why = format!("{clash} already exists in {there}, so the results are in {instead}");
        (name, why)
    }

    fn place(&self, plan: &Plan) -> io::Result<()> {
        match &plan.diversion {
            Some((name, _)) => self.staging.move_whole(plan.digest, name, self.gate)?,
            None => self.staging.merge(plan.digest, self.delivery.overwrite, self.gate)?,
        }
        index::advance(&self.delivery.state, STAGED, DELIVERED, self.gate)?;
        // Only empty folders are left, which are no reason to hold back a result.
        let _ = self.staging.remove();
        Ok(())
    }
}

/// The person's next git command would run the programs that such a file names. The worker was
/// asked to skip them, so a second try would get the same listing.
fn refuse_git(listing: &mut Listing) -> Result<(), Error> {
    listing.entries()?.try_for_each(|entry| {
        let path = entry?.path;
        if path.names().any(may_mean_git) {
            return Err(Error::Invalid(format!("{path}: an assistant may not write into .git")));
        }
        Ok(())
    })
}

fn delivered(Plan { out, diversion, files, size, .. }: Plan) -> Delivered {
    let (name, diverted) = diversion.unzip();
    let mut path = PathBuf::from(out);
    path.extend(name);
    Delivered { path, files, size, diverted }
}

fn failed(cause: io::Error) -> Error {
    Error::Destination(cause.to_string())
}

impl Delivery {
    /// How a job's outputs are to be delivered, with `state` as the folder of their attempt.
    pub fn of(local: &Local, job: JobId, state: PathBuf) -> Self {
        Self {
            job,
            out: local.out.folder(job),
            confined: matches!(local.out, Out::Allowed(_)),
            overwrite: local.overwrite,
            state,
        }
    }
}

impl From<Delivered> for store::Delivered {
    fn from(done: Delivered) -> Self {
        Self { path: done.path.into(), files: done.files, size: done.size }
    }
}
