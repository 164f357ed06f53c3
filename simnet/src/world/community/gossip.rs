//! Sealed messages on the modelled mesh, judged by the real [`Hearing`].

use std::cell::OnceCell;
use std::rc::Rc;

use protocol::advert::Advert;
use protocol::codec::Message;
use protocol::community::Community;
use protocol::community::gossip::Hearing;
use protocol::ids::CommunityId;
use protocol::time::Instant;

use super::founding::Common;
use crate::check::{Checked, Violation};
use crate::meter::Traffic;
use crate::model::NodeId;
use crate::model::mesh::{Mesh, Rumour, Sends, Talk};
use crate::world::daemon::Daemon;
use crate::world::node::Input;

/// One community's gossip, on one node.
#[derive(Default)]
pub struct Topic {
    pub mesh: Mesh,
    hearing: Hearing,
    /// The listing that it last gossiped, and when the next is due if that has changed, or not.
    pub gossiped: Option<(Advert, Instant, Instant)>,
}

impl Daemon<'_, '_> {
    pub fn hear_gossip(&mut self, from: NodeId, id: CommunityId, talk: Talk) -> Checked {
        let Some(topic) = self.process.member.topics.get_mut(&id) else { return Ok(()) };
        let (answers, news) = topic.mesh.hear(from, talk);
        self.talk(id, answers);
        if let Some(rumour) = news
            && self.judge(id, &rumour)?
            && let Some(topic) = self.process.member.topics.get_mut(&id)
        {
            let sends = topic.mesh.forward(from, &rumour);
            self.talk(id, sends);
        }
        Ok(())
    }

    pub(super) fn join_topics(&mut self) {
        let member = &mut self.process.member;
        let active: Vec<_> = member.books.active().map(Community::id).collect();
        member.topics.retain(|id, _| active.contains(id));
        for id in active {
            member.topics.entry(id).or_default();
        }
    }

    pub(super) fn publish(&mut self, id: CommunityId, message: &impl Message) {
        let nonce = self.world.dice.bytes();
        if let Some(sealed) = self.view(id).and_then(|community| community.seal(message, nonce)) {
            self.publish_sealed(id, sealed);
        }
    }

    pub(super) fn publish_sealed(&mut self, id: CommunityId, sealed: Vec<u8>) {
        let Some(topic) = self.process.member.topics.get_mut(&id) else { return };
        let tally = &mut self.world.referee.tally;
        tally.count("rumours");
        let rumour = Rumour { id: tally.of("rumours"), sealed, is_sound: OnceCell::new() };
        let sends = topic.mesh.publish(&Rc::new(rumour));
        self.talk(id, sends);
    }

    pub(super) fn beat(&mut self) {
        let topics = self.process.member.topics.iter_mut();
        let sends: Vec<_> =
            topics.map(|(id, it)| (*id, it.mesh.beat(&mut self.world.dice))).collect();
        sends.into_iter().for_each(|(id, sends)| self.talk(id, sends));
    }

    /// Takes what is sound, and returns whether to pass it on.
    fn judge(&mut self, id: CommunityId, rumour: &Rumour) -> Result<bool, Violation> {
        if self.is_extra(self.node) {
            let (place, now) = (self.world.place_of(id), Instant::START + self.world.agenda.now());
            let common = self.world.communities[place].common.as_mut();
            let is_sound = |Common { community, hearing }: &mut Common| {
                let heard = hearing.hear(now, community, &rumour.sealed);
                community.take_changes();
                heard.is_ok()
            };
            return Ok(*rumour.is_sound.get_or_init(|| common.is_some_and(is_sound)));
        }
        let Some(mut topic) = self.process.member.topics.remove(&id) else { return Ok(false) };
        let (now, hearing) = (self.now, &mut topic.hearing);
        let heard = self
            .write_books(|books| books.change(id, |it, _| hearing.hear(now, it, &rumour.sealed)));
        self.process.member.topics.insert(id, topic);
        self.world.log(format_args!("n{} books     < rumour {} {heard:?}", self.node, rumour.id));
        let Some(Ok(listing)) = heard else { return Ok(false) };
        listing.map_or(Ok(()), |(from, advert)| self.keep_listing(from, advert)).map(|()| true)
    }

    fn talk(&mut self, id: CommunityId, sends: Sends) {
        let (world, from) = (&mut *self.world, self.node);
        for (to, talk) in sends {
            world.meter.sent(world.agenda.now(), [from, to], Traffic::Gossip, talk.size_bytes());
            // Most copies are of what has been seen. They are counted, and need not arrive.
            let theirs = world.nodes[to].process.as_ref().and_then(|it| it.member.topics.get(&id));
            if theirs.is_none_or(|topic| topic.mesh.knows(&talk)) {
                continue;
            }
            let Some(&connection) = self.process.connections.get(&to) else { continue };
            for delay in world.network.carry(&mut world.dice, from, to) {
                world.post(delay, to, Input::Gossip(from, connection, id, talk.clone()));
            }
        }
    }
}
