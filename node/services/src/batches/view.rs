//! Makes the batch record, and the documents that show it.

use std::fs::File;
use std::io;
use std::sync::Arc;

use api::batches::{BatchRecord, Format, ItemRecord, MAX_ROWS, Render, Show, Totals, Work};
use api::jobs::{Out, Terms};
use api::record::{Given, JobRecord, Waiting};
use api::{Activity, Error, ErrorKind, Updates};
use os::blocking;
use protocol::batch::{Run, State};
use protocol::hint;
use protocol::hint::Action;
use protocol::ids::JobId;
use protocol::job::Status;
use protocol::units::Bytes;
use store::Header;

use super::loaded::OpenBatch;
use super::open::rows_folder;
use super::placement::computers;
use super::rows::{Cap, Rows};
use super::{BatchService, render, rows};
use crate::daemon::logs::Channel;
use crate::history::describe::cannot_read;

/// Which items a record holds.
#[derive(Debug, Clone, Copy)]
pub(super) struct Page {
    offset: usize,
    limit: usize,
    only_problems: bool,
    /// Of each item's rows.
    cap: Cap,
    /// The page ends with the item that takes its rows and messages past this.
    bytes: usize,
}

impl Page {
    /// It has room for all the items of an assistant's batch.
    pub const FIRST: Self = Self {
        offset: 0,
        limit: 1000,
        only_problems: false,
        cap: Cap { rows: MAX_ROWS, bytes: 32 << 10 },
        bytes: 4 << 20,
    };
    pub const NONE: Self = Self { limit: 0, ..Self::FIRST };
    const WHOLE: Self = Self {
        limit: usize::MAX,
        cap: Cap { rows: 10_000, bytes: rows::MAX_BYTES },
        bytes: 16 << 20,
        ..Self::FIRST
    };
}

impl BatchService {
    pub(crate) async fn show_batch(&self, call: Show, _: &Updates) -> Result<BatchRecord, Error> {
        let Show { batch, offset, limit, only_problems } = call;
        let page =
            Page { offset, limit: limit.min(Page::FIRST.limit), only_problems, ..Page::FIRST };
        self.batch_record(&self.batch(batch).await?, page).await
    }

    pub(crate) async fn render_batch(&self, call: Render, _: &Updates) -> Result<String, Error> {
        let batch = self.batch(call.batch).await?;
        let page = match (call.position, call.format) {
            (Some(offset), _) if offset >= batch.spec.count() => {
                let why = format!("batch {} has no item {offset}", batch.id);
                return Err(ErrorKind::NotFound.because(why));
            }
            (Some(offset), _) => Page { offset, limit: 1, ..Page::WHOLE },
            (None, Format::Page { offset }) => Page { offset, ..Page::FIRST },
            (None, Format::Csv) => Page::WHOLE,
        };
        let mut record = self.batch_record(&batch, page).await?;
        if call.position.is_some() {
            (record.next_offset, record.csv_url) = (None, record.items[0].csv_url.clone());
        }
        // A CSV has no place to say that rows are missing, unless the caller asked for fewer.
        let is_cut = batch.lock().header.max_rows.is_none()
            && record.items.iter().any(|item| item.rows_truncated);
        match call.format {
            Format::Csv if record.next_offset.is_some() => Err(ErrorKind::Conflict
                .because(format_args!("its rows are over {}", Bytes(Page::WHOLE.bytes as u64)))
                .with_hint(hint!["take each item's own CSV, or ", Action::Logs.on(batch.id)])),
            Format::Csv if is_cut => Err(ErrorKind::Conflict
                .because("an item has more rows than a CSV can hold")
                .with_hint(hint![
                    "take them from ",
                    Action::Logs.on(batch.id),
                    ", or from the item's rows.jsonl"
                ])),
            Format::Csv => Ok(blocking::run(move || render::csv(&record.items)).await),
            Format::Page { .. } => Ok(blocking::run(move || render::page(&record)).await),
        }
    }

