//! Lists an allowed folder. Links are shown and never entered, and the node's home is left out.

use std::io;
use std::path::{Path, PathBuf};

use api::ErrorKind;
use cap_fs_ext::DirExt;
use cap_std::fs::{Dir, Metadata};
use globset::{GlobBuilder, GlobMatcher};
use os::direct;
use protocol::hint;

use super::Place;

/// The most names that one listing looks at.
const MAX_NAMES: usize = 100_000;
const MAX_DEPTH: usize = 32;
const MAX_GLOB_BYTES: usize = 256;

/// What a folder holds.
#[derive(Debug, Default)]
pub struct Listing {
    /// In order of path.
    pub found: Vec<Found>,
    /// Whether some of it was not looked at, being too much, too deep or closed.
    pub incomplete: bool,
}

/// One thing in a folder.
#[derive(Debug)]
pub struct Found {
    /// Its path from the folder that was listed.
    pub path: PathBuf,
    /// Its own, if it is a link.
    pub metadata: Metadata,
}

/// Reads a glob as a shell does: `*` stays in one folder, and `**` goes through any number.
pub fn pattern(glob: &str) -> Result<GlobMatcher, api::Error> {
    let refuse = |why: &dyn std::fmt::Display| {
        ErrorKind::Usage
            .because(format_args!("cannot use the glob: {why}"))
            .with_hint(hint!["write it like **/*.csv"])
    };
    if glob.len() > MAX_GLOB_BYTES {
        return Err(refuse(&format_args!("it is longer than {MAX_GLOB_BYTES} bytes")));
    }
    let glob = GlobBuilder::new(glob.trim_start_matches("./")).literal_separator(true).build();
    glob.map(|glob| glob.compile_matcher()).map_err(|error| refuse(error.kind()))
}

impl Place {
    /// What matches `pattern` in the folder that is there.
    pub fn list(&self, pattern: &GlobMatcher) -> io::Result<Listing> {
        let glob = pattern.glob().glob();
        let depth = if glob.contains("**") { usize::MAX } else { glob.matches('/').count() };
        let mut walk = Walk { place: self, pattern, depth, seen: 0, listing: Listing::default() };
        walk.folder(&direct::open_folder(&self.path)?, Path::new(""), 0)?;
        walk.listing.found.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(walk.listing)
    }
}

struct Walk<'a> {
    place: &'a Place,
    pattern: &'a GlobMatcher,
    /// How far down a match can lie.
    depth: usize,
    seen: usize,
    listing: Listing,
}

impl Walk<'_> {
    fn folder(&mut self, folder: &Dir, path: &Path, depth: usize) -> io::Result<()> {
        for entry in folder.entries()? {
            self.seen += 1;
            if self.seen > MAX_NAMES || depth > MAX_DEPTH {
                self.listing.incomplete = true;
                break;
            }
            let name = entry?.file_name();
            let path = path.join(&name);
            let Ok(metadata) = folder.symlink_metadata(&name) else { continue };
            if self.place.path.join(&path) == self.place.home {
                continue;
            }
            if metadata.is_dir() && depth < self.depth {
                let inner = folder.open_dir_nofollow(&name);
                let listed = inner.and_then(|inner| self.folder(&inner, &path, depth + 1));
                self.listing.incomplete |= listed.is_err();
            }
            if self.pattern.is_match(&path) {
                self.listing.found.push(Found { path, metadata });
            }
        }
        Ok(())
    }
}
