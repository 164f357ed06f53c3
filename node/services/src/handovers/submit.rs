//! The origin checks a job or a batch, lists its inputs, and saves the hand-over.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::sync::Arc;

use api::batches::{BatchRecord, Start, Totals, Work};
use api::jobs::{DryRun, Out, Submit};
use api::record::{Given, JobRecord, Skipped};
use api::socket::LARGEST_BYTES;
use api::via::State;
use api::{Error, ErrorKind, Update, Updates};
use content::files::FileLease;
use content::transfer;
use content::transfer::{DeliveredFiles, Inputs};
use jiff::Timestamp;
use os::{blocking, durable};
use protocol::handover::MAX_REMEMBERED;
use protocol::hint;
use protocol::hint::{Action, Notice, Param};
use protocol::ids::{Blake3, ComputerId};
use protocol::image::ImageRef;
use protocol::job::privacy::Secret;
use protocol::submitter::Job;
use protocol::text::printable;
use protocol::units::Bytes;
use store::{Entry, Key};

use super::call::{JobReply, encode};
use super::{HandoverService, cannot_record, no_updates};
use crate::batches::{hopeless, new_outline};
use crate::custody::wire::Take;
use crate::custody::{Handover, HandoverRecord, Load, Order};
use crate::daemon::JobSnapshot;
use crate::daemon::secrets::stored_secret;
use crate::health::{check_room, warn};
use crate::history::describe::outline;
use crate::jobs::cannot_list;
use crate::jobs::reuse::{KeyedFiles, check_files, key_of, pin_files};

/// How many of a batch's skipped inputs are named in warnings.
const SKIPPED_SHOWN: usize = 10;

impl HandoverService {
    pub(crate) async fn hand_job_over(
        &self,
        call: Submit,
        updates: &Updates,
    ) -> Result<JobRecord, Error> {
        let key = key_of(&call).await?;
        let _key_lock =
            if let Some(key) = key { Some(self.jobs.key_locks.lock(key.key).await) } else { None };
        if let Some(earlier) = self.handed_under(key, &call.out, updates).await? {
            self.check_handed_files(&earlier, Load::Job(Box::new(call))).await?;
            return self.last_known(&earlier, earlier.id);
        }
        let holder = self.jobs.holder_named(call.via.as_deref().unwrap_or_default()).await?;
        let bare = Submit { files: Vec::new(), stdin: None, stdin_text: None, ..call.clone() };
        let plan = self.jobs.dry_run(DryRun(bare.clone()), updates).await?;
        if !plan.possible {
            return Err(hopeless("job", &plan));
        }
        let draft = self.jobs.draft(bare, updates).await?;
        let (job, local) = (Job::new(draft.id, 0, draft.request.clone()), draft.local.clone());
        let line = outline(holder, &JobSnapshot { entry: Entry { job, local }, progress: None });
        let record = self.new_handed(holder, line, key, (&call.out, call.overwrite));
        let handover = self.hand_over(record, Load::Job(Box::new(call)), updates).await?;
        self.last_known(&handover, handover.id)
    }

