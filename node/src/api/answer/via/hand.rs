//! The origin checks a job or a batch, lists its inputs, and writes the hand-over down.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use protocol::ids::{Blake3, ComputerId};
use protocol::image::ImageRef;
use protocol::job::Placement;
use protocol::submitter::Job;
use protocol::text::printable;
use protocol::units::Bytes;
use protocol::via::MAX_REMEMBERED;

use super::ask::{Shown, encode};
use super::cannot_record;
use crate::api::answer::batch::{detached, hopeless, new_outline};
use crate::api::answer::describe::{outline, skipped};
use crate::api::answer::reuse::key_of;
use crate::api::answer::submit::check_room;
use crate::api::answer::{Api, confine, mismatch};
use crate::api::batches::{BatchRecord, Start, Totals, Work};
use crate::api::jobs::{DryRun, Out, Submit};
use crate::api::record::{JobRecord, Skipped};
use crate::api::via::State;
use crate::api::{Error, ErrorKind, Update, Updates};
use crate::daemon::{Base, Sight};
use crate::socket::LARGEST_BYTES;
use crate::store::{Entry, Key};
use crate::via::wire::Take;
use crate::via::{Handed, Handover, Load, Order};
use crate::{blocking, durable, images, transfer};

/// How many of a batch's inputs that were left out are named.
const SKIPPED_SHOWN: usize = 10;

impl Api {
    pub(in crate::api::answer) async fn hand_job_over(
        &self,
        call: Submit,
        updates: &Updates,
    ) -> Result<JobRecord, Error> {
        let key = key_of(&call).await?;
        let _turn = if let Some(key) = key { Some(self.turn_of(key).await) } else { None };
        if let Some(earlier) = self.handed_under(key, &call.out, updates).await? {
            return self.last_known(&earlier, earlier.id);
        }
        let holder = self.holder_named(call.via.as_deref().unwrap_or_default()).await?;
        let bare = Submit { files: Vec::new(), stdin: None, stdin_text: None, ..call.clone() };
        let plan = self.dry_run(DryRun(bare.clone()), updates).await?;
        if !plan.possible {
            return Err(hopeless("job", &plan));
        }
        let draft = self.draft(bare, updates).await?;
        let (job, local) = (Job::new(draft.id, 0, draft.request.clone()), draft.local.clone());
        let line = outline(holder, &Sight { entry: Entry { job, local }, progress: None });
        let handed = self.new_handed(holder, line, key, (&call.out, call.overwrite));
        let handover = self.hand_over(handed, Load::Job(Box::new(call)), updates).await?;
        self.last_known(&handover, handover.id)
    }

    pub(in crate::api::answer) async fn hand_batch_over(
        &self,
        call: Start,
        updates: &Updates,
    ) -> Result<BatchRecord, Error> {
        let key = key_of_batch(&call).await?;
        let _turn = if let Some(key) = key { Some(self.turn_of(key).await) } else { None };
        let handover = match self.handed_under(key, &call.out, updates).await? {
            Some(earlier) => earlier,
            None => {
                let holder = self.holder_named(call.via.as_deref().unwrap_or_default()).await?;
                let id = self.unused_id().await?;
                let start = self.self_contained(call, id, updates).await?;
                let work = match &start.work {
                    Work::Command(job) => job.image.iter().chain(&job.command).cloned().collect(),
                    Work::Task { id: task, .. } | Work::Jobs { task, .. } => vec![task.clone()],
                };
                let items = start.items.rows.len() as u64;
                let totals = Totals { items, queued: items, ..Totals::default() };
                let line = JobRecord { tag: start.tag.clone(), ..new_outline(id, work, totals) };
                let handed = self.new_handed(holder, line, key, (&start.out, start.overwrite));
                self.hand_over(handed, Load::Batch(Box::new(start)), updates).await?
            }
        };
        let skipped = handover.record.read().skipped.clone();
        let more = skipped.len().checked_sub(SKIPPED_SHOWN).filter(|more| *more > 0);
        let named =
            skipped.iter().take(SKIPPED_SHOWN).map(|it| format!("{} ({})", it.path, it.reason));
        for what in named.chain(more.map(|more| format!("{more} more"))) {
            updates.send(Update::Warning(printable(&format!("left behind {what}")))).await.ok();
        }
        match Shown::from_outline(self.last_known(&handover, handover.id)?) {
            Shown::Batch(batch) => Ok(*batch),
            Shown::Job(_) => Err(mismatch("that key is a job's")),
        }
    }

    /// The hand-over that `key` started, unless that came to nothing. The caller has the key's turn.
    async fn handed_under(
        &self,
        key: Option<Key>,
        out: &Out,
        updates: &Updates,
    ) -> Result<Option<Arc<Handover>>, Error> {
        let Some(key) = key else { return Ok(None) };
        self.started_by(key).await?;
        for handover in self.base.handovers.handed.all() {
            let (handed, id) = (handover.record.read().clone(), handover.id);
            let is_live =
                handed.is_there() || (handed.state == State::Sending && !handed.cancelled);
            match handed.key.filter(|earlier| is_live && earlier.key == key.key) {
                None => continue,
                Some(earlier) if earlier != key => {
                    return Err(ErrorKind::Conflict.because(format_args!(
                        "that key already started {id}, which is a different one; use a new key"
                    )));
                }
                Some(_) if handed.out == *out => {}
                Some(_) => {
                    let warning = format!(
                        "that key already started {id}, whose results go to {:?}; \
                         `pitchin save {id} DIR` copies them",
                        handed.out.folder(id)
                    );
                    updates.send(Update::Warning(warning)).await.ok();
                }
            }
            return Ok(Some(handover));
        }
        Ok(None)
    }

