//! What this computer's packages shipped in `/etc`, by the package manager's own records.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use data_encoding::HEXLOWER;
use md5::Md5;
use sha2::{Digest, Sha256};

/// Each changes whenever a package is installed, upgraded or removed.
pub(super) const DATABASES: [&str; 4] = [
    "var/lib/dpkg/status",
    "var/lib/rpm/Packages",
    "var/lib/rpm/rpmdb.sqlite",
    "usr/lib/sysimage/rpm/Packages.db",
];

/// For each path from `/etc`, the digests in hex of what a package may have put there.
#[derive(Debug, Default)]
pub(super) struct Shipped(HashMap<PathBuf, Vec<String>>);

impl Shipped {
    /// Reads the records of the system at `root`. It is empty if they are of no known kind.
    pub fn read(root: &Path) -> Self {
        let mut shipped = Self::default();
        let text = |path: &str| {
            String::from_utf8_lossy(&fs::read(root.join(path)).unwrap_or_default()).into_owned()
        };
        shipped.add_dpkg(&text(DATABASES[0]));
        // `ucf` installs a copy of a template, and its own records also cover generated files.
        for line in text("var/lib/ucf/registry").lines() {
            let mut words = line.split_whitespace();
            let Some((package, path)) = words.next().zip(words.next()) else { continue };
            for line in text(&format!("var/lib/dpkg/info/{package}.md5sums")).lines() {
                shipped.add(path, line.split(' ').next().unwrap_or_default());
            }
        }
        if shipped.is_empty() && DATABASES[1..].iter().any(|path| root.join(path).exists()) {
            shipped.add_rpm(&query_rpm(root));
        }
        shipped
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether any package has a file at `path`, which is from `/etc`.
    pub fn lists(&self, path: &Path) -> bool {
        self.0.contains_key(path)
    }

    /// Whether a package shipped exactly these `bytes` for `path`.
    pub fn holds(&self, path: &Path, bytes: &[u8]) -> bool {
        let Some(digests) = self.0.get(path) else { return false };
        let digest = match digests[0].len() {
            32 => HEXLOWER.encode(&Md5::digest(bytes)),
            _ => HEXLOWER.encode(&Sha256::digest(bytes)),
        };
        digests.contains(&digest)
    }

    fn add(&mut self, path: &str, digest: &str) {
        if let (Some(path), 32 | 64) = (path.strip_prefix("/etc/"), digest.len()) {
            self.0.entry(path.into()).or_default().push(digest.into());
        }
    }

    /// The field `Conffiles` has a line for each file: its path, its digest and perhaps flags.
    fn add_dpkg(&mut self, status: &str) {
        for field in status.split("\nConffiles:\n").skip(1) {
            for line in field.lines().map_while(|line| line.strip_prefix(' ')) {
                let line =
                    line.trim_end_matches(" remove-on-upgrade").trim_end_matches(" obsolete");
                if let Some((path, digest)) = line.rsplit_once(' ') {
                    self.add(path, digest);
                }
            }
        }
    }

    fn add_rpm(&mut self, listing: &str) {
        for (digest, path) in listing.lines().filter_map(|line| line.split_once(' ')) {
            self.add(path, digest);
        }
    }
}

/// A line for each installed file: its digest and its path.
fn query_rpm(root: &Path) -> String {
    let mut rpm = Command::new("/usr/bin/rpm");
    rpm.arg("--root").arg(root).args(["--query", "--all", "--nodigest", "--nosignature"]);
    rpm.args(["--queryformat", "[%{FILEDIGESTS} %{FILENAMES}\\n]"]).stdin(Stdio::null());
    rpm.output().map(|output| String::from_utf8_lossy(&output.stdout).into()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rpms_digests_are_sha_256_and_a_folder_has_none() {
        let digest = HEXLOWER.encode(&Sha256::digest("shipped"));
        let mut shipped = Shipped::default();
        shipped.add_rpm(&format!(" /etc/folder\n{digest} /etc/a b\n{digest} /usr/bin/c\n"));
        assert_eq!(Vec::from_iter(shipped.0.keys()), [Path::new("a b")]);
        assert!(shipped.holds("a b".as_ref(), b"shipped") && !shipped.holds("a b".as_ref(), b"x"));
    }
}