    pub(super) async fn batch_record(
        &self,
        batch: &Arc<OpenBatch>,
        page: Page,
    ) -> Result<BatchRecord, Error> {
        // Taken before the items, so that a record that says it has ended holds no stale one.
        let (Header { id, tag, work, created_at, max_rows, .. }, status, totals) = {
            let batch_state = batch.lock();
            (batch_state.header.clone(), batch_state.machine.status(), batch_state.totals())
        };
        let page =
            Page { cap: Cap { rows: max_rows.unwrap_or(page.cap.rows), ..page.cap }, ..page };
        let (service, read) = (self.clone(), Arc::clone(batch));
        let reading = blocking::run(move || {
            let url = service.site.open().ok().map(|address| address.results_url(id));
            service.items(&read, page, url.as_deref()).map(|items| (items, url))
        });
        let ((items, next_offset), results_page) = reading.await.map_err(cannot_read)?;
        let csv_url = results_page.as_ref().map(|page| format!("{page}.csv"));
        let computers = computers(self.daemon.get().mesh.me(), batch);
        let concerns_members =
            !status.is_final() || computers.iter().any(|it| !it.computer.relation.is_own());
        Ok(BatchRecord {
            placement_note: concerns_members.then(|| self.batch_placement_note(batch)).flatten(),
            computers,
            batch_id: id,
            job_id: id,
            status,
            work,
            given: given(batch).map(Box::new),
            tag,
            created_at,
            totals,
            waiting: self.why_waiting(batch),
            output_path: output_path(batch),
            results_page,
            csv_url,
            via: None,
            items,
            next_offset,
        })
    }

    /// Why items wait for room on this computer, if any do. Otherwise each computer's reason, while
    /// no item of an unfinished batch runs.
    pub(super) fn why_waiting(&self, batch: &OpenBatch) -> Vec<Waiting> {
        if let Some(message) = self.why_without_room(batch) {
            let daemon = self.daemon.get();
            let name = daemon.submitting.inspect(|machine, _| machine.name_of(daemon.mesh.me()));
            return vec![Waiting::new(name, "cannot_save", message)];
        }
        let first = {
            let batch_state = batch.lock();
            let totals = batch_state.totals();
            let first = batch_state
                .machine
                .active()
                .find_map(|item| batch_state.machine.run(item)?.execution);
            first.filter(|_| totals.preparing + totals.running == 0)
        };
        let snapshot = first.and_then(|job| self.daemon.get().submitting.snapshot(job));
        match snapshot.and_then(|snapshot| snapshot.progress).map(|progress| progress.activity) {
            Some(Activity::Waiting(reasons)) => reasons,
            _ => Vec::new(),
        }
    }

    /// A page of items, and where the next starts. `url` is the batch's own page. Blocks.
    fn items(
        &self,
        batch: &OpenBatch,
        page: Page,
        url: Option<&str>,
    ) -> io::Result<(Vec<ItemRecord>, Option<usize>)> {
        let (mut items, mut bytes) = (Vec::new(), 0);
        let submitting = self.daemon.get().submitting;
        for position in page.offset..batch.spec.count() {
            let (state, run) = {
                let batch_state = batch.lock();
                (
                    batch_state.machine.state(position),
                    batch_state.machine.run(position).cloned().unwrap_or_default(),
                )
            };
            if page.only_problems && (state == State::Succeeded || !state.is_final()) {
                continue;
            }
            if items.len() >= page.limit || bytes > page.bytes {
                return Ok((items, Some(position)));
            }
            let checked = &batch.spec.checked[position];
            let rows = if state.is_final() {
                self.rows(batch.id, &run, page.cap)?
            } else {
                Rows::default()
            };
            let url = url.filter(|_| !rows.rows.is_empty());
            let results_page = url.map(|url| format!("{url}/{position}"));
            let csv_url = url.map(|url| format!("{url}/{position}.csv"));
            let ran_on = self.ran_on(&run)?;
            let error = checked.refusal.clone().or(run.error.map(Into::into));
            bytes += rows.bytes + error.as_ref().map_or(0, |error| error.message.len());
            items.push(ItemRecord {
                position,
                label: batch.spec.label(position),
                state,
                execution_id: run.execution.filter(|id| !submitting.is_unwritten(*id)),
                ran_on,
                rows: rows.rows,
                rows_truncated: rows.truncated,
                charged: if checked.same_as.is_some() { 0.0 } else { run.charged.to_number() },
                reused: checked.same_as.is_some() || run.reuses.is_some(),
                error,
                stderr: None,
                outputs: Vec::new(),
                notes: run.notes,
                results_page,
                csv_url,
            });
        }
        Ok((items, None))
    }