    fn new_handed(
        &self,
        holder: ComputerId,
        line: JobRecord,
        key: Option<Key>,
        (out, overwrite): (&Out, bool),
    ) -> Handed {
        Handed {
            holder,
            holder_name: self.name_of(holder).unwrap_or_default(),
            key,
            out: out.clone(),
            overwrite,
            keep: false,
            images: Vec::new(),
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

    /// Returns once the hand-over is on disk here. From then on it goes on by itself.
    async fn hand_over(
        &self,
        handed: Handed,
        mut load: Load,
        updates: &Updates,
    ) -> Result<Arc<Handover>, Error> {
        let stays_home = self.base.settings.read().jobs.placement == Placement::Mine;
        let mut names = BTreeSet::new();
        for job in load.jobs() {
            job.terms.placement = job.terms.placement.or(stays_home.then_some(Placement::Mine));
            names.extend(job.image.clone());
        }
        let mut resolved = Vec::new();
        for name in names {
            resolved.push(images::resolve(&self.base.sandbox, Some(&name), updates).await?);
        }
        let (api, id) = (self.clone(), handed.latest.1);
        let handover = Arc::new(Handover::unsaved(&self.base.home, id, handed));
        let (base, unsaved, images) = (self.base.clone(), Arc::clone(&handover), resolved.clone());
        // If the caller gives up meanwhile, nothing is handed over, and the next start sweeps up.
        let written = blocking::run(move || write_order(&base, &unsaved, load, images)).await;
        detached(async move {
            let saving = async {
                let (keep, left_out) = written?;
                let noting = handover.record.change(move |handed| {
                    (handed.keep, handed.images, handed.skipped) = (keep, resolved, left_out);
                });
                noting.await.map_err(cannot_record)
            };
            if let Err(error) = saving.await {
                handover.record.delete().await;
                return Err(error);
            }
            api.tend_handover(api.base.handovers.handed.add(id, handover.clone()));
            api.forget_the_oldest().await;
            Ok(handover)
        })
        .await
    }

    async fn forget_the_oldest(&self) {
        let mut closed = self.base.handovers.handed.all();
        closed.retain(|handover| handover.record.read().closed);
        closed.sort_by_key(|handover| std::cmp::Reverse(handover.latest()));
        for handover in closed.iter().skip(MAX_REMEMBERED) {
            self.forget_handover(handover).await;
        }
    }
}

/// Gives the order's `keep`, and the inputs that were left out. Blocks.
fn write_order(
    base: &Base,
    handover: &Handover,
    mut load: Load,
    images: Vec<ImageRef>,
) -> Result<(bool, Vec<Skipped>), Error> {
    check_room(&base.home)?;
    fs::create_dir_all(handover.sending()).map_err(cannot_record)?;
    for stdin in load.jobs().into_iter().filter_map(|job| job.stdin.as_mut()) {
        if Path::new(stdin).parent() != Some(&base.home.spool()) {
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
        // With no folder of its own, it gives each item's place below `--out`.
        let (out, work) =
            (Out::Folder("".into()), Work::Jobs { task: "".into(), jobs: Vec::new() });
        let items = encode(&Start { out, work, ..Start::clone(start) })?;
        durable::write(&handover.items(), &items).map_err(cannot_record)?;
    }
    let (mut order, mut sets) = Order::pack(load, handover.id);
    let mut holds = Vec::new();
    for set in &mut sets {
        holds.extend(confine::inputs(base, &mut set.files)?);
        set.private = vec![base.home.path().into()];
    }
    let listed = transfer::list_apart(&sets, &handover.manifest());
    let listed = listed.map_err(|error| ErrorKind::Input.because(error))?;
    (order.images, order.entries, order.size) = (images, listed.entries, listed.size);
    let (keep, request) = (order.keep, encode(&Take { id: handover.id, order })?);
    if request.len() + 100 > LARGEST_BYTES {
        return Err(ErrorKind::Usage.because(format_args!(
            "its commands and values are over {}, which is the most for --via; split the batch",
            Bytes(LARGEST_BYTES as u64)
        )));
    }
    durable::write(&handover.order(), &request).map_err(cannot_record)?;
    Ok((keep, listed.skipped.iter().map(skipped).collect()))
}

/// The key of a batch stands for the whole call.
async fn key_of_batch(call: &Start) -> Result<Option<Key>, Error> {
    let (job, task) = match &call.work {
        _ if call.key.is_none() => return Ok(None),
        Work::Command(job) => (Submit::clone(job), None),
        task => (Submit::new(Out::STORE), Some(task)),
    };
    let key = key_of(&Submit { key: call.key.clone(), ..job }).await?;
    let rest = encode(&(key.map(|key| key.request), task, &call.items, &call.via))?;
    Ok(key.map(|key| Key { request: Blake3::of(&rest), ..key }))
}
