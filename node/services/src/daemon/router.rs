//! Turns network events and clock ticks into events of the state machines.

use std::collections::BTreeMap;
use std::time::Duration;

use net::mesh::{Event, MAX_FRAME_BYTES, Member};
use os::frames;
use os::frames::Stream;
use protocol::codec::{DecodeError, Frame, Message};
use protocol::community::wire::Request;
use protocol::files::bulk::Handshake;
use protocol::handover::Handing;
use protocol::ids::ComputerId;
use protocol::sharing::Sharing;
use protocol::wire::{Checkup, HostImage, Opening, Search, ToSubmitter, ToWorker};
use protocol::workspace::{self, host};
use protocol::{submitter, worker};
use tokio::sync::mpsc::Receiver;
use tokio::time;
use tokio::time::MissedTickBehavior;

use super::{Daemon, checkup};

/// How long a new stream may take to say what it is for.
const AWAIT_OPENING: Duration = Duration::from_secs(30);
const TICK: Duration = Duration::from_secs(1);
const LOOK_AT_MARKET: Duration = Duration::from_secs(60);
/// After each refresh of the market, the task sleeps this many times as long as that took, to bound
/// its share of a core.
const SLEEP_FACTOR: u32 = 10;

impl Daemon {
    /// Starts to route events. Returns once this computer has received its own advert, so that the
    /// first job finds a worker.
    pub(super) fn route(
        &self,
        mut from_peers: Receiver<Event>,
        mut from_members: Receiver<Event>,
        mut from_self: Receiver<Event>,
    ) {
        let (mut accounts, mut listings) =
            (self.communities.changes(), self.communities.new_listings());
        self.submitting.look_at_market();
        self.take(Event::Members(self.mesh.view().members));
        self.take(Event::Connected(self.mesh.me()));
        while let Ok(event) = from_self.try_recv() {
            self.take(event);
        }

        let submitting = self.submitting.clone();
        self.context.spawn(async move {
            loop {
                // An assistant's daily budget can renew with no change to the accounting records.
                time::timeout(LOOK_AT_MARKET, accounts.changed()).await.ok();
                let started = time::Instant::now();
                submitting.look_at_market();
                time::sleep(started.elapsed() * SLEEP_FACTOR).await;
            }
        });
        let daemon = self.clone();
        self.context.spawn(async move {
            let mut abilities = daemon.context.deps.sandbox.abilities();
            loop {
                daemon.measure().await;
                tokio::select! {
                    Ok(()) = abilities.changed() => {}
                    () = time::sleep(TICK) => {}
                }
            }
        });
        let daemon = self.clone();
        self.context.spawn(async move {
            let mut ticks = time::interval(TICK);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            loop {
                tokio::select! {
                    Some(event) = from_peers.recv() => daemon.take(event),
                    Some(event) = from_members.recv() => daemon.take(event),
                    Ok(()) = listings.changed() => daemon.submitting.take_listings(),
                    Some(event) = from_self.recv() => daemon.take(event),
                    _ = ticks.tick() => {
                        daemon.working.feed(worker::Event::Tick);
                        daemon.working.workspaces().feed(host::Event::Tick);
                        daemon.submitting.feed(submitter::Event::Tick);
                    }
                }
            }
        });
    }

    fn take(&self, event: Event) {
        match event {
            Event::Members(members) => {
                let roles: BTreeMap<_, _> = members.iter().map(|it| (it.id, it.role)).collect();
                let me = self.mesh.me();
                let mine = roles.get(&me).copied().unwrap_or_default();
                let submitters =
                    members.iter().filter(|it| it.id == me || it.role.may_submit_to(mine));
                self.working.feed(worker::Event::Members(submitters.map(|it| it.id).collect()));
                self.submitting.feed(submitter::Event::Roles(roles));
                let names = members.into_iter().map(|Member { id, name, .. }| (id, name)).collect();
                self.submitting.feed(submitter::Event::Members(names));
            }
            Event::Connected(peer) => {
                self.submitting.feed(submitter::Event::Connected(peer));
                self.communities.connected(peer);
                self.working.feed(worker::Event::Connected(peer));
            }
            Event::Disconnected(peer) => self.submitting.feed(submitter::Event::Disconnected(peer)),
            Event::Frame { from, frame } => {
                if self.read(from, &frame).is_err() {
                    tracing::warn!(peer = ?from, ?frame, "a malformed message was passed over");
                }
            }
            Event::Stream { from, stream } => self.context.spawn(self.clone().serve(from, stream)),
            Event::KeyChanged => self.context.outdated.cancel(),
        }
    }

