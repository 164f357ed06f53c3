//! From a call to a batch on disk. Every item is checked before any starts.

mod changes;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use api::batches::DryRun;
use api::jobs::{Input, Plan, Submit};
use api::{Error, ErrorKind, Updates, jobs};
use content::transfer;
use content::transfer::Inputs;
use jiff::Timestamp;
use os::{blocking, random};
use protocol::batch::{Bounds, Counts, MAX_ITEMS, Scope, State, originals};
use protocol::codec;
use protocol::credits::Credits;
use protocol::hint;
use protocol::hint::Param;
use protocol::ids::{Blake3, JobId};
use protocol::job::Status;
use protocol::submitter::Request;
use protocol::units::Bytes;
use serde_json::json;
use store::{Header, Keyed, Sources};

pub(super) use self::changes::Changes;
use super::BatchService;
use super::loaded::OpenBatch;
use super::spec::{BatchCall, BatchSpec, CheckedItem, Rerun};
use super::work::{Work, WorkFactory};
use crate::daemon::JobFolder;
use crate::jobs::{cannot_list, cannot_record, check_tag};

/// The most batches that may be unfinished at once.
const MAX_UNFINISHED: usize = 100;
/// Stands for the batch in the name of its folder while items are checked and compared.
const UNNAMED: JobId = JobId([0; 6]);

/// The batch that answers a call.
pub(crate) struct Admitted {
    pub batch: Arc<OpenBatch>,
    /// The positions of the items that had already run, for an earlier call that was the same.
    pub replayed: BTreeSet<usize>,
}

/// What the checks of a batch's items have in common.
#[derive(Default)]
struct Findings {
    /// The inputs that every job so far has.
    shared: Option<Sources>,
    jobs: usize,
    /// The inputs of all jobs, if they are an assistant's.
    inputs: Vec<Input>,
    /// The hash of each input's contents.
    contents: BTreeMap<Blake3, Blake3>,
    /// The hash of the standard input.
    stdin: Option<Blake3>,
    /// Whether a job has been drafted and found sound.
    is_drafted: bool,
    /// See [`BatchSpec::sample`].
    sample: Option<Request>,
    /// What is wrong with a command, whatever its values.
    refusal: Option<Error>,
}

impl BatchService {
    /// Starts the batch, or finds the one that the same call started and takes that up.
    pub(super) async fn admit(
        &self,
        mut spec: BatchSpec,
        bounds: Bounds,
        max_rows: Option<usize>,
        updates: &Updates,
    ) -> Result<Admitted, Error> {
        self.daemon.get().mesh.check_not_a_copy()?;
        let tag = match &spec.asked {
            BatchCall::Person(start) | BatchCall::Each(_, start) => start.tag.clone(),
            BatchCall::Assistant(call) => call.tag.clone(),
        };
        check_tag(tag.as_deref())?;
        check_table(&spec)?;
        let (call, scope) = scope_of(&spec.asked)?;
        let is_deterministic = spec.start().is_some_and(|start| start.deterministic);
        let fingerprints =
            self.check(&mut spec, scope.is_some() || is_deterministic, updates).await?;
        let scope = scope.filter(|_| spec.rerun.is_none());
        for ((checked, fingerprint), same_as) in
            spec.checked.iter_mut().zip(&fingerprints).zip(originals(&fingerprints))
        {
            (checked.same_as, checked.key) =
                (same_as, scope.zip(*fingerprint).map(|(s, p)| s.run(p)));
        }
        if scope.is_none() && spec.checked.iter().all(|checked| checked.same_as.is_none()) {
            spec.input_hashes.clear();
        }
        let Rerun { terms, overwrite } = spec.rerun.clone().unwrap_or_default();
        let header = Header {
            id: self.jobs.stated_or_unused(spec.start().and_then(|start| start.out.held())).await?,
            order: self.daemon.get().submitting.take_order(),
            created_at: Timestamp::now(),
            tag,
            work: match spec.template() {
                Some(job) => job.image.iter().chain(&job.command).cloned().collect(),
                None => spec.task().into_iter().map(String::from).collect(),
            },
            key: scope.map(|scope| scope.batch(call, &fingerprints)),
            keyed: match &spec.asked {
                _ if scope.is_none() => Keyed::No,
                BatchCall::Person(start) => start.key.as_deref().map_or(Keyed::No, Keyed::by),
                BatchCall::Assistant(call) | BatchCall::Each(call, _) => {
                    call.idempotency_key.as_deref().map_or(Keyed::ForADay, Keyed::by)
                }
            },
            bounds,
            max_rows,
            terms,
            overwrite,
            round: 0,
            shared: JobId(random::bytes()),
            cancelled: false,
            status: Status::Running,
            counts: Counts::default(),
            charged: Credits::ZERO,
        };
        // A caller that gives up must not leave a batch that is on disk and that nothing drives.
        let (service, updates) = (self.clone(), updates.clone());
        super::drive::detached(async move { service.find_or_make(header, spec, &updates).await })
            .await
    }

