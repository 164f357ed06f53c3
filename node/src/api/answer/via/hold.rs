//! The holder takes a hand-over in, and starts it once.

use std::fs;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use protocol::ids::{ComputerId, JobId};
use protocol::image::ImageRef;
use protocol::text::printable;
use protocol::units::Bytes;
use protocol::via::{Handing, MAX_HELD};

use super::{cannot_record, unheard};
use crate::api::answer::Api;
use crate::api::answer::batch::detached;
use crate::api::answer::describe::outline;
use crate::api::record::JobRecord;
use crate::api::{Activity, Error, ErrorKind, Progress, Update, Updates};
use crate::daemon::disk_reserve;
use crate::images::{self, ObtainError};
use crate::siblings::Siblings;
use crate::transfer::{self, Expect, Meter, Origin};
use crate::via::wire::{Take, Withdraw};
use crate::via::{Holding, Load, Order};
use crate::{blocking, random};

const GLANCE: Duration = Duration::from_millis(200);

impl Api {
    pub(super) async fn take(
        &self,
        from: ComputerId,
        Take { id, order }: Take,
        updates: &Updates,
    ) -> Result<bool, Error> {
        let held = &self.base.handovers.held;
        if held.get(id).is_none() {
            self.check_place_for(id).await?;
            let name = self.name_of(from).unwrap_or_default();
            held.add(id, Holding::empty(&self.base.home, id, from, name));
        }
        let holding = self.holding_from(from, id)?;
        let turn = Arc::clone(&holding.turn).lock_owned().await;
        if !held.get(id).is_some_and(|now| Arc::ptr_eq(&now, &holding)) {
            return Ok(false);
        }
        if self.has_started(&holding).await {
            return Ok(true);
        }
        let fetched = self.fetch(&holding, &order, updates).await;
        let api = self.clone();
        detached(async move {
            let _turn = turn;
            let started = match fetched {
                Ok(true) => api.start_held(&holding, order).await,
                Ok(false) => return Ok(false),
                Err(error) => Err(error),
            };
            if api.has_started(&holding).await {
                tracing::info!(job = %id, "took a hand-over");
                return Ok(true);
            }
            api.discard(&holding).await;
            started.map(|()| false)
        })
        .await
    }

    pub(super) async fn withdraw(&self, from: ComputerId, call: Withdraw) -> Result<bool, Error> {
        let Ok(holding) = self.holding_from(from, call.id) else { return Ok(false) };
        let _turn = holding.turn.lock().await;
        let has_started = self.has_started(&holding).await;
        if !has_started {
            self.discard(&holding).await;
        }
        Ok(has_started)
    }

    pub(super) fn holding_from(&self, from: ComputerId, id: JobId) -> Result<Arc<Holding>, Error> {
        let holding = self.base.handovers.holding(id)?;
        let is_theirs = holding.record.read().origin == from;
        let foreign = || ErrorKind::NotAllowed.because("another computer handed that over");
        is_theirs.then_some(holding).ok_or_else(foreign)
    }

    async fn check_place_for(&self, id: JobId) -> Result<(), Error> {
        let all = self.base.handovers.held.all();
        if all.iter().filter(|holding| !holding.record.read().released).count() >= MAX_HELD {
            return Err(ErrorKind::Conflict.because(format_args!(
                "it holds the files of {MAX_HELD} hand-overs, which is the limit; let their results \
                 be collected, or `pitchin rm` some that failed"
            )));
        }
        if self.is_in_history(id).await? {
            return Err(ErrorKind::Conflict.because("it has a job of the same id; try again"));
        }
        Ok(())
    }

    async fn is_in_history(&self, id: JobId) -> Result<bool, Error> {
        // A job that was committed a moment ago may be on its way to the disk.
        self.base.store.flush().await;
        Ok(!self.read(move |store| store.ids_between(id, id, 1)).await?.is_empty())
    }

    /// The history decides, since a crash may have come before the note of it. To guess either way
    /// could lose a job or run it twice, so this waits for a disk that fails. The caller has the turn.
    pub(super) async fn has_started(&self, holding: &Holding) -> bool {
        let id = holding.id;
        while holding.record.read().jobs.is_empty() {
            match self.is_in_history(id).await {
                Ok(false) => return false,
                Ok(true) if holding.record.change(move |it| it.jobs = vec![id]).await.is_ok() => {}
                _ => tokio::time::sleep(GLANCE * 10).await,
            }
        }
        true
    }