    pub(crate) async fn hand_batch_over(
        &self,
        call: Start,
        updates: &Updates,
    ) -> Result<BatchRecord, Error> {
        let key = key_of_batch(&call).await?;
        let _key_lock =
            if let Some(key) = key { Some(self.jobs.key_locks.lock(key.key).await) } else { None };
        let handover = match self.handed_under(key, &call.out, updates).await? {
            Some(earlier) => {
                let start = self.batches.self_contained(call, earlier.id, updates).await?;
                self.check_handed_files(&earlier, Load::Batch(Box::new(start))).await?;
                earlier
            }
            None => {
                let holder =
                    self.jobs.holder_named(call.via.as_deref().unwrap_or_default()).await?;
                let id = self.jobs.unused_id().await?;
                let start = self.batches.self_contained(call, id, updates).await?;
                let work = match &start.work {
                    Work::Command(job) => job.image.iter().chain(&job.command).cloned().collect(),
                    Work::Task { id: task, .. } | Work::Jobs { task, .. } => vec![task.clone()],
                };
                let items = start.items.rows.len() as u64;
                let totals = Totals { items, queued: items, ..Totals::default() };
                let line = JobRecord { tag: start.tag.clone(), ..new_outline(id, work, totals) };
                let record = self.new_handed(holder, line, key, (&start.out, start.overwrite));
                self.hand_over(record, Load::Batch(Box::new(start)), updates).await?
            }
        };
        let skipped = handover.record.read().skipped.clone();
        let more = skipped.len().checked_sub(SKIPPED_SHOWN).filter(|more| *more > 0);
        let named = skipped.iter().take(SKIPPED_SHOWN).map(|it| {
            let text = printable(&format!("left behind {} ({})", it.path, it.reason.text));
            Notice::new(text, it.reason.hint.clone())
        });
        let more = more.map(|more| format!("left behind {more} more").into());
        let warnings: Vec<_> = named.chain(more).collect();
        warn(updates, warnings).await;
        match JobReply::from_outline(self.last_known(&handover, handover.id)?) {
            JobReply::Batch(batch) => Ok(*batch),
            _ => Err(Error::mismatch("that key is a job's")),
        }
    }

    /// The hand-over that `key` started, unless that was lost or cancelled. The caller holds the
    /// key's lock.
    async fn handed_under(
        &self,
        key: Option<Key>,
        out: &Out,
        updates: &Updates,
    ) -> Result<Option<Arc<Handover>>, Error> {
        let Some(key) = key else { return Ok(None) };
        self.jobs.started_by(key).await?;
        for handover in self.custody.handed.all() {
            let (record, id) = (handover.record.read().clone(), handover.id);
            let is_live = record.state.is_on_holder() || record.lifecycle().may_send_inputs();
            match record.key.filter(|earlier| is_live && earlier.key == key.key) {
                None => continue,
                Some(earlier) if earlier.request != key.request => {
                    return Err(ErrorKind::Conflict
                        .because(format_args!(
                            "that key already started {id}, which is a different one"
                        ))
                        .with_hint(hint!["use a new ", Param::Key]));
                }
                Some(_) if record.out == *out => {}
                Some(_) => {
                    let folder = record.out.folder(id);
                    let warning = Notice::new(
                        format!("that key already started {id}, whose results go to {folder:?}"),
                        hint![Action::Save.on(id), " copies them"],
                    );
                    updates.send(Update::Warning(warning)).await.ok();
                }
            }
            return Ok(Some(handover));
        }
        Ok(None)
    }

    /// Fails unless the files of `load` are the ones that `earlier` was submitted with.
    async fn check_handed_files(&self, earlier: &Arc<Handover>, load: Load) -> Result<(), Error> {
        let expected = {
            let record = earlier.record.read();
            let submitted = record.jobs.first().map_or(record.latest.0, |job| job.created_at);
            let hash = record.key.and_then(|key| key.files);
            hash.map_or(KeyedFiles::Unhashed { submitted, totals: None }, KeyedFiles::Hashed)
        };
        let (service, earlier) = (self.clone(), Arc::clone(earlier));
        blocking::run(move || {
            let mut results = DeliveredFiles::default();
            let out = earlier.record.read().out.folder(earlier.id);
            for (job, placed) in earlier.placed() {
                let folder = if placed.position.is_some() { &out } else { Path::new(&placed.path) };
                results.add(&earlier.result(job), folder);
            }
            let (_, mut sets) = Order::pack(load, earlier.id);
            let _leases = confine_sets(&service, &mut sets)?;
            let named: Vec<_> = sets.iter().flat_map(|set| set.files.clone()).collect();
            check_files(&service.home, earlier.id, expected, &results, &named, |to| {
                transfer::list_apart(&sets, to)
            })
        })
        .await
    }