    pub(crate) async fn dry_run_batch(
        &self,
        DryRun(mut start): DryRun,
        updates: &Updates,
    ) -> Result<Plan, Error> {
        self.take_via_from_task(&mut start).await?;
        let spec = BatchSpec::new(BatchCall::Person(Box::new(start)))?;
        check_table(&spec)?;
        let Work::Job(mut job) = self.work_factory(&spec).await?.work(&spec, UNNAMED, 0).await?
        else {
            let why = "a web task runs on this computer and costs nothing";
            return Err(ErrorKind::Usage.because(why).with_hint(hint!["drop ", Param::DryRun]));
        };
        job.files.extend(spec.template().into_iter().flat_map(|all| all.files.clone()));
        self.jobs.dry_run(jobs::DryRun(*job), updates).await
    }

    async fn find_or_make(
        &self,
        header: Header,
        mut spec: BatchSpec,
        updates: &Updates,
    ) -> Result<Admitted, Error> {
        let _guard = self.open_batches.admitting.lock().await;
        if let Some(key) = header.key
            && let Some((id, _)) = self.store.query(move |store| store.keyed(key)).await?
            && let Some(batch) = self.open_batches.open(&self.home, &self.store, id).await?
        {
            let _guard = batch.transition.lock().await;
            // A retry with changed files may have just withdrawn the key.
            if batch.lock().header.key == Some(key) {
                let replayed = items_that_ran(&batch);
                self.resume_items(&batch, header.bounds, header.max_rows).await?;
                return Ok(Admitted { batch: Arc::clone(&batch), replayed });
            }
        }
        if self.store.query(|store| store.unfinished_batches()).await?.len() >= MAX_UNFINISHED {
            return Err(ErrorKind::Conflict
                .because(format_args!(
                    "{MAX_UNFINISHED} batches are unfinished, which is the limit"
                ))
                .with_hint(hint!["wait for some, or cancel them"]));
        }
        let (id, service) = (header.id, self.clone());
        self.share_inputs(header.shared, &spec).await?;
        self.note_shared_secret(header.shared, &mut spec).await?;
        self.announce_batch(&spec, &header.terms, updates).await;
        let shared = JobFolder::shared(&self.home, header.shared);
        if let Err(error) = self.confirm_inputs(&spec, &spec.shared, shared).await {
            self.jobs.unshare(header.shared).await;
            return Err(error);
        }
        let saving = blocking::run(move || {
            service.keep_stdin(&spec, id)?;
            spec.save(&service.home, id).map(|()| spec).map_err(cannot_record)
        });
        let spec = saving.await?;
        let batch = OpenBatch::new(header, spec, Vec::new());
        let on_disk = self.store.save_batch(&batch.lock().header, Bytes::ZERO);
        on_disk.await;
        self.open_batches.add(&batch).await;
        self.drive(&batch);
        Ok(Admitted { batch, replayed: BTreeSet::new() })
    }

    /// Fills in what `spec` notes of its items. Gives their fingerprints, if those are `wanted`.
    async fn check(
        &self,
        spec: &mut BatchSpec,
        wanted: bool,
        updates: &Updates,
    ) -> Result<Vec<Option<Blake3>>, Error> {
        let (work_factory, mut findings) = (self.work_factory(spec).await?, Findings::default());
        let mut fingerprints = Vec::new();
        if wanted {
            findings.stdin = self.hash_stdin(spec).await?;
        }
        for position in 0..spec.count() {
            tokio::task::coop::consume_budget().await;
            let checking = self.check_item(spec, position, &work_factory, &mut findings, updates);
            let checked = match checking.await {
                Ok(work) if wanted => {
                    let fingerprint = match &work {
                        Work::Job(job) => self.fingerprint(spec, job, &mut findings).await,
                        Work::Web(_) => work_factory.fingerprint_web_task(spec, position),
                    };
                    fingerprint.map(|fingerprint| (work, Some(fingerprint)))
                }
                checked => checked.map(|work| (work, None)),
            };
            let (work, fingerprint) = match checked {
                Ok(checked) => checked,
                // That says nothing about the item, which a refusal would bar for good.
                Err(error) if error.code == ErrorKind::DiskFull => return Err(error),
                Err(error) => {
                    spec.checked.push(CheckedItem {
                        refusal: Some(error.into()),
                        ..CheckedItem::default()
                    });
                    fingerprints.push(None);
                    continue;
                }
            };
            if let Work::Job(job) = work {
                spec.stored.extend(job.files.iter().filter_map(Input::file_id));
                if spec.is_assistants() {
                    findings.inputs.extend_from_slice(&job.files);
                }
                findings.note_inputs(*job);
            }
            spec.checked.push(CheckedItem::default());
            fingerprints.push(fingerprint);
        }
        if let Some(CheckedItem { refusal: Some(first), .. }) = spec.checked.first()
            && spec.start().is_some()
            && spec.checked.iter().all(|checked| checked.refusal.is_some())
        {
            return Err(findings.refusal.unwrap_or(
                ErrorKind::Usage.because(&first.message).with_hint(first.hint.clone()),
            ));
        }
        spec.input_hashes = findings.contents;
        spec.sample = findings.sample;
        spec.shared = match spec.template() {
            Some(job) => sources(job.clone()),
            None => findings.shared.filter(|_| findings.jobs > 1).unwrap_or_default(),
        };
        spec.stored.extend(spec.shared.files.iter().filter_map(Input::file_id));
        findings.inputs.extend_from_slice(&spec.shared.files);
        self.note_mine(spec, findings.inputs).await?;
        Ok(fingerprints)
    }

