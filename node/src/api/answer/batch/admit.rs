//! From a call to a batch on disk. Every item is checked before any starts.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use protocol::batch::{Bounds, Counts, Event, MAX_ITEMS, Scope, originals};
use protocol::codec;
use protocol::credits::Credits;
use protocol::ids::{Blake3, JobId};
use protocol::job::Status;
use serde_json::json;

use super::work::{Maker, Work};
use crate::api::answer::submit::{cannot_record, check_tag};
use crate::api::answer::{Api, confine};
use crate::api::batches::DryRun;
use crate::api::jobs::{self, Input, Plan, Submit, Terms};
use crate::api::{Error, ErrorKind, Updates};
use crate::batches::{Asked, Checked, Live, Recipe};
use crate::store::{Header, Keyed, Sources};
use crate::transfer::{self, Inputs};
use crate::{blocking, random};

/// The most batches that may be unfinished at once.
const MAX_UNFINISHED: usize = 100;
/// Stands for the batch in the name of its folder while items are checked and compared.
const UNNAMED: JobId = JobId([0; 6]);

/// What the checks of a batch's items have in common.
#[derive(Default)]
struct Findings {
    /// The inputs that every job so far has.
    shared: Option<Sources>,
    jobs: usize,
    /// The hash of each input's contents.
    contents: BTreeMap<Vec<u8>, Blake3>,
    /// The hash of the standard input.
    stdin: Option<Blake3>,
    /// Whether a job has been drafted and found sound.
    is_drafted: bool,
    /// What is wrong with a command, whatever its values.
    refusal: Option<Error>,
}

impl Api {
    /// Starts the batch, or finds the one that the same call started and takes that up.
    pub(super) async fn admit(
        &self,
        asked: Asked,
        bounds: Bounds,
        max_rows: Option<usize>,
        updates: &Updates,
    ) -> Result<Arc<Live>, Error> {
        let mut recipe = Recipe::new(asked)?;
        let tag = match &recipe.asked {
            Asked::Person(start) => start.tag.clone(),
            Asked::Assistant(call) => call.tag.clone(),
        };
        check_tag(tag.as_deref())?;
        check_table(&recipe)?;
        let (call, scope) = scope_of(&recipe.asked)?;
        let is_deterministic = recipe.start().is_some_and(|start| start.deterministic);
        let prints = self.check(&mut recipe, scope.is_some() || is_deterministic, updates).await?;
        for ((checked, print), same_as) in
            recipe.checked.iter_mut().zip(&prints).zip(originals(&prints))
        {
            (checked.same_as, checked.key) = (same_as, scope.zip(*print).map(|(s, p)| s.run(p)));
        }
        let header = Header {
            id: self.stated_or_unused(recipe.start().and_then(|start| start.out.held())).await?,
            order: self.daemon().submitting.take_order(),
            created_at: Timestamp::now(),
            tag,
            work: match recipe.template() {
                Some(job) => job.image.iter().chain(&job.command).cloned().collect(),
                None => recipe.task().into_iter().map(String::from).collect(),
            },
            key: scope.map(|scope| scope.batch(call, &prints)),
            keyed: match &recipe.asked {
                Asked::Person(start) => start.key.as_deref().map_or(Keyed::No, Keyed::by),
                Asked::Assistant(call) => {
                    call.idempotency_key.as_deref().map_or(Keyed::ForADay, Keyed::by)
                }
            },
            bounds,
            max_rows,
            terms: Terms::default(),
            overwrite: false,
            round: 0,
            shared: JobId(random::bytes()),
            cancelled: false,
            status: Status::Queued,
            counts: Counts::default(),
            charged: Credits::ZERO,
        };
        // A caller that gives up must not leave a batch that is on disk and that nothing drives.
        let api = self.clone();
        super::drive::detached(async move { api.find_or_make(header, recipe).await }).await
    }

    pub(in crate::api::answer) async fn dry_run_batch(
        &self,
        DryRun(mut start): DryRun,
        updates: &Updates,
    ) -> Result<Plan, Error> {
        self.take_via_from_task(&mut start).await?;
        let recipe = Recipe::new(Asked::Person(Box::new(start)))?;
        check_table(&recipe)?;
        let Work::Job(mut job) = self.maker(&recipe).await?.work(&recipe, UNNAMED, 0).await? else {
            let why = "a web task runs on this computer and costs nothing; drop --dry-run";
            return Err(ErrorKind::Usage.because(why));
        };
        job.files.extend(recipe.template().into_iter().flat_map(|all| all.files.clone()));
        self.dry_run(jobs::DryRun(*job), updates).await
    }

