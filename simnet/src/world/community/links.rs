//! A model of dialling: the round trips before a greeting, and dials that get no answer.

use std::time::Duration;

use protocol::codec::{Frame, Message};
use protocol::community::Entry;
use protocol::community::wire::Word;

use super::Deferred;
use crate::check::Checked;
use crate::model::NodeId;
use crate::model::network::Connection;
use crate::world::daemon::Daemon;
use crate::world::node::Input;

/// The one-way trips before a caller's greeting arrives: TCP, Noise, and agreeing on protocols.
const TRIPS_TO_GREET: u32 = 9;
const DIAL_TIMEOUT: Duration = Duration::from_secs(2);

/// The progress of a dial between members.
#[derive(Debug)]
pub enum Greeting {
    /// The caller's first frame.
    Call(Frame),
    /// The answer to it, with the connection if the call was accepted.
    Answer(Frame, Option<Connection>),
    /// The caller's time is up, unless it has a link by now.
    Timeout,
}

impl Daemon<'_, '_> {
    pub fn want(&mut self, peer: NodeId) {
        if !self.world.scenario.are_one_account(self.node, peer) {
            let peer = self.id(peer);
            self.step(|sync| sync.want(peer));
        }
    }

    pub fn greeted(&mut self, peer: NodeId, greeting: Greeting) -> Checked {
        let (id, latency) = (self.id(peer), self.world.scenario.latency);
        let open = self.world.network.connection(self.node, peer);
        match greeting {
            Greeting::Call(frame) => {
                let is_accepted = self.accept_greeting(peer, &frame);
                if open.is_some() || self.world.nodes[peer].process.is_none() {
                    return Ok(());
                }
                if !is_accepted {
                    let frame = self.step(|sync| sync.dismissal(id)).to_frame();
                    self.send_greeting(peer, latency, frame, |it| Greeting::Answer(it, None));
                    return Ok(());
                }
                // Unlike the node's, this answer does not wait for the disk, because the frames
                // that follow it would overtake it.
                let connection = self.world.network.open(self.node, peer);
                let hello = self.step(|sync| sync.hello(id)).to_frame();
                let answer = Greeting::Answer(hello, Some(connection));
                self.world.deliver_after(latency, peer, Input::Greeting(self.node, answer));
                return self.link(peer, connection);
            }
            Greeting::Answer(frame, connection) => {
                let is_accepted = self.accept_greeting(peer, &frame);
                match connection.filter(|_| connection == open) {
                    Some(connection) if is_accepted => return self.link(peer, connection),
                    Some(_) => self.world.hang_up(self.node, peer),
                    None => {}
                }
            }
            Greeting::Timeout => self.step(|sync| sync.dial_failed(id)),
        }
        Ok(())
    }

    /// Takes note of a new connection to an own peer or a member's computer.
    pub fn start_afresh(&mut self, peer: NodeId) {
        let peer = self.id(peer);
        self.step(|sync| sync.connected(peer));
    }

    pub fn unlink(&mut self, peer: NodeId) {
        self.allow_gossip(peer, &[]);
        let peer = self.id(peer);
        self.step(|sync| sync.unlinked(peer));
    }

    pub(super) fn dial(&mut self, peer: NodeId) {
        let id = self.id(peer);
        let hello = self.step(|sync| sync.hello(id)).to_frame();
        let delay = self.world.scenario.latency * TRIPS_TO_GREET;
        self.send_greeting(peer, delay, hello, Greeting::Call);
        self.later(DIAL_TIMEOUT, Input::Greeting(peer, Greeting::Timeout));
    }

    /// An extra adds the credentials that it is shown to the pooled copy too.
    pub(super) fn pool_credentials(&mut self, word: &Word) {
        if let Word::Hello(credentials) | Word::Dismissed(credentials) = word {
            for (id, frames) in credentials {
                self.add_to_pool(*id, frames.iter().filter_map(|it| Entry::from_frame(it).ok()?));
            }
        }
    }

    fn accept_greeting(&mut self, peer: NodeId, frame: &Frame) -> bool {
        if let Ok(Some(word)) = Word::from_frame(frame) {
            self.pool_credentials(&word);
        }
        let peer = self.id(peer);
        self.step(|sync| sync.accept_greeting(peer, frame)).is_ok()
    }

    fn send_greeting(
        &mut self,
        peer: NodeId,
        delay: Duration,
        frame: Frame,
        greeting: fn(Frame) -> Greeting,
    ) {
        let bytes = frame.body.len();
        let input = Input::Greeting(self.node, greeting(frame));
        self.once_saved(Deferred::Deliver(peer, delay, bytes, input));
    }

    fn link(&mut self, peer: NodeId, connection: Connection) -> Checked {
        // The mesh forgets what it knew of an earlier connection.
        self.allow_gossip(peer, &[]);
        let id = self.id(peer);
        self.step(|sync| sync.linked(id));
        self.opened(peer, connection)?;
        // The modelled mesh has no subscriptions, so it must know the peer before its first graft.
        self.review_links();
        Ok(())
    }
}