    /// The items that an assistant lists are few, and each is drafted as a job. Of a table's, the
    /// first stands for all.
    async fn check_item(
        &self,
        spec: &BatchSpec,
        position: usize,
        work_factory: &WorkFactory,
        findings: &mut Findings,
        updates: &Updates,
    ) -> Result<Work, Error> {
        if let Some(refusal) = &findings.refusal {
            return Err(refusal.clone());
        }
        let work = work_factory.work(spec, UNNAMED, position).await?;
        let Work::Job(job) = &work else { return Ok(work) };
        if findings.is_drafted && spec.start().is_some() {
            return Ok(work);
        }
        if spec.is_each() {
            // A match that is out of reach is refused alone, and must not stand for the others.
            self.contents_of(sources(*job.clone())).await?;
        }
        let plan = self.jobs.draft(*job.clone(), updates).await.and_then(|mut draft| {
            if spec.start().is_some() {
                // This item's own files say nothing of the other items'.
                draft.request.privacy.found = None;
            }
            let plan = self.jobs.plan(&draft);
            if findings.sample.as_ref().is_none_or(|sample| sample.for_members().is_none()) {
                findings.sample = Some(draft.request);
            }
            if plan.possible || spec.template().is_none() {
                Ok(plan)
            } else {
                Err(hopeless("batch", &plan))
            }
        });
        if spec.template().is_some() {
            findings.refusal = plan.clone().err();
        }
        findings.is_drafted |= plan.is_ok();
        plan.map(|_| work)
    }

    /// An item's fingerprint. Each input is hashed on its own, so a shared one is read once, and it
    /// makes no difference which are shared.
    async fn fingerprint(
        &self,
        spec: &BatchSpec,
        job: &Submit,
        findings: &mut Findings,
    ) -> Result<Blake3, Error> {
        let known = &mut findings.contents;
        let mut contents = Vec::new();
        for input in job.files.iter().chain(spec.template().iter().flat_map(|all| &all.files)) {
            let alone = Sources { files: vec![input.clone()], ..sources(job.clone()) };
            let name = Blake3::of(&codec::encode(&alone));
            contents.push(match known.get(&name) {
                Some(hash) => *hash,
                None => *known.entry(name).or_insert(self.contents_of(alone).await?),
            });
        }
        contents.sort_unstable();
        let bare = self.jobs.fingerprint(&Submit { files: Vec::new(), ..job.clone() }).await?;
        let place = (&job.out, &job.terms.on, job.terms.placement);
        Ok(Blake3::of(&codec::encode(&(bare, contents, findings.stdin, place))))
    }

    /// Pins `listed`, which `folder` lists, and fails unless they are as they were when the items
    /// were compared. Their run would otherwise answer for items and calls with other contents.
    pub(super) async fn confirm_inputs(
        &self,
        spec: &BatchSpec,
        listed: &Sources,
        folder: JobFolder,
    ) -> Result<(), Error> {
        let can_change = |input: &&Input| input.file_id().is_none();
        let inputs: Vec<_> = listed.files.iter().filter(can_change).collect();
        if inputs.is_empty() || spec.input_hashes.is_empty() {
            return Ok(());
        }
        let pinned = blocking::run(move || transfer::pin(&folder.manifest())).await;
        let pinned = pinned.map_err(cannot_list)?;
        for input in inputs {
            let alone = Sources { files: vec![input.clone()], stdin: false, ..listed.clone() };
            // A job's only input has just been hashed, and need not be read again.
            if let Some(&expected) = spec.input_hashes.get(&Blake3::of(&codec::encode(&alone)))
                && expected != pinned
                && expected != self.contents_of(alone).await?
            {
                return Err(ErrorKind::Input.because(format_args!(
                    "{:?} changed after the batch was submitted; run it again when nothing \
                     writes there",
                    input.source
                )));
            }
        }
        Ok(())
    }