    fn new_handed(
        &self,
        holder: ComputerId,
        line: JobRecord,
        key: Option<Key>,
        (out, overwrite): (&Out, bool),
    ) -> HandoverRecord {
        HandoverRecord {
            holder,
            holder_name: self.name_of(holder).unwrap_or_default(),
            key,
            out: out.clone(),
            overwrite,
            keep: false,
            images: Vec::new(),
            given: None,
            skipped: Vec::new(),
            state: State::Sending,
            problem: None,
            cancelled: false,
            closed: false,
            latest: (Timestamp::now(), line.job_id),
            jobs: vec![line],
            saved: BTreeMap::new(),
        }
    }

    /// Returns once the hand-over is on disk here. From then on it continues in the background.
    async fn hand_over(
        &self,
        mut record: HandoverRecord,
        mut load: Load,
        updates: &Updates,
    ) -> Result<Arc<Handover>, Error> {
        record.given = given(&load).map(Box::new);
        let settings = self.privacy.terms_for_handovers();
        let mut names = BTreeSet::new();
        for job in load.jobs() {
            job.terms.carry(&settings);
            self.jobs.expand_image(job);
            names.extend(job.image.clone());
        }
        let first = load.jobs().first().map(|job| Submit {
            files: Vec::new(),
            stdin: None,
            stdin_text: None,
            ..Submit::clone(job)
        });
        let sample = match first {
            Some(job) => self.jobs.draft(job, &no_updates()).await.ok().map(|draft| draft.request),
            None => None,
        };
        let mut resolved = Vec::new();
        for name in names {
            let image = self.jobs.resolve_image(Some(&name), updates).await?;
            // The holder finds a job's image by its name, which may have gained a digest.
            for job in load.jobs().into_iter().filter(|job| job.image.as_ref() == Some(&name)) {
                job.image = Some(image.name().into());
            }
            resolved.push(image);
        }
        let id = record.latest.1;
        let handover = Arc::new(Handover::unsaved(&self.home, id, record));
        let (service, unsaved, images) = (self.clone(), Arc::clone(&handover), resolved.clone());
        // If the caller is cancelled meanwhile, nothing is handed over, and the next start deletes
        // the files.
        let written = blocking::run(move || write_order(&service, &unsaved, load, images)).await;
        if let (Some(mut request), Ok(written)) = (sample, &written) {
            request.privacy.found.clone_from(&written.secret);
            warn(updates, self.privacy.placement_warning(&request)).await;
        }
        let service = self.clone();
        let completing = self.background.complete(async move {
            let saving = async {
                let Written { keep, left_out, files, .. } = written?;
                let noting = handover.record.change(move |record| {
                    (record.keep, record.images, record.skipped) = (keep, resolved, left_out);
                    record.key = record.key.map(|key| Key { files, ..key });
                });
                noting.await.map_err(cannot_record)
            };
            if let Err(error) = saving.await {
                handover.record.delete().await;
                return Err(error);
            }
            service.spawn_origin(service.custody.handed.add(id, handover.clone()));
            service.forget_the_oldest().await;
            Ok(handover)
        });
        completing.await
    }

    async fn forget_the_oldest(&self) {
        let mut closed = self.custody.handed.all();
        closed.retain(|handover| handover.record.read().closed);
        closed.sort_by_key(|handover| std::cmp::Reverse(handover.latest()));
        for handover in closed.iter().skip(MAX_REMEMBERED) {
            self.forget_handover(handover).await;
        }
    }
}

/// The items of a task have no job in common.
fn given(load: &Load) -> Option<Given> {
    let job = match load {
        Load::Job(job) => job,
        Load::Batch(start) => match &start.work {
            Work::Command(job) => job,
            Work::Task { .. } | Work::Jobs { .. } => return None,
        },
    };
    Some(Given::new(&job.files, job.stdin.is_some(), job.env.keys(), &job.terms))
}

/// What writing the order found out, for the hand-over's record.
struct Written {
    keep: bool,
    left_out: Vec<Skipped>,
    /// The hash of its files, if it has a key.
    files: Option<Blake3>,
    /// A credentials file among them.
    secret: Option<Secret>,
}

