//! Paths inside a tree of files. They are bytes, so that names that are not UTF-8 are preserved.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_bytes::ByteBuf;

use crate::text::printable;

/// Why bytes are not a [`TreePath`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum PathError {
    /// It is absolute, or holds `..`.
    #[error("it leads outside the job's folder")]
    Escapes,
    /// A name is empty or `.`, or holds a zero byte or a slash.
    #[error("it is not a plain path")]
    Malformed,
    /// Common file systems could not hold it.
    #[error(
        "it is too long: a name may have {} bytes, and a path {} bytes or {} names",
        TreePath::MAX_NAME_BYTES,
        TreePath::MAX_BYTES,
        TreePath::MAX_DEPTH
    )]
    TooLong,
}

/// A relative path of names joined by `/`, which cannot lead out of its tree. The empty path is the
/// root. A folder sorts before all that is in it.
///
/// Clones share their bytes, since a merge keeps each path in many tables. Only the root has none.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct TreePath(Option<Arc<[u8]>>);

impl TreePath {
    pub const ROOT: Self = Self(None);
    /// The longest name: the most bytes that 255 UTF-16 units, the limit on macOS and Windows, can
    /// take.
    pub const MAX_NAME_BYTES: usize = 765;
    /// The longest path. It leaves a quarter of Linux's limit for the folder that holds the tree.
    pub const MAX_BYTES: usize = 3072;
    /// The most names in a path. A walk holds one open folder for each.
    pub const MAX_DEPTH: usize = 128;

    /// Parses a path in canonical form.
    pub fn new(bytes: impl Into<Vec<u8>>) -> Result<Self, PathError> {
        let bytes: Vec<u8> = bytes.into();
        let path = Self::of(&bytes);
        if path.as_bytes().starts_with(b"/") {
            return Err(PathError::Escapes);
        }
        path.names().try_for_each(check_name)?;
        path.within_limits()
    }

    /// Parses a path as a person types it, allowing `./` and repeated slashes.
    pub fn typed(bytes: &[u8]) -> Result<Self, PathError> {
        if bytes.starts_with(b"/") {
            return Err(PathError::Escapes);
        }
        steps(bytes).try_fold(Self::ROOT, |path, name| path.join(name))
    }

    /// The path of `name` inside this folder.
    pub fn join(&self, name: &[u8]) -> Result<Self, PathError> {
        check_name(name)?;
        let slash: &[u8] = if self.is_root() { b"" } else { b"/" };
        Self::of(&[self.as_bytes(), slash, name].concat()).within_limits()
    }

    pub fn is_root(&self) -> bool {
        self.0.is_none()
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_deref().unwrap_or_default()
    }

    /// Its names, the outermost first.
    pub fn names(&self) -> impl Iterator<Item = &[u8]> {
        self.as_bytes().split(|&byte| byte == b'/').skip(usize::from(self.is_root()))
    }

    /// Its parent and its last name, unless it is the root.
    pub fn split(&self) -> Option<(Self, &[u8])> {
        let mut parts = self.as_bytes().rsplitn(2, |&byte| byte == b'/');
        let name = parts.next().filter(|name| !name.is_empty())?;
        Some((Self::of(parts.next().unwrap_or_default()), name))
    }

    /// This path relative to `folder`, if it is that folder or inside it.
    pub fn under(&self, folder: &Self) -> Option<Self> {
        match self.as_bytes().strip_prefix(folder.as_bytes())? {
            rest if folder.is_root() || rest.is_empty() => Some(Self::of(rest)),
            rest => rest.strip_prefix(b"/").map(Self::of),
        }
    }

    /// As text for programs. Bytes that are not UTF-8 become U+FFFD.
    pub fn to_text(&self) -> String {
        String::from_utf8_lossy(self.as_bytes()).into_owned()
    }

    fn of(bytes: &[u8]) -> Self {
        Self((!bytes.is_empty()).then(|| Arc::from(bytes)))
    }

