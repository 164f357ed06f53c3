//! A table of who owns the files in a folder, in a job's own numbers.
//!
//! An ordinary user's node can neither give a file away nor read one of another owner. So the node
//! works only on files that are its own, and this table holds what they lack. A process that has
//! the range of ids applies the table before a job, and takes the files back after it.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::Path;
use std::{fs, io};

use protocol::codec::cbor;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteArray;

/// The extended attribute that holds a program's capabilities.
pub(crate) const CAPABILITY_ATTRIBUTE: &str = "security.capability";
/// Its key in a tar's extended header.
pub(crate) const CAPABILITY_PAX_KEY: &str = "SCHILY.xattr.security.capability";

/// The owner of one file, with all that a change of owner clears.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Ownership {
    pub uid: u32,
    pub gid: u32,
    /// The permissions, with the set-id bits.
    pub mode: u32,
    pub capabilities: Option<Capabilities>,
}

/// A program's capabilities, as revision 2 of the attribute holds them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Capabilities(ByteArray<20>);

impl Capabilities {
    /// Reads revision 2 or 3. The root that revision 3 names is dropped.
    pub fn parse(attribute: &[u8]) -> Option<Self> {
        let mut bytes = *attribute.first_chunk::<20>()?;
        let is_known = matches!((bytes[3], attribute.len()), (2, 20) | (3, 24));
        // Of the flags, only "effective" has a meaning.
        let header = [bytes[0] & 1, 0, 0, 2];
        bytes[..4].copy_from_slice(&header);
        is_known.then(|| Self(bytes.into()))
    }

    /// The attribute as an image's layer holds it.
    pub fn portable(&self) -> &[u8] {
        self.0.as_slice()
    }

    /// Revision 3, which counts only in a user namespace whose root is the host's user `root`.
    pub fn only_under(&self, root: u32) -> Vec<u8> {
        let mut attribute = [self.portable(), &root.to_le_bytes()].concat();
        attribute[3] = 3;
        attribute
    }
}

/// Stands for a path in the folder. It is a hash, because a job can make paths of any length.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct PathKey(ByteArray<16>);

impl PathKey {
    /// The folder itself.
    pub const TOP: Self = Self(ByteArray::new([0; 16]));

    /// `path` is relative, and has no `.` or `..` in it.
    pub fn of(path: &Path) -> Self {
        path.iter().fold(Self::TOP, |key, name| key.child(name))
    }

    pub fn child(&self, name: &OsStr) -> Self {
        let (mut hasher, mut key) = (blake3::Hasher::new(), [0; 16]);
        hasher.update(self.0.as_slice()).update(name.as_encoded_bytes());
        hasher.finalize_xof().fill(&mut key);
        Self(key.into())
    }
}

/// The table for one folder.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Owners {
    /// Whether the files that are not listed belong to root, or to whoever the job starts as.
    pub others_are_roots: bool,
    pub listed: BTreeMap<PathKey, Ownership>,
}

/// Reads a table of owners. A file that does not exist is an empty table.
pub(crate) fn load<T: DeserializeOwned + Default>(file: &Path) -> io::Result<T> {
    match fs::read(file) {
        Ok(bytes) => cbor::decode(&bytes).map_err(io::Error::other),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(T::default()),
        Err(error) => Err(error),
    }
}

/// Replaces `file` with `table` in one step. An empty table is given as `None`, and needs no file.
pub(crate) fn save<T: Serialize + Default>(file: &Path, table: Option<&T>) -> io::Result<()> {
    if table.is_none() && !file.exists() {
        return Ok(());
    }
    let draft = file.with_extension("new");
    fs::write(&draft, cbor::encode(table.unwrap_or(&T::default())))?;
    fs::File::open(&draft)?.sync_all()?;
    fs::rename(draft, file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn capabilities_lose_their_old_root_and_gain_the_jobs() {
        let portable = [&[1, 0, 0, 2, 0, 4][..], &[0; 14]].concat();
        let bound = Capabilities::parse(&portable).unwrap().only_under(0x0102_0304);
        assert_eq!(bound, [&[1, 0, 0, 3, 0, 4][..], &[0; 14], &[4, 3, 2, 1]].concat());
        assert_eq!(Capabilities::parse(&bound).unwrap().portable(), portable);
        for damaged in [&portable[..12], &bound[..20], &[0; 20]] {
            assert_eq!(Capabilities::parse(damaged), None);
        }
    }
}
