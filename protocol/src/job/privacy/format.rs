//! Tells from a file's name and first bytes how it can be searched for secrets.

/// What a file is, as far as that matters to a search.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// Searched as it is.
    Text,
    /// Searched once its zero bytes are left out, since secrets are ASCII.
    Utf16,
    /// Searched once it is decompressed.
    Gzip,
    /// The same.
    Zstd,
    /// Each file in it is searched.
    Tar,
    /// Not searched, and so kept on own computers.
    OtherArchive,
    /// A part of a repository's history, of which the same holds.
    History,
    /// Data, such as an image or a model. It is not searched, and may leave.
    Binary,
}

/// How 7z, RAR, xz, LZ4 and `compress` start their files.
const ARCHIVES: &[&[u8]] =
    &[b"7z\xbc\xaf\x27\x1c", b"Rar!\x1a\x07", b"\xfd7zXZ\0", b"\x04\x22\x4d\x18", b"\x1f\x9d\x90"];
/// How git's packs and bundles start.
const HISTORIES: &[&[u8]] = &[b"PACK\0\0\0", b"# v2 git bundle\n", b"# v3 git bundle\n"];

impl Format {
    /// How much of a file [`Self::of`] needs.
    pub const HEAD_BYTES: usize = 1024;

    /// The format of the file at `path` that starts with `head`.
    pub fn of(path: &str, head: &[u8]) -> Self {
        let has = |offset: usize, magic: &[u8]| {
            head.get(offset..).is_some_and(|rest| rest.starts_with(magic))
        };
        if is_in_history(path) || HISTORIES.iter().any(|magic| has(0, magic)) {
            Self::History
        } else if has(0, b"\x1f\x8b\x08") {
            Self::Gzip
        } else if has(0, b"\x28\xb5\x2f\xfd") || has(0, b"\x50\x2a\x4d\x18") {
            Self::Zstd
        } else if has(257, b"ustar\0") || has(257, b"ustar  \0") {
            Self::Tar
        } else if ARCHIVES.iter().any(|magic| has(0, magic))
            || has(0, b"BZh") && has(4, b"1AY&SY")
            || has(0, b"PK\x03\x04") && is_named_like_zip(path)
        {
            Self::OtherArchive
        } else if has(0, b"\xff\xfe") || has(0, b"\xfe\xff") {
            Self::Utf16
        } else if head.contains(&0) {
            Self::Binary
        } else {
            Self::Text
        }
    }
}

/// Whether `path` is a loose object of git, or lies in Mercurial's store.
fn is_in_history(path: &str) -> bool {
    let is_hex = |name: &str| name.bytes().all(|byte| byte.is_ascii_hexdigit());
    let names: Vec<_> = path.split('/').collect();
    let is_object = matches!(names[..], [.., "objects", folder, name]
        if folder.len() == 2 && [38, 62].contains(&name.len()) && is_hex(folder) && is_hex(name));
    is_object || names.windows(2).any(|pair| pair == [".hg", "store"])
}

/// Under another extension, a zip file is a format of data, such as `.xlsx`, `.npz` or `.pt`.
fn is_named_like_zip(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path).trim_start_matches('.');
    !name.contains('.') || name.to_ascii_lowercase().contains(".zip")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::STDIN_NAME;

    #[test]
    fn only_what_packs_other_files_is_kept_home_unseen() {
        let object = format!("app/.git/objects/ab/{}", "c".repeat(38));
        let cases: [(&str, &[u8], _); 9] = [
            (&object, b"x\x01", Format::History),
            ("renamed", b"PACK\0\0\0\x02", Format::History),
            ("app/.git/HEAD", b"ref: refs/heads/main\n", Format::Text),
            ("app.ZIP", b"PK\x03\x04\0", Format::OtherArchive),
            (STDIN_NAME, b"PK\x03\x04\0", Format::OtherArchive),
            ("rows.csv.bz2", b"BZh91AY&SY", Format::OtherArchive),
            ("weights.npz", b"PK\x03\x04\0", Format::Binary),
            ("photo.png", b"\x89PNG\r\n\x1a\n\0", Format::Binary),
            ("list", b"PACKAGES\n", Format::Text),
        ];
        for (path, head, format) in cases {
            assert_eq!(Format::of(path, head), format, "{path}");
        }
    }
}
