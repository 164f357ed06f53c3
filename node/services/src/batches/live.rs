//! One batch in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use api::batches::Totals;
use parking_lot::{Mutex, MutexGuard};
use protocol::batch::{Batch, Event, Item, State};
use protocol::credits::Credits;
use protocol::ids::JobId;
use protocol::job::Status;
use protocol::units::Bytes;
use store::home::Home;
use store::{Header, Run, Store};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::open::Redirect;
use super::recipe::{Checked, Recipe};

/// A batch that runs, or that somebody is looking at.
pub struct OpenBatch {
    /// Its id.
    pub id: JobId,
    /// What was asked for.
    pub recipe: Recipe,
    /// Held while it is concluded or taken up again.
    pub turn: tokio::sync::Mutex<()>,
    /// Held while one item's outputs are merged.
    pub merging: tokio::sync::Mutex<()>,
    batch_state: Mutex<BatchState>,
    changed: watch::Sender<()>,
    store: Store,
}

/// What changes.
pub struct BatchState {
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
    /// Those of them that wait for room on a disk of this computer, each with the cause.
    pub without_room: BTreeMap<usize, String>,
    /// Where `save` has sent its outputs instead.
    pub redirect: Option<Redirect>,
    /// Whether it is being removed.
    pub retired: bool,
    /// When it was last taken up, and how many items had ended then.
    since: (Instant, u64),
}

impl OpenBatch {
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
        let without_room = BTreeMap::new();
        let batch_state = BatchState {
            header,
            machine,
            runs,
            stops,
            line,
            without_room,
            redirect: None,
            retired: false,
            since,
        };
        Arc::new(Self {
            id,
            recipe,
            turn: tokio::sync::Mutex::default(),
            merging: tokio::sync::Mutex::default(),
            batch_state: batch_state.into(),
            changed: watch::Sender::new(()),
            store: store.clone(),
        })
    }

    pub(super) fn load(home: &Home, store: &Store, id: JobId) -> io::Result<Option<Arc<Self>>> {
        let Some(header) = store.batch(id)? else { return Ok(None) };
        let (recipe, runs) = (Recipe::load(home, id)?, store.runs(id)?);
        let live = Self::new(store, header, recipe, runs);
        live.lock().redirect = Redirect::load(home, id)?;
        Ok(Some(live))
    }

    /// Gives it another folder for its outputs, and returns once that is on disk. Blocks.
    pub fn redirect(&self, home: &Home, redirect: Redirect) -> io::Result<()> {
        redirect.save(home, self.id)?;
        self.lock().redirect = Some(redirect);
        Ok(())
    }

    /// Looks, or changes. Whoever changes calls [`Self::touch`].
    pub fn lock(&self) -> MutexGuard<'_, BatchState> {
        self.batch_state.lock()
    }

    /// Wakes whoever waits for a change.
    pub fn touch(&self) {
        self.changed.send_replace(());
    }

    /// Waits until `look` finds something.
    pub async fn until<T>(&self, mut look: impl FnMut(&BatchState) -> Option<T>) -> T {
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
        self.until(|batch_state| batch_state.header.status.is_final().then_some(())).await;
    }

    /// Changes an item's run, and writes that down.
    pub fn amend(
        &self,
        batch_state: &mut BatchState,
        position: usize,
        change: impl FnOnce(&mut Run),
    ) {
        let run = batch_state.runs.entry(position).or_default();
        change(run);
        self.store.save_run(self.id, position, run);
        self.touch();
    }

    /// Writes the header with this status, and resolves once all of the batch is on disk.
    pub fn save(
        &self,
        batch_state: &BatchState,
        status: Status,
    ) -> impl Future<Output = Header> + use<> {
        let BatchState { header, machine, runs, .. } = batch_state;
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
        let mut batch_state = self.lock();
        batch_state.retired = batch_state.header.status.is_final();
        batch_state.retired
    }
}

impl BatchState {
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