    async fn find_or_make(&self, header: Header, recipe: Recipe) -> Result<Arc<Live>, Error> {
        let _turn = self.base.batches.admitting.lock().await;
        if let Some(key) = header.key
            && let Some((id, _)) = self.read(move |store| store.keyed(key)).await?
            && let Some(live) = self.base.batches.open(&self.base, id).await?
        {
            let turn = live.turn.lock().await;
            let Header { bounds, max_rows, .. } = header;
            let restate =
                |header: &mut Header| (header.bounds, header.max_rows) = (bounds, max_rows);
            self.take_up(&live, Event::Resume(bounds), restate).await?;
            drop(turn);
            return Ok(live);
        }
        if self.read(|store| store.unfinished_batches()).await?.len() >= MAX_UNFINISHED {
            return Err(ErrorKind::Conflict.because(format_args!(
                "{MAX_UNFINISHED} batches are unfinished, which is the limit; wait for some, or \
                 cancel them"
            )));
        }
        let (id, api) = (header.id, self.clone());
        self.share_inputs(header.shared, &recipe).await?;
        let saving = blocking::run(move || {
            api.keep_stdin(&recipe, id)?;
            recipe.save(&api.base.home, id).map(|()| recipe).map_err(cannot_record)
        });
        let recipe = saving.await?;
        let live = Live::new(&self.base.store, header, recipe, Vec::new());
        let saving = live.save(&live.lock(), Status::Running);
        let header = saving.await;
        live.lock().header = header;
        self.base.batches.add(&live).await;
        self.tend(&live);
        Ok(live)
    }

    /// Fills in what `recipe` notes of its items. Gives their fingerprints, if those are `wanted`.
    async fn check(
        &self,
        recipe: &mut Recipe,
        wanted: bool,
        updates: &Updates,
    ) -> Result<Vec<Option<Blake3>>, Error> {
        let (maker, mut findings) = (self.maker(recipe).await?, Findings::default());
        let mut prints = Vec::new();
        if wanted {
            findings.stdin = self.hash_stdin(recipe).await?;
        }
        for position in 0..recipe.count() {
            tokio::task::coop::consume_budget().await;
            let checking = self.check_item(recipe, position, &maker, &mut findings, updates);
            let checked = match checking.await {
                Ok(work) if wanted => {
                    let print = match &work {
                        Work::Job(job) => self.print(recipe, job, &mut findings).await,
                        Work::Web(_) => maker.print_inputs(recipe, position),
                    };
                    print.map(|print| (work, Some(print)))
                }
                checked => checked.map(|work| (work, None)),
            };
            let (work, print) = match checked {
                Ok(checked) => checked,
                Err(error) => {
                    recipe
                        .checked
                        .push(Checked { refusal: Some(error.into()), ..Checked::default() });
                    prints.push(None);
                    continue;
                }
            };
            if let Work::Job(job) = work {
                recipe.stored.extend(job.files.iter().filter_map(Input::file_id));
                findings.note_inputs(*job);
            }
            recipe.checked.push(Checked::default());
            prints.push(print);
        }
        if let Some(Checked { refusal: Some(first), .. }) = recipe.checked.first()
            && recipe.start().is_some()
            && recipe.checked.iter().all(|checked| checked.refusal.is_some())
        {
            return Err(findings.refusal.unwrap_or(ErrorKind::Usage.because(&first.message)));
        }
        recipe.shared = match recipe.template() {
            Some(job) => sources(job.clone()),
            None => findings.shared.filter(|_| findings.jobs > 1).unwrap_or_default(),
        };
        Ok(prints)
    }

