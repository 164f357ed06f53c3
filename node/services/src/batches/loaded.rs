//! One batch in memory.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use api::batches::Totals;
use parking_lot::{Mutex, MutexGuard};
use protocol::batch::{Batch, Item, Record, Run};
use protocol::ids::JobId;
use protocol::job::Status;
use protocol::submitter::Verdict;
use store::home::Home;
use store::{Entry, Header, Store};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use webtasks::WebRequest;

use super::open::Redirect;
use super::spec::{BatchSpec, CheckedItem};
use crate::jobs::Draft;

/// A batch that runs, or that somebody is looking at.
pub struct OpenBatch {
    pub id: JobId,
    /// What was asked for.
    pub spec: BatchSpec,
    /// Held while the batch ends, or is cancelled, repeated or retried.
    pub transition: tokio::sync::Mutex<()>,
    /// Held while one item's outputs are merged.
    pub merging: tokio::sync::Mutex<()>,
    batch_state: Mutex<BatchState>,
    changed: watch::Sender<()>,
    /// Notified only of the changes while it is idle, so that its waiters sleep through the items.
    changed_while_idle: watch::Sender<()>,
}

/// The part of a batch that changes as it runs.
pub struct BatchState {
    /// The header as it was last written.
    pub header: Header,
    /// The state machine, which makes every decision.
    pub machine: Batch,
    /// The work that is ready for the machine to start, by position.
    pub(super) prepared: BTreeMap<usize, Prepared>,
    /// Interrupts the web tasks and the mirrored items that are under way.
    pub(super) interrupt: CancellationToken,
    /// Where `save` has sent its outputs instead.
    pub redirect: Option<Redirect>,
    /// Whether it is being removed.
    pub retired: bool,
    /// When it last started or resumed, and how many items had ended then.
    since: (Instant, u64),
}

pub(super) enum Prepared {
    /// With the result cache's answer, if it has one.
    Job(Box<Draft>, Option<Box<Verdict>>),
    WebTask(Box<WebRequest>),
    /// A job that has ended, and whose results are to be placed.
    Results(Box<Entry>),
}

impl OpenBatch {
    /// A batch with the runs that it has had so far.
    pub fn new(mut header: Header, spec: BatchSpec, runs: Vec<(usize, Run)>) -> Arc<Self> {
        let item = |it: &CheckedItem| Item {
            same_as: it.same_as,
            key: it.key,
            is_refused: it.refusal.is_some(),
        };
        let (id, items) = (header.id, spec.checked.iter().map(item).collect());
        let machine = Batch::new(id, header.record(), items, runs.into_iter().collect());
        header.set_record(machine.record());
        let batch_state = BatchState {
            header,
            machine,
            prepared: BTreeMap::new(),
            interrupt: CancellationToken::new(),
            redirect: None,
            retired: false,
            since: (Instant::now(), 0),
        };
        Arc::new(Self {
            id,
            spec,
            transition: tokio::sync::Mutex::default(),
            merging: tokio::sync::Mutex::default(),
            batch_state: batch_state.into(),
            changed: watch::Sender::new(()),
            changed_while_idle: watch::Sender::new(()),
        })
    }

    pub(super) fn load(home: &Home, store: &Store, id: JobId) -> io::Result<Option<Arc<Self>>> {
        let Some(header) = store.batch(id)? else { return Ok(None) };
        let (spec, runs) = (BatchSpec::load(home, id)?, store.runs(id)?);
        let batch = Self::new(header, spec, runs);
        batch.lock().redirect = Redirect::load(home, id)?;
        Ok(Some(batch))
    }

    /// Gives it another folder for its outputs, and returns once that is on disk. Blocks.
    pub fn redirect(&self, home: &Home, redirect: Redirect) -> io::Result<()> {
        redirect.save(home, self.id)?;
        self.lock().redirect = Some(redirect);
        Ok(())
    }

    /// Whoever changes the state calls [`Self::notify`].
    pub fn lock(&self) -> MutexGuard<'_, BatchState> {
        self.batch_state.lock()
    }

    /// Wakes whoever waits for a change.
    pub fn notify(&self, batch_state: &BatchState) {
        self.changed.send_replace(());
        if batch_state.machine.is_idle() {
            self.changed_while_idle.send_replace(());
        }
    }

    /// Waits until `look` finds something.
    pub async fn until<T>(&self, look: impl FnMut(&BatchState) -> Option<T>) -> T {
        self.look_at_each(self.changed.subscribe(), look).await
    }

    /// Waits until every item has ended.
    pub async fn idle(&self) {
        let changes = self.changed_while_idle.subscribe();
        self.look_at_each(changes, |it| it.machine.is_idle().then_some(())).await;
    }

    async fn look_at_each<T>(
        &self,
        mut changes: watch::Receiver<()>,
        mut look: impl FnMut(&BatchState) -> Option<T>,
    ) -> T {
        loop {
            if let Some(found) = look(&self.lock()) {
                return found;
            }
            changes.changed().await.ok();
        }
    }

    /// Waits until it has ended, and that is on disk.
    pub async fn ended(&self) -> Status {
        let final_status = |it: &BatchState| Some(it.machine.status()).filter(|it| it.is_final());
        self.look_at_each(self.changed_while_idle.subscribe(), final_status).await
    }

    /// Waits until its header, and all that was written before it, is on disk.
    pub async fn saved(&self) {
        self.until(|it| it.machine.is_saved().then_some(())).await;
    }

    /// Keeps it from being resumed or retried, if it has ended. Returns whether it has.
    pub(super) fn retire(&self) -> bool {
        let mut batch_state = self.lock();
        batch_state.retired = batch_state.machine.status().is_final();
        batch_state.retired
    }
}

impl BatchState {
    /// Its counts and its cost.
    pub fn totals(&self) -> Totals {
        let Record { counts, charged, .. } = self.machine.record();
        Totals::new(counts, charged)
    }

    /// When it was last started, retried or taken up.
    pub fn started(&self) -> Instant {
        self.since.0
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