    fn within_limits(self) -> Result<Self, PathError> {
        let length = self.as_bytes().len();
        let deep = length > Self::MAX_DEPTH && self.names().count() > Self::MAX_DEPTH;
        if deep || length > Self::MAX_BYTES { Err(PathError::TooLong) } else { Ok(self) }
    }
}

/// The components of a path, without empty ones and `.`.
pub(super) fn steps(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split(|&byte| byte == b'/').filter(|step| !matches!(*step, b"" | b"."))
}

fn check_name(name: &[u8]) -> Result<(), PathError> {
    match name {
        b".." => Err(PathError::Escapes),
        b"" | b"." => Err(PathError::Malformed),
        _ if name.contains(&0) || name.contains(&b'/') => Err(PathError::Malformed),
        _ if name.len() > TreePath::MAX_NAME_BYTES => Err(PathError::TooLong),
        _ => Ok(()),
    }
}

impl Serialize for TreePath {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.as_bytes())
    }
}

impl<'de> Deserialize<'de> for TreePath {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::new(ByteBuf::deserialize(deserializer)?.into_vec())
            .map_err(|error| serde::de::Error::custom(format_args!("a path is refused: {error}")))
    }
}

/// Safe to show on a terminal.
impl fmt::Display for TreePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&printable(&self.to_text()))
    }
}

impl fmt::Debug for TreePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.as_bytes().escape_ascii())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::codec::{decode, encode};

    #[test]
    fn odd_names_are_kept_and_escapes_refused() {
        for odd in [&b"a b/'q\""[..], b"-rf", b"line\nbreak", b"\xff\xfe", b"...", b"a\\b"] {
            assert_eq!(TreePath::new(odd).unwrap().as_bytes(), odd);
        }
        for escaping in ["../x", "/x", "a/../../x", "a/..", "/"] {
            assert_eq!(TreePath::new(escaping), Err(PathError::Escapes), "{escaping}");
            assert_eq!(TreePath::typed(escaping.as_bytes()), Err(PathError::Escapes));
        }
        for malformed in ["a//b", "a/", "./a", "a\0b"] {
            assert_eq!(TreePath::new(malformed), Err(PathError::Malformed), "{malformed}");
        }
        for long in ["n".repeat(766), ["d"; 129].join("/"), vec!["n".repeat(200); 16].join("/")] {
            assert_eq!(TreePath::new(long), Err(PathError::TooLong));
        }
    }

    #[test]
    fn a_clone_shares_its_bytes_and_the_root_sorts_first() {
        let path = TreePath::new("a").unwrap();
        let clones = [path.clone(), path.clone()];
        assert_eq!(clones[0].as_bytes().as_ptr(), clones[1].as_bytes().as_ptr());
        assert_eq!(path.split().unwrap().0, TreePath::ROOT);
        assert!(TreePath::ROOT < path);
        assert_eq!(encode(&path), encode(&ByteBuf::from(b"a".to_vec())));
    }

    #[test]
    fn typed_paths_are_tidied() {
        assert_eq!(TreePath::typed(b"./a//b/"), TreePath::new("a/b"));
        assert_eq!(TreePath::typed(b"."), Ok(TreePath::ROOT));
    }

    #[test]
    fn a_longer_name_is_not_inside() {
        let path = |text: &str| TreePath::new(text).unwrap();
        assert_eq!(path("ab/c").under(&path("a")), None);
        assert_eq!(path("ab/c").under(&path("ab")), Some(path("c")));
        assert_eq!(path("ab").under(&path("ab")), Some(TreePath::ROOT));
    }

    proptest! {
        #[test]
        fn whatever_decodes_stays_inside_its_tree(text in "[a./\\x00]{0,8}") {
            if let Ok(path) = decode::<TreePath>(&encode(&text)) {
                let plain = |part| matches!(part, std::path::Component::Normal(_));
                prop_assert!(std::path::Path::new(&text).components().all(plain));
                if let Some((folder, name)) = path.split() {
                    prop_assert_eq!(folder.join(name), Ok(path.clone()));
                }
            }
        }
    }
}
