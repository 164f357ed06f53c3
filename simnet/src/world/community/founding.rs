//! The communities as they stand when a run begins, on the disks of their members.

use std::net::{Ipv4Addr, SocketAddr};

use protocol::accounting::Record;
use protocol::address::Address;
use protocol::codec::Message;
use protocol::community::gossip::Validator;
use protocol::community::{Community, Entry, Membership, Signer, Source, Version};
use protocol::credits::Credits;
use protocol::ids::{CommunityId, ComputerId};
use protocol::keyring::{Keyring, Name, Phrase};
use protocol::signed::SecretKey;

use crate::model::NodeId;
use crate::scenario::Scenario;
use crate::world::World;
use crate::world::node::Node;

/// What is true of a community, whatever its members believe.
pub struct Founded {
    pub id: CommunityId,
    /// Every computer that ever belongs.
    pub computers: Vec<NodeId>,
    pub lenders: usize,
    /// Set if it has extras.
    pub common: Option<Common>,
}

/// What the extras of one community hold between them.
pub struct Common {
    pub community: Community,
    pub validator: Validator,
}

impl Common {
    /// Whether `computer` has belonged, and does no more.
    pub fn has_lost(&self, computer: ComputerId) -> bool {
        self.community.parties(computer).next().is_some() && self.community.card(computer).is_none()
    }
}

impl Node {
    /// Every computer of `scenario`, each in its account's keyring.
    pub fn all(scenario: &Scenario) -> Vec<Self> {
        let key = |node: NodeId| SecretKey::from_seed(&seed("computer", node));
        let mut nodes = Vec::new();
        for (index, account) in scenario.accounts.iter().enumerate() {
            let keys: Vec<_> = account.computers.iter().map(|node| key(*node)).collect();
            let id = |key: &SecretKey| ComputerId(key.public());
            let (phrase, name) = (Phrase(seed("account", index)), Name::nearest("desk"));
            let mut keyring = Keyring::found(&phrase, id(&keys[0]), name.clone());
            for other in &keys[1..] {
                keyring.add(&keys[0], id(other), &name).ok();
            }
            for (&node, key) in account.computers.iter().zip(keys) {
                let addresses = [0x0a00_0000, 0xc612_0000].map(|network| {
                    Address::Ip(SocketAddr::from((Ipv4Addr::from(network + node as u32), 4001)))
                });
                let lends = scenario.computers[node].lends.map(|_| Credits::MAX);
                let keyring = keyring.clone();
                nodes.push(Self::new(Signer { key, keyring, addresses: addresses.into(), lends }));
            }
        }
        nodes
    }
}

impl World<'_> {
    pub fn found_communities(&mut self) {
        for index in 0..self.scenario.stewards.len() {
            self.found(index);
        }
    }

    pub fn founded(&self, id: CommunityId) -> &Founded {
        &self.communities[self.place_of(id)]
    }

    /// The copy of a community that `node` shares with the other extras, if it is one.
    pub fn pooled_copy(&self, node: NodeId, id: CommunityId) -> Option<&Community> {
        let common = self.founded(id).common.as_ref()?;
        self.scenario.computers[node].is_extra.then_some(&common.community)
    }

    pub fn place_of(&self, id: CommunityId) -> usize {
        self.communities.iter().take_while(|community| community.id != id).count()
    }

    /// The steward's word is signed directly, since admitting thousands one by one takes minutes.
    fn found(&mut self, index: usize) {
        let scenario = self.scenario;
        let steward = self.nodes[scenario.steward(index)].signer.clone();
        let (name, random) = (Name::nearest("makers"), seed("community", index));
        let Ok(mut community) = Community::found(&steward, name, &Name::nearest("steward"), random)
        else {
            unreachable!("a keyring of two computers fits on a card");
        };
        let id = community.id();
        let record = |entry: &Entry| Record::Entry((id, entry.to_frame()));
        let charter = Record::Charter(community.charter().clone());
        let mut entries = community.everything();
        let mut computers = Vec::new();
        let accounts = scenario.accounts.iter().enumerate();
        for (number, account) in accounts.filter(|(_, it)| it.communities.contains(&index)) {
            computers.extend(&account.computers);
            if account.joins.is_some() {
                continue;
            }
            let membership = Entry::Membership(steward.key.sign(&Membership {
                community: id,
                account: self.nodes[account.computers[0]].signer.party().account,
                version: Version::default(),
                name: Name::nearest(&format!("member-{number}")),
                line: account.line,
                highest_line: account.line,
                admissions: 1,
                banned: false,
            }));
            entries.push(membership.clone());
            for &node in &account.computers {
                let Node { signer, disk, .. } = &mut self.nodes[node];
                let card = Entry::Card(signer.key.sign(&signer.card(id, 1)));
                if scenario.computers[node].is_extra {
                    let own = [entries[0].clone(), membership.clone(), card.clone()];
                    disk.stored.accounts.push(charter.clone());
                    disk.stored.accounts.extend(own.iter().map(record));
                }
                entries.push(card);
            }
        }
        let is_extra = |node: &NodeId| scenario.computers[*node].is_extra;
        let members = computers.iter().copied();
        let members =
            members.filter(|node| !is_extra(node) && scenario.account_of(*node).joins.is_none());
        // The second computer of each account outside has moved from a member's keyring, and still
        // holds the entries.
        let outsiders = scenario.accounts.iter().filter(|it| !it.communities.contains(&index));
        for node in members.chain(outsiders.filter_map(|it| it.computers.get(1).copied())) {
            let accounts = &mut self.nodes[node].disk.stored.accounts;
            accounts.push(charter.clone());
            accounts.extend(entries.iter().map(record));
        }
        let common = computers.iter().any(is_extra).then(|| {
            for entry in entries {
                community.take(entry, Source::Trusted).ok();
            }
            community.take_changes();
            Common { community, validator: Validator::default() }
        });
        let lenders = computers.iter().filter(|it| scenario.computers[**it].lends.is_some());
        self.communities.push(Founded { id, lenders: lenders.count(), computers, common });
    }
}

fn seed<const LENGTH: usize>(purpose: &str, number: usize) -> [u8; LENGTH] {
    let bytes = blake3::derive_key(purpose, &(number as u64).to_le_bytes());
    std::array::from_fn(|at| bytes[at])
}
