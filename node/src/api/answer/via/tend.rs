//! The origin sees a hand-over through: until the holder has it, and then until all is collected.

use std::sync::Arc;
use std::time::Duration;

use protocol::text::printable;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::ask::{Ask, decode};
use super::collect::Round;
use super::sibling::{LOOK_AGAIN, Miss, WARM_UP, offline, waiting_for};
use super::{cannot_record, unheard};
use crate::api::answer::Api;
use crate::api::via::{Await, State, Via};
use crate::api::{Call, Error, ErrorKind, Update, Updates, batches, jobs};
use crate::via::wire::{Take, Withdraw};
use crate::via::{Handed, Handover, News};
use crate::{blocking, images};

/// The holder is asked again after this long, and then ever less often.
const SOON: Duration = Duration::from_millis(100);
/// The longest pause while the work runs, or is being sent.
const WHILE_IT_RUNS: Duration = Duration::from_secs(2);
/// The longest while only a retry from elsewhere could change anything.
const WHILE_IT_RESTS: Duration = Duration::from_secs(15);

impl Api {
    pub(super) fn tend_handover(&self, handover: Arc<Handover>) {
        let api = self.clone();
        tokio::spawn(async move {
            let (mut round, mut pause, mut leases) = (Round::default(), SOON, Vec::new());
            loop {
                let handed = handover.record.read().clone();
                if handed.state != State::Sending {
                    leases.clear();
                } else if leases.is_empty() {
                    let hold = |image| images::hold(&api.base.sandbox, image);
                    leases.extend(handed.images.iter().filter_map(hold));
                }
                if handed.closed {
                    return;
                }
                let stepped = Box::pin(api.step(&handover, &handed, &mut round)).await;
                handover.news.send_modify(|news| news.progress = None);
                let longest = match (stepped, handed.state) {
                    (Ok(true), _) => {
                        pause = SOON;
                        continue;
                    }
                    (Err(Miss::Unreachable), _) => LOOK_AGAIN,
                    (Err(Miss::Refused(error)), _) => {
                        handover.news.send_modify(|news| news.held_up = Some(error.message));
                        WHILE_IT_RUNS
                    }
                    (Ok(false), State::Collected) => WHILE_IT_RESTS,
                    (Ok(false), _) => WHILE_IT_RUNS,
                };
                let is_woken = timeout(pause.min(longest), handover.wake.notified()).await.is_ok();
                pause = if is_woken { SOON } else { (pause * 2).min(longest) };
            }
        });
    }

    /// Returns whether it got further, so that the next step may follow at once.
    async fn step(
        &self,
        handover: &Arc<Handover>,
        handed: &Handed,
        round: &mut Round,
    ) -> Result<bool, Miss> {
        if !self.daemon().mesh.is_sibling(handed.holder) {
            let why =
                format!("{} is no longer one of your computers", printable(&handed.holder_name));
            self.give_up(handover, ErrorKind::NotFound.because(why)).await?;
            return Ok(true);
        }
        if !self.daemon().mesh.is_connected(handed.holder) {
            return Err(Miss::Unreachable);
        }
        match handed.state {
            State::Sending if handed.cancelled => self.take_back(handover, handed).await,
            State::Sending => self.offer(handover, handed).await,
            _ => self.collect(handover, handed, round).await,
        }
    }

    async fn offer(&self, handover: &Arc<Handover>, handed: &Handed) -> Result<bool, Miss> {
        let path = handover.order();
        let order = blocking::run(move || std::fs::read(path)).await.map_err(cannot_record)?;
        let ((updates, mut heard), mut changes) = (mpsc::channel(8), handover.record.changes());
        let showing = async {
            while let Some(update) = heard.recv().await {
                if let Update::Progress(progress) = update {
                    handover.news.send_modify(|news| news.progress = Some(progress));
                }
            }
        };
        let cancelled = async { drop(changes.wait_for(|handed| handed.cancelled).await) };
        let reply = tokio::select! {
            reply = self.relay(handed.holder, Take::NAME, order, &updates) => reply,
            () = cancelled => return Ok(true),
            () = showing => return Ok(false),
        };
        match reply {
            Ok(reply) if !decode::<bool>(&reply)? => return Ok(false),
            Ok(_) => {
                // A cancel that came at the last moment has yet to reach the holder.
                let note =
                    |it: &mut Handed| it.state = if it.cancelled { it.state } else { State::Held };
                self.settle(handover, note).await?;
            }
            Err(Miss::Refused(Error { code, message })) => {
                let holder = printable(&handed.holder_name);
                let why = code.because(format_args!("{holder} did not take it: {message}"));
                self.give_up(handover, why).await?;
            }
            Err(unreachable) => return Err(unreachable),
        }
        Ok(true)
    }