/// Lists the inputs, and writes the request for the holder. Blocks.
fn write_order(
    service: &HandoverService,
    handover: &Handover,
    mut load: Load,
    images: Vec<ImageRef>,
) -> Result<Written, Error> {
    check_room(&service.home)?;
    fs::create_dir_all(handover.sending()).map_err(cannot_record)?;
    for stdin in load.jobs().into_iter().filter_map(|job| job.stdin.as_mut()) {
        if Path::new(stdin).parent() != Some(&service.home.spool()) {
            let why = "the standard input is not in the home's spool folder";
            return Err(ErrorKind::Input.because(why));
        }
        let kept = handover.sending().join("stdin");
        let keep = || fs::File::options().write(true).open(&stdin)?.sync_data();
        keep().and_then(|()| fs::rename(&stdin, &kept)).map_err(cannot_record)?;
        *stdin = kept.into();
    }
    if let Load::Batch(start) = &load
        && start.out_below.is_some()
    {
        // With an empty output folder, this copy yields each item's path relative to `--out`.
        let (out, work) =
            (Out::Folder("".into()), Work::Jobs { task: "".into(), jobs: Vec::new() });
        let items = encode(&Start { out, work, ..Start::clone(start) })?;
        durable::write(&handover.items(), &items).map_err(cannot_record)?;
    }
    let (mut order, mut sets) = Order::pack(load, handover.id);
    let stored = sets.iter().find_map(|set| stored_secret(&service.files, &set.files));
    let _leases = confine_sets(service, &mut sets)?;
    let listed = transfer::list_apart(&sets, &handover.manifest());
    let listed = listed.map_err(|error| ErrorKind::Input.caused_by(error))?;
    let secret = transfer::find_credentials(&handover.manifest()).map_err(cannot_list)?;
    let secret = stored.or(secret.map(without_set_folder));
    if let Some(secret) = &secret {
        order.declare(secret);
    }
    (order.images, order.entries, order.size) = (images, listed.entries, listed.size);
    let (keep, request) = (order.keep, encode(&Take { id: handover.id, order })?);
    if request.len() + 100 > LARGEST_BYTES {
        return Err(ErrorKind::Usage
            .because(format_args!(
                "its commands and values are over {}, the most that can be handed over",
                Bytes(LARGEST_BYTES as u64)
            ))
            .with_hint(hint!["split the batch"]));
    }
    durable::write(&handover.order(), &request).map_err(cannot_record)?;
    let has_key = handover.record.read().key.is_some();
    let files = has_key.then(|| pin_files(&handover.manifest())).transpose()?;
    Ok(Written { keep, left_out: listed.skipped.iter().map(Into::into).collect(), files, secret })
}

/// A hand-over's manifest lists each job's inputs in a numbered folder.
fn without_set_folder(secret: Secret) -> Secret {
    match &secret {
        Secret::File(path) if let Some((_, in_job)) = path.split_once('/') => {
            Secret::File(in_job.into())
        }
        _ => secret,
    }
}

/// Prepares `sets` for listing. The returned holds keep their stored files from being evicted.
/// Blocks.
fn confine_sets(service: &HandoverService, sets: &mut [Inputs]) -> Result<Vec<FileLease>, Error> {
    let mut leases = Vec::new();
    for set in sets {
        leases.extend(service.jobs.confine_inputs(&mut set.files)?);
        set.private = vec![service.home.path().into()];
    }
    Ok(leases)
}

/// The idempotency key of a batch, whose hash covers the whole call.
async fn key_of_batch(call: &Start) -> Result<Option<Key>, Error> {
    let (job, task) = match &call.work {
        _ if call.key.is_none() => return Ok(None),
        Work::Command(job) => (Submit::clone(job), None),
        task => (Submit::new(Out::STORE), Some(task)),
    };
    let key = key_of(&Submit { key: call.key.clone(), ..job }).await?;
    let items = call.items.without_typed_paths();
    let rest = encode(&(key.map(|key| key.request), task, items, &call.via))?;
    Ok(key.map(|key| Key { request: Blake3::of(&rest), ..key }))
}
