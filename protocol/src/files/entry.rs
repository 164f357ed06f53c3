//! One entry of a listing.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::path::{TreePath, steps};
use crate::units::Bytes;

/// A file, folder or link. It has no owner: whoever receives it owns it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub path: TreePath,
    pub kind: Kind,
    /// Unix permissions. A receiver applies only [`Self::MODE_BITS`].
    pub mode: u32,
    pub modified: Modified,
}

impl Entry {
    /// Read, write and execute: never setuid, setgid or sticky.
    pub const MODE_BITS: u32 = 0o777;

    /// An input of up to this size is always copied, so that the job may write to it.
    pub const MAX_COPIED_BYTES: u64 = 16 << 20;

    /// Whether jobs may share one read-only copy of it. Files in `/work/out`, where results are
    /// written, and the standard input are never shared.
    pub fn may_be_shared(&self) -> bool {
        let is_special =
            |top: &[u8]| top.eq_ignore_ascii_case(b"out") || top == super::STDIN_NAME.as_bytes();
        self.size() > Self::MAX_COPIED_BYTES && !self.path.names().next().is_some_and(is_special)
    }

    /// The size of its contents, in bytes.
    pub fn size(&self) -> u64 {
        match self.kind {
            Kind::File(size) => size.0,
            Kind::Folder | Kind::Link(_) => 0,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// A regular file of this size, holes included.
    File(Bytes),
    /// A folder. Its contents follow it in the listing.
    Folder,
    Link(LinkTarget),
}

/// The text of a symbolic link.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LinkTarget(#[serde(with = "serde_bytes")] pub Vec<u8>);

impl LinkTarget {
    /// The relative link from `link` to `target`, both of one tree.
    pub fn between(link: &TreePath, target: &TreePath) -> Self {
        let climb = b"../".repeat(link.names().count().saturating_sub(1));
        Self(
            [climb.as_slice(), if target.is_root() { &b"."[..] } else { target.as_bytes() }]
                .concat(),
        )
    }

    /// The target of a link at `link`, if that is certain to be inside the tree.
    ///
    /// `..` is allowed only at the start. There it climbs real folders, whereas a later name may be
    /// another link, from which `..` could lead anywhere.
    pub fn resolve(&self, link: &TreePath) -> Option<TreePath> {
        if self.0.is_empty() || self.0.starts_with(b"/") || self.0.len() > TreePath::MAX_BYTES {
            return None;
        }
        let mut at = link.split()?.0;
        let mut steps = steps(&self.0).peekable();
        while steps.next_if(|step| step == b"..").is_some() {
            at = at.split()?.0;
        }
        steps.try_fold(at, |at, name| at.join(name)).ok()
    }
}

/// A file's modification time. It is only carried along, and never compared with a clock.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Modified {
    /// Since the Unix epoch, rounded down.
    pub seconds: i64,
    pub nanoseconds: u32,
}

impl From<SystemTime> for Modified {
    fn from(time: SystemTime) -> Self {
        let nanoseconds = match time.duration_since(SystemTime::UNIX_EPOCH) {
            Ok(after) => after.as_nanos().cast_signed(),
            Err(before) => -before.duration().as_nanos().cast_signed(),
        };
        Self {
            seconds: nanoseconds.div_euclid(1_000_000_000) as i64,
            nanoseconds: nanoseconds.rem_euclid(1_000_000_000) as u32,
        }
    }
}

impl Modified {
    /// The same moment, if this system can represent it.
    pub fn to_system_time(self) -> Option<SystemTime> {
        let whole = Duration::from_secs(self.seconds.unsigned_abs());
        let second = match self.seconds {
            0.. => SystemTime::UNIX_EPOCH.checked_add(whole),
            _ => SystemTime::UNIX_EPOCH.checked_sub(whole),
        };
        second?.checked_add(Duration::from_nanos(self.nanoseconds.into()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn resolve(link: &str, target: &str) -> Option<String> {
        LinkTarget(target.into()).resolve(&TreePath::new(link).unwrap()).map(|to| to.to_text())
    }

    #[test]
    fn a_link_may_climb_only_to_the_root_and_only_first() {
        assert_eq!(resolve("a/b/link", "../c/./d/").as_deref(), Some("a/c/d"));
        assert_eq!(resolve("a/link", "..").as_deref(), Some(""));
        for outside in ["../../x", "/etc/passwd", "b/../c", "", "b\0"] {
            assert_eq!(resolve("a/link", outside), None, "{outside}");
        }
    }

    proptest! {
        #[test]
        fn a_link_between_two_paths_leads_there(
            link in "[ab](/[ab]){0,3}",
            target in "([ab](/[ab]){0,3})?",
        ) {
            let (link, target) = (TreePath::new(link).unwrap(), TreePath::new(target).unwrap());
            prop_assert_eq!(LinkTarget::between(&link, &target).resolve(&link), Some(target));
        }

        #[test]
        fn times_survive_on_both_sides_of_1970(seconds: i32, nanoseconds in 0..1_000_000_000_u32) {
            let modified = Modified { seconds: seconds.into(), nanoseconds };
            prop_assert_eq!(Modified::from(modified.to_system_time().unwrap()), modified);
        }
    }
}
