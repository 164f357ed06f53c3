//! Stored files as objects of the content store. A file's metadata is its names, as JSON.

use protocol::eviction::Usage;
use protocol::ids::FileId;
use protocol::units::Bytes;
use serde::{Deserialize, Serialize};

use super::Name;
use crate::objects::Kind;

/// How many earlier names of one file are remembered.
const MAX_OTHER_NAMES: usize = 7;

#[derive(Default)]
pub struct StoredFile;

#[derive(Serialize, Deserialize)]
pub struct Names {
    #[serde(flatten)]
    pub latest: Name,
    pub other_names: Vec<String>,
}

impl Kind for StoredFile {
    type Id = FileId;
    type Metadata = Names;
    const EXTENSION: &str = "json";

    /// A file whose names were lost in a power cut is called by its id. It may have been marked,
    /// so it stays on own computers.
    fn load(&mut self, id: FileId, json: &[u8], length: Bytes) -> Option<(Names, Usage)> {
        let unnamed = |_| Names::new(Name::from_any(&id.to_string()).mine_if(true), None);
        Some((serde_json::from_slice(json).unwrap_or_else(unnamed), Usage::one(length)))
    }
}

impl Names {
    pub fn new(latest: Name, earlier: Option<&Self>) -> Self {
        let latest = latest.mine_if(earlier.is_some_and(|it| it.latest.mine));
        let earlier = earlier.into_iter();
        let earlier = earlier.flat_map(|it| [&it.latest.name].into_iter().chain(&it.other_names));
        let others = earlier.filter(|name| **name != latest.name).take(MAX_OTHER_NAMES);
        Self { other_names: others.cloned().collect(), latest }
    }
}
