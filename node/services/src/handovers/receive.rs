//! The holder fetches the files of an order, and submits its work.

use std::fs;
use std::path::PathBuf;
use std::pin::pin;

use api::{Activity, Error, ErrorKind, Progress, Update, Updates};
use content::own_peers::OwnPeers;
use content::transfer;
use content::transfer::{ByteCounter, Expect, Origin};
use futures::FutureExt;
use os::{blocking, random};
use protocol::handover::Handing;
use protocol::hint;
use protocol::ids::JobId;
use protocol::image::ImageRef;
use protocol::units::Bytes;

use super::{HandoverService, PROGRESS_EVERY, cannot_record, no_updates};
use crate::custody::{Holding, Load, Order};
use crate::daemon::disk_reserve;
use crate::images;
use crate::images::ObtainError;

impl HandoverService {
    /// Fetches the images and the inputs. Returns false if the link broke.
    pub(super) async fn fetch_order(
        &self,
        holding: &Holding,
        order: &Order,
        updates: &Updates,
    ) -> Result<bool, Error> {
        // The inputs come first, since they are refused at once if they do not fit.
        match self.fetch_inputs(holding, order, updates).await {
            Ok(()) => {}
            Err(transfer::Error::Link(_)) => return Ok(false),
            Err(transfer::Error::Destination(why)) => {
                let hint = hint!["free some space there, or name another computer"];
                return Err(ErrorKind::Input.because(why).with_hint(hint));
            }
            Err(error) => return Err(ErrorKind::Input.because(error)),
        }
        let (id, origin) = (holding.id, holding.record.read().origin);
        let (mut adopted, mut leases) = (Vec::new(), Vec::new());
        for image in &order.images {
            let name = image.name().to_owned();
            let open = || {
                let (daemon, opening) = (self.daemon.get(), Handing::Image((id, name.clone())));
                async move { daemon.open(origin, opening, Bytes::ZERO).await }.boxed()
            };
            match images::adopt(&self.sandbox, image, open, images::reporter(updates)).await {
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
        holding.hold_images(&self.sandbox);
        Ok(true)
    }

    /// Fetches the inputs. It asks even if there are none, so that an origin that has cancelled can
    /// refuse.
    async fn fetch_inputs(
        &self,
        holding: &Holding,
        &Order { entries, size, keep, .. }: &Order,
        updates: &Updates,
    ) -> Result<(), transfer::Error> {
        let (daemon, from) = (self.daemon.get(), holding.record.read().origin);
        let stream = daemon.open(from, Handing::Inputs(holding.id), size).await;
        let stream = stream.map_err(transfer::Error::Link)?;
        let origin = if keep {
            Origin::Kept(stream, daemon.input_cache().for_sets(), OwnPeers::default())
        } else {
            Origin::Peer(stream)
        };
        let expect = Expect { entries, size, reserve: disk_reserve(&self.home) };
        let (into, counter) = (holding.inputs(), ByteCounter::default());
        let mut receiving = pin!(transfer::receive(origin, &into, expect, &counter));
        loop {
            if let Ok(received) = tokio::time::timeout(PROGRESS_EVERY, &mut receiving).await {
                break received?;
            }
            let (done_bytes, total_bytes) = (counter.done().0, size.0);
            let (activity, computer) = (Activity::Inputs, Some(self.own_name()));
            let progress = Progress { activity, computer, done_bytes, total_bytes };
            updates.try_send(Update::Progress(progress)).ok();
        }
        let folder = holding.inputs();
        let syncing = blocking::run(move || transfer::sync_received(&folder, entries));
        let unsynced = |cause| transfer::Error::Destination(format!("cannot write them: {cause}"));
        syncing.await.map_err(unsynced)
    }

    pub(super) async fn start_order(&self, holding: &Holding, order: Order) -> Result<(), Error> {
        let (id, inputs) = (holding.id, holding.inputs());
        let spooled = self.home.spool().join(JobId(random::bytes()).to_string());
        let link = spooled.clone();
        let (mut load, stdin) = blocking::run(move || {
            let (load, stdin) = order.unpack(id, &inputs)?;
            let lend = |path: PathBuf| fs::hard_link(path, &link).map(|()| link.into_os_string());
            Ok::<_, Error>((load, stdin.map(lend).transpose().map_err(cannot_record)?))
        })
        .await?;
        if let Some(first) = load.jobs().first_mut() {
            first.stdin = stdin;
        }
        let started = match load {
            Load::Job(mut job) => {
                job.id = Some(id);
                self.jobs.submit(*job, &no_updates()).await.map(drop)
            }
            Load::Batch(start) => self.batches.start_batch(*start, &no_updates()).await.map(drop),
        };
        holding.record.clear([spooled]).await;
        started
    }
}