    /// Gets the images and the inputs to the disk. Returns whether the link held for all of that.
    async fn fetch(
        &self,
        holding: &Holding,
        order: &Order,
        updates: &Updates,
    ) -> Result<bool, Error> {
        holding.record.change(|held| held.idle = Duration::ZERO).await.map_err(cannot_record)?;
        // The inputs come first, since they are refused at once if they do not fit.
        match self.fetch_inputs(holding, order, updates).await {
            Ok(()) => {}
            Err(transfer::Error::Link(_)) => return Ok(false),
            Err(transfer::Error::Destination(why)) => {
                let step = "free some space there, or name another computer";
                return Err(ErrorKind::Input.because(format_args!("{why}; {step}")));
            }
            Err(error) => return Err(ErrorKind::Input.because(error)),
        }
        let (id, origin) = (holding.id, holding.record.read().origin);
        let (mut adopted, mut leases) = (Vec::new(), Vec::new());
        for image in &order.images {
            let name = image.name().to_owned();
            let open = || {
                let (daemon, opening) = (self.daemon(), Handing::Image((id, name.clone())));
                async move { daemon.open(origin, opening, Bytes::ZERO).await }.boxed()
            };
            match images::adopt(&self.base.sandbox, image, open, images::reporter(updates)).await {
                Ok(None) => adopted.push(image.clone()),
                Ok(Some(copy)) => {
                    let platform = copy.platform().clone();
                    adopted.push(ImageRef::Held { name, id: copy.id(), platform });
                    leases.push(copy);
                }
                Err(ObtainError::Link(_)) => return Ok(false),
                Err(error) => return Err(ErrorKind::Image.because(error)),
            }
        }
        holding.record.change(|held| held.images = adopted).await.map_err(cannot_record)?;
        holding.hold_images(&self.base.sandbox);
        Ok(true)
    }

    /// It asks even if there are none, so that an origin that has changed its mind can say no.
    async fn fetch_inputs(
        &self,
        holding: &Holding,
        &Order { entries, size, keep, .. }: &Order,
        updates: &Updates,
    ) -> Result<(), transfer::Error> {
        let (daemon, from) = (self.daemon(), holding.record.read().origin);
        let stream = daemon.open(from, Handing::Inputs(holding.id), size).await;
        let stream = stream.map_err(transfer::Error::Link)?;
        let origin = if keep {
            Origin::Kept(stream, daemon.shelf().for_sets(), Siblings::default())
        } else {
            Origin::Peer(stream)
        };
        let expect = Expect { entries, size, reserve: disk_reserve(&self.base.home) };
        let (into, meter) = (holding.inputs(), Meter::default());
        let mut receiving = pin!(transfer::receive(origin, &into, expect, &meter));
        loop {
            if let Ok(received) = tokio::time::timeout(GLANCE, &mut receiving).await {
                break received?;
            }
            let (done_bytes, total_bytes) = (meter.done().0, size.0);
            let (activity, computer) = (Activity::Inputs, Some(self.own_name()));
            let progress = Progress { activity, computer, done_bytes, total_bytes };
            updates.try_send(Update::Progress(progress)).ok();
        }
        let folder = holding.inputs();
        let syncing = blocking::run(move || transfer::sync_received(&folder, entries));
        let unsynced = |cause| transfer::Error::Destination(format!("cannot write them: {cause}"));
        syncing.await.map_err(unsynced)
    }

    async fn start_held(&self, holding: &Holding, order: Order) -> Result<(), Error> {
        let (id, inputs) = (holding.id, holding.inputs());
        let spooled = self.base.home.spool().join(JobId(random::bytes()).to_string());
        let link = spooled.clone();
        let (mut load, stdin) = blocking::run(move || {
            let (load, stdin) = order.unpack(id, &inputs)?;
            let lend = |path: PathBuf| fs::hard_link(path, &link).map(|()| link.into_os_string());
            Ok::<_, Error>((load, stdin.map(lend).transpose().map_err(cannot_record)?))
        })
        .await?;
        load.jobs().into_iter().take(1).for_each(|job| job.stdin.clone_from(&stdin));
        let started = match load {
            Load::Job(mut job) => {
                job.id = Some(id);
                self.submit(*job, &unheard()).await.map(drop)
            }
            Load::Batch(start) => self.start_batch(*start, &unheard()).await.map(drop),
        };
        holding.record.clear([spooled]).await;
        started
    }

    pub(super) async fn discard(&self, holding: &Holding) {
        holding.record.delete().await;
        self.base.handovers.held.remove(holding.id);
    }

    /// The lines among jobs of its batch, or of its job and that job's retries.
    pub(super) async fn outlines(&self, holding: &Holding) -> Result<Vec<JobRecord>, Error> {
        let (ids, mut outlines) = (holding.record.read().jobs.clone(), Vec::new());
        for id in ids {
            let found = match self.read(move |store| store.batch(id)).await? {
                Some(header) => self.outline_batch(header).await,
                None => self.sight(id).await.map(|sight| outline(self.daemon().mesh.me(), &sight)),
            };
            match found {
                Err(gone) if gone.code == ErrorKind::NotFound => {}
                found => outlines.push(JobRecord { output_path: None, ..found? }),
            }
        }
        Ok(outlines)
    }

    pub(super) fn newest_held(&self) -> Vec<Arc<Holding>> {
        let mut all = self.base.handovers.held.all();
        all.sort_by_key(|holding| std::cmp::Reverse(holding.record.read().created_at));
        all
    }

    /// What the origin of `holding` is called.
    pub(super) fn origin_of(&self, holding: &Holding) -> String {
        let (origin, then) = {
            let held = holding.record.read();
            (held.origin, held.origin_name.clone())
        };
        printable(&self.name_of(origin).unwrap_or(then))
    }
}
