//! One batch in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use protocol::batch::{Batch, Counts, Event, Item, State};
use protocol::credits::Credits;
use protocol::ids::JobId;
use protocol::job::Status;
use protocol::units::Bytes;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{Checked, Recipe};
use crate::api::batches::Totals;
use crate::daemon::Base;
use crate::store::{Header, Run, Store};

/// A batch that runs, or that somebody is looking at.
pub struct Live {
    /// Its id.
    pub id: JobId,
    /// What was asked for.
    pub recipe: Recipe,
    /// Held while it is concluded or taken up again.
    pub turn: tokio::sync::Mutex<()>,
    /// Held while one item's outputs are merged.
    pub merging: tokio::sync::Mutex<()>,
    standing: Mutex<Standing>,
    changed: watch::Sender<()>,
    store: Store,
}

/// What changes.
pub struct Standing {
    /// As last written.
    pub header: Header,
    /// Knows each item's state.
    pub machine: Batch,
    /// By position.
    pub runs: BTreeMap<usize, Run>,
    /// Stops each item that is being carried out.
    pub stops: BTreeMap<usize, CancellationToken>,
    /// Those of them that may yet submit a job. They do so in input order, which decides who gets
    /// the last of a budget.
    pub line: BTreeSet<usize>,
    /// Whether it is being removed.
    pub retired: bool,
    /// When it was last taken up, and how many items had ended then.
    since: (Instant, u64),
}

impl Live {
    /// A batch with the runs that it has had so far.
    pub fn new(
        store: &Store,
        header: Header,
        recipe: Recipe,
        runs: Vec<(usize, Run)>,
    ) -> Arc<Self> {
        let runs = BTreeMap::from_iter(runs);
        let item = |(position, checked): (usize, &Checked)| {
            let run = runs.get(&position);
            let refused = checked.refusal.as_ref().map(|_| State::Refused);
            let (state, charged) = run.map_or((refused, Credits::ZERO), |r| (r.state, r.charged));
            Item { same_as: checked.same_as, charged, state }
        };
        let items = recipe.checked.iter().enumerate().map(item).collect();
        let mut machine = Batch::new(header.bounds, items);
        if header.cancelled {
            // Its runs are told when they are taken up.
            machine.handle(Event::Cancel);
        }
        let (id, since) = (header.id, (Instant::now(), 0));
        let (stops, line) = (BTreeMap::new(), BTreeSet::new());
        let standing = Standing { header, machine, runs, stops, line, retired: false, since };
        Arc::new(Self {
            id,
            recipe,
            turn: tokio::sync::Mutex::default(),
            merging: tokio::sync::Mutex::default(),
            standing: standing.into(),
            changed: watch::Sender::new(()),
            store: store.clone(),
        })
    }

    pub(super) fn load(base: &Base, id: JobId) -> io::Result<Option<Arc<Self>>> {
        let Some(header) = base.store.batch(id)? else { return Ok(None) };
        let (recipe, runs) = (Recipe::load(&base.home, id)?, base.store.runs(id)?);
        Ok(Some(Self::new(&base.store, header, recipe, runs)))
    }

    /// Looks, or changes. Whoever changes calls [`Self::touch`].
    pub fn lock(&self) -> MutexGuard<'_, Standing> {
        self.standing.lock()
    }

    /// Wakes whoever waits for a change.
    pub fn touch(&self) {
        self.changed.send_replace(());
    }

    /// Waits until `look` finds something.
    pub async fn until<T>(&self, mut look: impl FnMut(&Standing) -> Option<T>) -> T {
        let mut changes = self.changed.subscribe();
        loop {
            if let Some(found) = look(&self.lock()) {
                return found;
            }
            changes.changed().await.ok();
        }
    }

    /// Waits until it has ended, and that is on disk.
    pub async fn ended(&self) {
        self.until(|standing| standing.header.status.is_final().then_some(())).await;
    }

    /// Changes an item's run, and writes that down.
    pub fn amend(&self, standing: &mut Standing, position: usize, change: impl FnOnce(&mut Run)) {
        let run = standing.runs.entry(position).or_default();
        change(run);
        self.store.save_run(self.id, position, run);
        self.touch();
    }

    /// Writes the header with this status, and resolves once all of the batch is on disk.
    pub fn save(
        &self,
        standing: &Standing,
        status: Status,
    ) -> impl Future<Output = Header> + use<> {
        let Standing { header, machine, runs, .. } = standing;
        let (counts, charged) = (machine.counts(), machine.charged());
        let header = Header { status, counts, charged, ..header.clone() };
        let kept: Bytes = runs.values().map(|run| run.kept).sum();
        let saved = self.store.save_batch(&header, kept);
        async {
            saved.await;
            header
        }
    }

    /// Keeps it from being taken up again, if it has ended. Returns whether it has.
    pub(super) fn retire(&self) -> bool {
        let mut standing = self.lock();
        standing.retired = standing.header.status.is_final();
        standing.retired
    }
}

impl Standing {
    /// Its status. An end is not shown until it is on disk.
    pub fn status(&self) -> Status {
        match self.machine.status() {
            _ if self.header.status.is_final() => self.header.status,
            Status::Queued => Status::Queued,
            _ => Status::Running,
        }
    }

    /// The run that answers at `position`, if its turn has come.
    pub fn run(&self, position: usize) -> Option<&Run> {
        self.runs.get(&self.machine.original(position))
    }

    /// Its counts and its cost.
    pub fn totals(&self) -> Totals {
        Totals::new(self.machine.counts(), self.machine.charged())
    }

    /// Measures its pace from now.
    pub fn restart_clock(&mut self) {
        self.since = (Instant::now(), self.totals().ended());
    }

    /// How long the rest would take at the pace so far.
    pub fn time_left(&self) -> Option<Duration> {
        let (totals, (start, before)) = (self.totals(), self.since);
        let (done, left) = (totals.ended().saturating_sub(before), totals.items - totals.ended());
        start.elapsed().checked_div(done as u32)?.checked_mul(left as u32)
    }
}

impl Totals {
    /// As a record states them.
    pub fn new(counts: Counts, charged: Credits) -> Self {
        Self {
            items: counts.total(),
            queued: counts.of(State::Queued),
            preparing: counts.of(State::Preparing),
            running: counts.of(State::Running),
            collecting: counts.of(State::Collecting),
            succeeded: counts.of(State::Succeeded),
            failed: counts.of(State::Failed),
            cancelled: counts.of(State::Cancelled),
            refused: counts.of(State::Refused),
            not_started: counts.of(State::NotStarted),
            charged: charged.to_number(),
        }
    }
}