    /// The rows of a run that has ended. Blocks.
    pub(crate) fn rows(&self, batch: JobId, run: &Run, cap: Cap) -> io::Result<Rows> {
        let Some(id) = run.execution else { return Ok(Rows::default()) };
        let folder = rows_folder(&self.home, run.reuses.map_or(batch, |(owner, _)| owner));
        if let Ok(file) = File::open(folder.join(id.to_string())) {
            return rows::read(file, true, cap);
        }
        let job = self.store.entry(id)?.map(|entry| entry.job);
        let Some(logs) = job.as_ref().and_then(|job| self.history.logs_of(job)) else {
            // Rows that the history has deleted must not look like no rows.
            let truncated = match &job {
                Some(job) => (job.verdict.as_ref().and_then(|verdict| verdict.outcome()))
                    .is_some_and(|outcome| outcome.logs.stdout > Bytes::ZERO),
                None => run.state == Some(State::Succeeded),
            };
            return Ok(Rows { truncated, ..Rows::default() });
        };
        rows::read(&logs.read_at(Channel::Stdout, Bytes::ZERO, cap.bytes + 1)?[..], false, cap)
    }

    /// A batch as a line among jobs.
    pub(crate) async fn outline_batch(&self, header: Header) -> Result<JobRecord, Error> {
        if header.status.is_final() {
            let (status, totals) = (header.status, Totals::new(header.counts, header.charged));
            return Ok(outline(header, status, totals));
        }
        let batch = self.batch(header.id).await?;
        let batch_state = batch.lock();
        Ok(outline(header, batch_state.machine.status(), batch_state.totals()))
    }
}

/// What all the items of the person's batch share, with the limits that retries have stated.
fn given(batch: &OpenBatch) -> Option<Given> {
    let (start, job) = (batch.spec.start()?, batch.spec.template());
    let first = match &start.work {
        Work::Command(job) => job.terms.clone(),
        Work::Task { terms, .. } => Terms::clone(terms),
        Work::Jobs { .. } => Terms::default(),
    };
    let Header { terms, bounds, .. } = batch.lock().header.clone();
    let terms =
        Terms { max_cost: bounds.max_cost.map(|credits| credits.to_number()), ..terms.or(first) };
    let names = job.map(|job| job.env.keys()).unwrap_or_default();
    let stdin = job.is_some_and(|job| job.stdin.is_some());
    let mut given = Given::new(&batch.spec.shared.files, stdin, names, &terms);
    if start.out.held().is_some() {
        given.drop_sources();
    }
    Some(given)
}

/// The folder that the person named, once an item has left something.
pub(super) fn output_path(batch: &OpenBatch) -> Option<String> {
    let has_outputs =
        batch.lock().machine.runs().values().any(|run| run.has_outputs && run.reuses.is_none());
    let redirect = batch.lock().redirect.clone().map(|it| it.folder.into());
    let named = batch.spec.start().filter(|start| start.out != Out::STORE);
    let folder = redirect.or_else(|| Some(named?.out.folder(batch.id)));
    folder.filter(|_| has_outputs).map(|folder| folder.to_string_lossy().into())
}

fn outline(header: Header, status: Status, totals: Totals) -> JobRecord {
    let Header { id, tag, work, created_at, .. } = header;
    JobRecord { tag, status, created_at, ..new_outline(id, work, totals) }
}

/// The line among jobs of a batch that is queued now.
pub(crate) fn new_outline(id: JobId, work: Vec<String>, totals: Totals) -> JobRecord {
    JobRecord {
        batch_id: Some(id),
        totals: Some(totals),
        charged: totals.charged,
        ..JobRecord::new(id, Status::Queued, work)
    }
}