    fn read(&self, from: ComputerId, frame: &Frame) -> Result<(), DecodeError> {
        match ToWorker::from_frame(frame)? {
            Some(ToWorker::Offer(offer)) if offer.deal.is_some() => self.working.hire(from, offer),
            Some(message) => self.working.feed(worker::Event::Message(from, message)),
            None => {}
        }
        match ToSubmitter::from_frame(frame)? {
            Some(ToSubmitter::Advert(signed)) => match signed.verify() {
                Ok(advert) if signed.signer() == from.0 && self.mesh.is_own(from) => {
                    self.submitting.feed(submitter::Event::Advert(from, Box::new(advert)));
                }
                _ => tracing::warn!(peer = ?from, "an advert with a bad signature was passed over"),
            },
            Some(ToSubmitter::Report(report)) => {
                self.submitting.feed(submitter::Event::Report(from, report));
            }
            Some(ToSubmitter::Preparation(news)) => self.submitting.note_preparation(from, news),
            Some(ToSubmitter::ShortLogs(logs)) => self.submitting.take_short_logs(from, logs),
            None => {
                self.communities.hear(from, frame)?;
                // Apply a listing now, so that the report after it is handled with current numbers.
                self.submitting.take_listings();
            }
        }
        Ok(())
    }

    /// Serves an incoming stream. An unauthorised one is closed, without revealing whether its
    /// target exists.
    async fn serve(self, from: ComputerId, mut stream: Stream) {
        let Some(mut first) = self.first_frame(from, &mut stream).await else { return };
        if let Ok(Some(Handshake::Ask(ask))) = Handshake::from_frame(&first) {
            let Ok(mut bulk) = self.context.transport.answer(from, ask, stream).await else {
                return;
            };
            let Some(opening) = self.first_frame(from, &mut bulk).await else { return };
            (stream, first) = (bulk, opening);
        }
        if let Ok(Some(Request::Repair((id, digest)))) = Request::from_frame(&first) {
            return self.communities.serve_repair(from, id, digest, stream).await;
        }
        if let Ok(Some(Search::Mount((name, pattern)))) = Search::from_frame(&first)
            && self.mesh.is_own(from)
        {
            self.serve_search(name, pattern, stream).await.ok();
            return;
        }
        if let Ok(Some(Search::Program(program))) = Search::from_frame(&first)
            && self.mesh.is_own(from)
        {
            super::programs::answer(program, stream).await.ok();
            return;
        }
        if let Ok(Some(HostImage::Ask(max_age))) = HostImage::from_frame(&first) {
            self.context.serve_host_fingerprint(from, max_age, stream).await.ok();
            return;
        }
        if Checkup::from_frame(&first).is_ok_and(|ask| ask.is_some()) && self.mesh.is_own(from) {
            checkup::answer(stream).await.ok();
            return;
        }
        if let Ok(Some(request)) = workspace::wire::Request::from_frame(&first) {
            if request == workspace::wire::Request::Tunnel(()) && self.mesh.is_own(from) {
                return self.serve_tunnel(from, stream).await;
            }
            self.working.workspaces().serve(from, request, stream).await.ok();
            return;
        }
        if let Ok(Some(opening)) = Sharing::from_frame(&first) {
            return self.context.share(from, opening, stream).await;
        }
        if let Ok(Some(opening)) = Handing::from_frame(&first)
            && self.mesh.is_own_peer(from)
        {
            self.context.deps.handover_streams.send((from, opening, stream)).await.ok();
            return;
        }
        let Ok(Some(opening)) = Opening::from_frame(&first) else { return };
        if !self.mesh.is_own(from) && !matches!(opening, Opening::Logs(_)) {
            stream = self.context.permits.admit(from, stream).await;
        }
        let key = |attempt| worker::Key { submitter: from, attempt };
        match opening {
            Opening::Image(attempt) => self.submitting.send_image(from, attempt, stream).await,
            Opening::Inputs(attempt) | Opening::SharedInputs(attempt) => {
                let shared = matches!(opening, Opening::SharedInputs(_));
                self.submitting.send_inputs(from, attempt, shared, stream).await;
            }
            Opening::Logs((attempt, past)) => {
                self.working.send_logs(key(attempt), past, stream).await;
            }
            Opening::Outputs(attempt) => self.working.send_outputs(key(attempt), stream).await,
            Opening::Checkpoint(id) => self.submitting.send_checkpoint(from, id, stream).await,
            Opening::Snapshot(attempt) => self.working.send_snapshot(key(attempt), stream).await,
        }
    }

    /// The frame that says what a stream is for, if the role of `from` allows that.
    async fn first_frame(&self, from: ComputerId, stream: &mut Stream) -> Option<Frame> {
        let reading = time::timeout(AWAIT_OPENING, frames::read(stream, MAX_FRAME_BYTES));
        reading.await.ok()?.ok()?.filter(|frame| self.mesh.admits(from, frame.kind))
    }
}
