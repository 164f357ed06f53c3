//! Sealed messages on the modelled gossip mesh.

use std::cell::OnceCell;
use std::rc::Rc;

use protocol::codec::Message;
use protocol::community::Community;
use protocol::ids::CommunityId;
use protocol::time::Instant;

use super::founding::Common;
use crate::check::{Checked, Violation};
use crate::model::NodeId;
use crate::model::mesh::{GossipMessage, Sends, Talk};
use crate::recorder::Traffic;
use crate::world::daemon::Daemon;
use crate::world::node::Input;

impl Daemon<'_, '_> {
    pub fn hear_gossip(&mut self, from: NodeId, id: CommunityId, talk: Talk) -> Checked {
        let Some(mesh) = self.process.member.meshes.get_mut(&id) else { return Ok(()) };
        let (answers, news) = mesh.hear(from, talk);
        self.talk(id, answers);
        if let Some(rumour) = news
            && self.validate(id, &rumour)?
            && let Some(mesh) = self.process.member.meshes.get_mut(&id)
        {
            let sends = mesh.forward(from, &rumour);
            self.talk(id, sends);
        }
        Ok(())
    }

    pub(super) fn allow_gossip(&mut self, peer: NodeId, shared: &[CommunityId]) {
        for (id, mesh) in &mut self.process.member.meshes {
            mesh.set_peer(peer, shared.contains(id));
        }
    }

    pub(super) fn update_topics(&mut self) {
        let member = &mut self.process.member;
        let active: Vec<_> = member.accounts.active().map(Community::id).collect();
        member.meshes.retain(|id, _| active.contains(id));
        for id in active {
            member.meshes.entry(id).or_default();
        }
    }

    pub(super) fn publish(&mut self, id: CommunityId, message: &impl Message) {
        let nonce = self.world.dice.bytes();
        if let Some(sealed) = self.view(id).and_then(|community| community.seal(message, nonce)) {
            self.publish_sealed(id, sealed);
        }
    }

    pub(super) fn publish_sealed(&mut self, id: CommunityId, sealed: Vec<u8>) {
        let Some(mesh) = self.process.member.meshes.get_mut(&id) else { return };
        let tally = &mut self.world.referee.tally;
        tally.count("rumours");
        let rumour = GossipMessage { id: tally.of("rumours"), sealed, is_sound: OnceCell::new() };
        let sends = mesh.publish(&Rc::new(rumour));
        self.talk(id, sends);
    }

    pub(super) fn beat(&mut self) {
        let meshes = self.process.member.meshes.iter_mut();
        let sends: Vec<_> = meshes.map(|(id, it)| (*id, it.beat(&mut self.world.dice))).collect();
        sends.into_iter().for_each(|(id, sends)| self.talk(id, sends));
    }

    /// Takes the message if it is valid, and returns whether to forward it.
    fn validate(&mut self, id: CommunityId, rumour: &GossipMessage) -> Result<bool, Violation> {
        if self.is_extra(self.node) {
            let (place, now) = (self.world.place_of(id), Instant::START + self.world.agenda.now());
            let common = self.world.communities[place].common.as_mut();
            let is_sound = |Common { community, validator }: &mut Common| {
                let validated = validator.validate(now, community, &rumour.sealed);
                community.take_changes();
                validated.is_ok()
            };
            return Ok(*rumour.is_sound.get_or_init(|| common.is_some_and(is_sound)));
        }
        let validated = self.step(|sync| sync.receive_gossip(id, &rumour.sealed));
        let (node, number) = (self.node, rumour.id);
        self.world.log(format_args!("n{node} accounts  < rumour {number} {validated:?}"));
        self.take_listings()?;
        Ok(validated.is_ok())
    }

    fn talk(&mut self, id: CommunityId, sends: Sends) {
        let (world, from) = (&mut *self.world, self.node);
        for (to, talk) in sends {
            world.recorder.sent(world.agenda.now(), [from, to], Traffic::Gossip, talk.size_bytes());
            // Most copies are of what has been seen. They are counted, and need not arrive.
            let theirs = world.nodes[to].process.as_ref().and_then(|it| it.member.meshes.get(&id));
            if theirs.is_none_or(|mesh| mesh.knows(&talk)) {
                continue;
            }
            let Some(&connection) = self.process.connections.get(&to) else { continue };
            for delay in world.network.carry(&mut world.dice, from, to) {
                world.deliver_after(delay, to, Input::Gossip(from, connection, id, talk.clone()));
            }
        }
    }
}