    async fn contents_of(&self, sources: Sources) -> Result<Blake3, Error> {
        let (service, Sources { mut files, exclude, gitignore, .. }) = (self.clone(), sources);
        blocking::run(move || {
            let _leases = service.jobs.confine_inputs(&mut files)?;
            let scratch = tempfile::tempdir_in(service.home.spool()).map_err(cannot_record)?;
            let (manifest, private) =
                (scratch.path().join("manifest"), vec![service.home.path().into()]);
            let inputs = Inputs { files, exclude, gitignore, stdin: None, private };
            let listed = transfer::list_inputs(&inputs, &manifest);
            listed
                .and_then(|_| transfer::fingerprint(&manifest))
                .map_err(|e| ErrorKind::Input.caused_by(e))
        })
        .await
    }
}

impl Findings {
    fn note_inputs(&mut self, job: Submit) {
        let own = sources(job);
        self.jobs += 1;
        match &mut self.shared {
            // One listing cannot leave out different files for different items.
            Some(shared) if shared.exclude != own.exclude || shared.gitignore != own.gitignore => {
                shared.files.clear();
            }
            Some(shared) => shared.files.retain(|input| own.files.contains(input)),
            None => self.shared = Some(own),
        }
    }
}

fn items_that_ran(batch: &OpenBatch) -> BTreeSet<usize> {
    let machine = &batch.lock().machine;
    let has_run = |position: &usize| {
        matches!(machine.state(*position), State::Succeeded | State::Failed | State::Cancelled)
    };
    (0..batch.spec.count()).filter(has_run).collect()
}

fn sources(Submit { files, exclude, gitignore, .. }: Submit) -> Sources {
    Sources { files, exclude, gitignore, stdin: false }
}

pub(super) fn check_table(spec: &BatchSpec) -> Result<(), Error> {
    let Some(table) = spec.start().map(|start| &start.items) else { return Ok(()) };
    let is_even = table.rows.iter().all(|row| row.len() == table.columns.len())
        && [0, table.rows.len()].contains(&table.paths.len());
    if is_even && (1..=MAX_ITEMS).contains(&table.rows.len()) {
        return spec.check_placeholders().and_then(|()| spec.check_paths());
    }
    let why = format!("a batch takes 1 to {MAX_ITEMS} items, each with a value for every column");
    Err(ErrorKind::Usage.because(why))
}

/// The hash of what a call asks for, and the calls that share its runs. How much it may cost, how
/// long it waits and how many rows it wants are no part of what it asks for.
fn scope_of(asked: &BatchCall) -> Result<(Blake3, Option<Scope>), Error> {
    let (mut text, key) = match asked {
        BatchCall::Person(start) if start.key.is_none() => return Ok((Blake3([0; 32]), None)),
        BatchCall::Person(start) => {
            let mut work = start.work.clone();
            if let api::batches::Work::Command(job) = &mut work {
                // It only says how a variable was typed, which release 0.1.0 did not record.
                job.secret = None;
                // Each call spools it to a new file. Its contents are in the items' fingerprints.
                job.stdin = job.stdin.take().map(|_| "stdin".into());
            }
            (json!([work, start.items.without_typed_paths(), start.tag]), &start.key)
        }
        BatchCall::Assistant(call) => {
            (json!([call.id, call.items, call.defaults, call.tag]), &call.idempotency_key)
        }
        // The matches are no part of it, so that only new and changed files run again.
        BatchCall::Each(call, _) => {
            (json!([call.id, call.each, call.defaults, call.tag]), &call.idempotency_key)
        }
    };
    text.sort_all_objects();
    let call = Blake3::of(text.to_string().as_bytes());
    let scope = match key {
        Some(key) => Scope::of_key(key).map_err(|error| ErrorKind::Usage.because(error))?,
        None => Scope::of_day(call, Timestamp::now().as_second()),
    };
    Ok((call, Some(scope)))
}

pub(crate) fn hopeless(what: &str, plan: &Plan) -> Error {
    let reasons = plan.waiting.iter().map(|why| format!("\n  {}: {}", why.name, why.message.text));
    let remedy = plan.waiting.iter().find_map(|why| why.message.hint.clone());
    ErrorKind::Conflict
        .because(format_args!("no computer can run this {what}{}", reasons.collect::<String>()))
        .with_hint(
            remedy.unwrap_or_else(|| {
                hint!["request fewer resources, or fix the problem listed above"]
            }),
        )
}