    /// The holder may have started it, although its word of that never came.
    async fn take_back(&self, handover: &Arc<Handover>, handed: &Handed) -> Result<bool, Miss> {
        let id = handover.id;
        if !self.call(handed.holder, &Withdraw { id }).await? {
            self.settle(handover, |it| (it.state, it.closed) = (State::Withdrawn, true)).await?;
            return Ok(true);
        }
        let cancel = match handed.is_batch() {
            true => Ask::of(&batches::Cancel { batch: id })?,
            false => Ask::of(&jobs::Cancel { job: id.to_string() })?,
        };
        match self.relay(handed.holder, cancel.name, cancel.json(), &unheard()).await {
            Err(Miss::Unreachable) => return Err(Miss::Unreachable),
            _ => self.settle(handover, |handed| handed.state = State::Held).await?,
        }
        Ok(true)
    }

    /// Closes it. One whose results are all here has lost only the chance of a retry.
    pub(super) async fn give_up(&self, handover: &Handover, why: Error) -> Result<(), Error> {
        self.settle(handover, |handed| {
            handed.closed = true;
            if handed.state != State::Collected {
                (handed.state, handed.problem) = (State::Lost, Some(why));
            }
        })
        .await
    }

    /// Writes a change down, and deletes what it has no more use for after that.
    pub(super) async fn settle(
        &self,
        handover: &Handover,
        change: impl FnOnce(&mut Handed) + Send + 'static,
    ) -> Result<(), Error> {
        let was_sending = handover.record.read().state == State::Sending;
        handover.record.change(change).await.map_err(cannot_record)?;
        let (id, handed) = (handover.id, handover.record.read().clone());
        if was_sending && handed.state != State::Sending {
            handover.record.clear([handover.sending()]).await;
        }
        if handed.closed {
            handover.record.clear([handover.items()]).await;
            self.read(move |store| store.remove_claims(id)).await?;
        }
        Ok(())
    }

    pub(super) async fn forget_handover(&self, handover: &Handover) {
        self.base.handovers.handed.remove(handover.id);
        handover.record.delete().await;
        self.settle(handover, |handed| handed.closed = true).await.ok();
    }

    pub(in crate::api::answer) async fn await_handover(
        &self,
        Await { job }: Await,
        updates: &Updates,
    ) -> Result<Via, Error> {
        let unknown =
            || ErrorKind::NotFound.because(format_args!("{job} was not handed over here"));
        let handover = self.base.handovers.handed.get(job).ok_or_else(unknown)?;
        self.until(&handover, updates, |handed, _| handed.state != State::Sending).await;
        let handed = handover.record.read().clone();
        handed.problem.clone().map_or_else(|| Ok(self.via_here(&handover, &handed)), Err)
    }

    /// Sends its progress, and what holds it up, until it `is_there_yet` or is closed.
    pub(super) async fn until(
        &self,
        handover: &Handover,
        updates: &Updates,
        is_there_yet: impl Fn(&Handed, &News) -> bool,
    ) {
        let (mut changes, mut rumours) = (handover.record.changes(), handover.news.subscribe());
        let (mut shown, mut told) = (None, Vec::new());
        loop {
            let news = rumours.borrow_and_update().clone();
            let handed = changes.borrow_and_update().clone();
            if handed.closed || is_there_yet(&handed, &news) {
                return;
            }
            let (progress, warning) = match self.reach(handed.holder, WARM_UP).await {
                true => (news.progress.map(Update::Progress), news.held_up),
                false => {
                    (Some(offline(&handed.holder_name)), Some(waiting_for(&handed.holder_name)))
                }
            };
            if let Some(warning) = warning.filter(|warning| !told.contains(warning)) {
                told.push(warning.clone());
                updates.send(Update::Warning(warning)).await.ok();
            }
            if let Some(progress) = progress.filter(|now| shown.as_ref() != Some(now)) {
                shown = Some(progress.clone());
                updates.send(progress).await.ok();
            }
            tokio::select! {
                _ = changes.changed() => {}
                _ = timeout(WHILE_IT_RUNS, rumours.changed()) => {}
            }
        }
    }
}