    /// An assistant's items are few, and each is drafted as a job. Of the person's, the first
    /// stands for all.
    async fn check_item(
        &self,
        recipe: &Recipe,
        position: usize,
        maker: &Maker,
        findings: &mut Findings,
        updates: &Updates,
    ) -> Result<Work, Error> {
        if let Some(refusal) = &findings.refusal {
            return Err(refusal.clone());
        }
        let work = maker.work(recipe, UNNAMED, position).await?;
        let Work::Job(job) = &work else { return Ok(work) };
        if findings.is_drafted && recipe.start().is_some() {
            return Ok(work);
        }
        let plan = self.dry_run(jobs::DryRun(*job.clone()), updates).await.and_then(|plan| {
            if plan.possible || recipe.template().is_none() {
                Ok(plan)
            } else {
                Err(hopeless("batch", &plan))
            }
        });
        if recipe.template().is_some() {
            findings.refusal = plan.clone().err();
        }
        findings.is_drafted |= plan.is_ok();
        plan.map(|_| work)
    }

    /// An item's fingerprint. Each input is hashed on its own, so a shared one is read once, and it
    /// makes no difference which are shared.
    async fn print(
        &self,
        recipe: &Recipe,
        job: &Submit,
        findings: &mut Findings,
    ) -> Result<Blake3, Error> {
        let known = &mut findings.contents;
        let mut contents = Vec::new();
        for input in job.files.iter().chain(recipe.template().iter().flat_map(|all| &all.files)) {
            let alone = Sources { files: vec![input.clone()], ..sources(job.clone()) };
            let name = codec::encode(&alone);
            contents.push(match known.get(&name) {
                Some(hash) => *hash,
                None => *known.entry(name).or_insert(self.contents_of(alone).await?),
            });
        }
        contents.sort_unstable();
        let bare = self.fingerprint(&Submit { files: Vec::new(), ..job.clone() }).await?;
        let place = (&job.out, &job.terms.on, job.terms.placement);
        Ok(Blake3::of(&codec::encode(&(bare, contents, findings.stdin, place))))
    }

    async fn contents_of(&self, sources: Sources) -> Result<Blake3, Error> {
        let (base, Sources { mut files, exclude, gitignore, .. }) = (self.base.clone(), sources);
        blocking::run(move || {
            let _holds = confine::inputs(&base, &mut files)?;
            let scratch = tempfile::tempdir_in(base.home.spool()).map_err(cannot_record)?;
            let (manifest, private) =
                (scratch.path().join("manifest"), vec![base.home.path().into()]);
            let inputs = Inputs { files, exclude, gitignore, stdin: None, private };
            let listed = transfer::list_inputs(&inputs, &manifest);
            listed
                .and_then(|_| transfer::fingerprint(&manifest))
                .map_err(|e| ErrorKind::Input.because(e))
        })
        .await
    }
}

impl Findings {
    fn note_inputs(&mut self, job: Submit) {
        let own = sources(job);
        self.jobs += 1;
        match &mut self.shared {
            Some(shared) => shared.files.retain(|input| own.files.contains(input)),
            None => self.shared = Some(own),
        }
    }
}

fn sources(Submit { files, exclude, gitignore, .. }: Submit) -> Sources {
    Sources { files, exclude, gitignore, stdin: false }
}

pub(super) fn check_table(recipe: &Recipe) -> Result<(), Error> {
    let Some(table) = recipe.start().map(|start| &start.items) else { return Ok(()) };
    let is_even = table.rows.iter().all(|row| row.len() == table.columns.len());
    if is_even && (1..=MAX_ITEMS).contains(&table.rows.len()) {
        return Ok(());
    }
    let why = format!("a batch takes 1 to {MAX_ITEMS} items, each with a value for every column");
    Err(ErrorKind::Usage.because(why))
}

/// The hash of what a call asks for, and the calls that share its runs. How much it may cost, how
/// long it waits and how many rows it wants are no part of what it asks for.
fn scope_of(asked: &Asked) -> Result<(Blake3, Option<Scope>), Error> {
    let (mut text, key) = match asked {
        Asked::Person(start) if start.key.is_none() => return Ok((Blake3([0; 32]), None)),
        Asked::Person(start) => (json!([start.work, start.items, start.tag]), &start.key),
        Asked::Assistant(call) => {
            (json!([call.id, call.items, call.defaults, call.tag]), &call.idempotency_key)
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

pub(in crate::api::answer) fn hopeless(what: &str, plan: &Plan) -> Error {
    let reasons = plan.waiting.iter().map(|why| format!("\n  {}: {}", why.name, why.message));
    ErrorKind::Conflict.because(format_args!(
        "no computer can run this {what}; ask for less, or mend what is named below{}",
        reasons.collect::<String>()
    ))
}
