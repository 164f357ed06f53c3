//! Asks the neighbours for a computer's current addresses, with Kademlia.
//!
//! Strangers are not answered, so a lookup goes only to neighbours, and finds only a computer that
//! one of them is connected to. Each record comes from that computer's own note, never from a third
//! party. The routing table holds placeholder addresses, so it reveals none.

use std::collections::HashMap;
use std::time::Duration;

use libp2p::kad::store::{MemoryStore, MemoryStoreConfig, RecordStore};
use libp2p::kad::{self, GetRecordOk, QueryId, QueryResult, Record, RecordKey};
use libp2p::{PeerId, StreamProtocol};
use protocol::address::{self, Address};
use protocol::codec;
use protocol::ids::ComputerId;
use tokio::sync::oneshot;

use super::ids;

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);

type Kademlia = kad::Behaviour<MemoryStore>;

pub(super) fn behaviour(me: PeerId, version: u8) -> Kademlia {
    let id = StreamProtocol::try_from_owned(format!("/pitchin/kad/{version}"));
    let mut config = kad::Config::new(id.expect("it starts with a slash"));
    config
        .set_query_timeout(LOOKUP_TIMEOUT)
        .set_kbucket_inserts(kad::BucketInserts::Manual)
        .set_record_filtering(kad::StoreInserts::FilterBoth)
        .set_caching(kad::Caching::Disabled)
        .set_replication_interval(None)
        .set_publication_interval(None)
        .set_provider_publication_interval(None)
        .set_periodic_bootstrap_interval(None);
    let store = MemoryStore::with_config(me, MemoryStoreConfig::default());
    let mut kademlia = Kademlia::with_config(me, store, config);
    kademlia.set_mode(Some(kad::Mode::Server));
    kademlia
}

/// Adds `neighbour` to the routing table, and stores its addresses for lookups.
pub(super) fn insert(kademlia: &mut Kademlia, neighbour: ComputerId, addresses: &[Address]) {
    kademlia.add_address(&ids::to_peer(neighbour), ids::nowhere());
    let _ = kademlia.store_mut().put(Record::new(key(neighbour), codec::encode(addresses)));
}

/// Undoes [`insert`].
pub(super) fn remove(kademlia: &mut Kademlia, neighbour: ComputerId) {
    kademlia.remove_peer(&ids::to_peer(neighbour));
    kademlia.store_mut().remove(&key(neighbour));
}

fn key(computer: ComputerId) -> RecordKey {
    RecordKey::new(&ids::to_peer(computer).to_bytes())
}

/// The lookups in progress. One that finds nothing drops its sender.
#[derive(Default)]
pub(super) struct Lookups(HashMap<QueryId, oneshot::Sender<Vec<Address>>>);

impl Lookups {
    pub fn start(
        &mut self,
        kademlia: &mut Kademlia,
        wanted: ComputerId,
    ) -> oneshot::Receiver<Vec<Address>> {
        let (reply, replied) = oneshot::channel();
        self.0.insert(kademlia.get_record(key(wanted)), reply);
        replied
    }

    pub fn handle(&mut self, kademlia: &mut Kademlia, event: kad::Event) {
        match event {
            kad::Event::OutboundQueryProgressed { id, result, .. } => {
                let Some(reply) = self.0.remove(&id) else { return };
                kademlia.query_mut(&id).iter_mut().for_each(kad::QueryMut::finish);
                if let QueryResult::GetRecord(Ok(GetRecordOk::FoundRecord(found))) = result
                    && let Ok(addresses) = codec::decode::<Vec<Address>>(&found.record.value)
                {
                    let _ = reply.send(address::distinct(&addresses));
                }
            }
            // Kademlia adds the address of each outgoing connection by itself, so remove those.
            kad::Event::RoutingUpdated { peer, addresses, .. } => {
                for address in addresses.iter().filter(|it| !it.starts_with(&ids::nowhere())) {
                    kademlia.remove_address(&peer, address);
                }
            }
            _ => {}
        }
    }
}
