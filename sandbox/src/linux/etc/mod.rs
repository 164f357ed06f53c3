//! The `/etc` of the `host` image: a copy of those settings of this computer that hold no secret.
//!
//! Installed programs need their settings, and people put tokens among them. So the rule fails
//! closed. A file is copied only if any user may read it, and it is either unchanged from what its
//! package shipped or one of a few that are public by nature. What is checked is what is copied, so
//! a later edit reaches no job.

mod packages;

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use globset::{GlobBuilder, GlobSet};
use tempfile::TempDir;

use self::packages::Shipped;
use super::builtin::is_in_system_folder;

/// Files that a computer generates or its administrator edits, and that programs need even so.
/// None of them is a place for a secret.
const PUBLIC: &[&str] = &[
    // Finding libraries, and tables.
    "{ld.so.cache,ld-musl-*.path,os-release,localtime,timezone}",
    "{mime.types,protocols,services,papersize}",
    "{xml,sgml}/{catalog,*.xml,*.cat}",
    // Certificates, and the system's choice of ciphers.
    "ssl/{cert.pem,openssl.cnf,certs/*.crt,certs/*.pem,certs/java/cacerts}",
    "pki/tls/{cert.pem,openssl.cnf,certs/ca-bundle*.crt}",
    "{ca-certificates,pki/ca-trust}/extracted/**",
    "crypto-policies/{config,back-ends/*}",
    // Programs that do not start without theirs.
    "java*/**/{java.security,*.policy,jvm*.cfg,logging.properties}",
    "R/{Renviron,Makeconf,ldpaths}",
    "texmf/{ls-R,web2c/texmf.cnf}",
    "ImageMagick-?/policy.xml",
    "fonts/{fonts.conf,local.conf}",
];

/// With no package manager to ask, these folders are shown as they are.
const WITHOUT_PACKAGES: &[&str] = &[
    "{R,perl,texmf,fonts,terminfo,ghostscript,libreoffice,ImageMagick-?}/**",
    "{java*/security/**,matplotlibrc}",
];

/// These say which services run here, which no job needs to know.
const SERVICES: &[&str] = &["{ssh,systemd,runlevels,rc?.d}"];

/// Besides the package databases, a change to one of these calls for a new copy.
const WATCHED: [&str; 6] = [
    "etc/alternatives",
    "etc/ld.so.cache",
    "etc/localtime",
    "etc/pki/ca-trust/extracted/pem",
    "etc/ssl/certs",
    "etc/fonts/conf.d",
];

const MAX_FILE_BYTES: u64 = 8 << 20;
/// How many entries of `/etc` are looked at.
const MAX_ENTRIES: usize = 100_000;

/// Makes the copy when a job first needs it, and again after a package has changed.
pub(super) struct HostEtc {
    /// The system whose `/etc` is copied.
    root: PathBuf,
    /// Holds the copies.
    folder: PathBuf,
    current: Mutex<Option<(Stamp, Arc<TempDir>)>>,
}

/// When each of the files that call for a new copy was last changed.
type Stamp = Vec<Option<(i64, i64)>>;

impl HostEtc {
    /// Removes the copies that an earlier run of the node left in `folder`.
    pub fn new(folder: PathBuf) -> Self {
        super::remove_folder(&folder).ok();
        Self { root: "/".into(), folder, current: Mutex::default() }
    }

    /// Blocks.
    pub fn stamp(&self) -> Stamp {
        let changed = |path: &&str| self.root.join(path).symlink_metadata().ok();
        let watched = packages::DATABASES.iter().chain(&WATCHED).map(changed);
        watched.map(|it| it.map(|it| (it.ctime(), it.ctime_nsec()))).collect()
    }

    /// The current copy, which lasts for as long as it is held. Blocks.
    pub fn get(&self) -> io::Result<Arc<TempDir>> {
        let stamp = self.stamp();
        let mut current = self.current.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, copy)) = current.as_ref().filter(|it| it.0 == stamp && it.1.path().exists())
        {
            return Ok(copy.clone());
        }
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let copy = Arc::new(tempfile::tempdir_in(&self.folder)?);
        fs::set_permissions(copy.path(), Permissions::from_mode(0o755))?;
        let shipped = Shipped::read(&self.root);
        Copier { root: &self.root, etc: self.root.join("etc"), to: copy.path(), shipped }.run()?;
        *current = Some((stamp, copy.clone()));
        Ok(copy)
    }
}

struct Copier<'a> {
    root: &'a Path,
    etc: PathBuf,
    to: &'a Path,
    shipped: Shipped,
}

impl Copier<'_> {
    fn run(&self) -> io::Result<()> {
        static IS_SERVICES: LazyLock<GlobSet> = LazyLock::new(|| globs(SERVICES));
        let (mut folders, mut links, mut budget) = (vec![PathBuf::new()], Vec::new(), MAX_ENTRIES);
        while let Some(folder) = folders.pop() {
            let entries = fs::read_dir(self.etc.join(&folder)).into_iter().flatten().flatten();
            for entry in entries.take(budget) {
                budget -= 1;
                let path = folder.join(entry.file_name());
                let is_open = || entry.metadata().is_ok_and(|it| it.mode() & 0o005 == 0o005);
                match entry.file_type() {
                    Ok(kind) if kind.is_symlink() => links.push(path),
                    Ok(kind) if kind.is_file() => self.file(&path)?,
                    Ok(kind) if kind.is_dir() && is_open() && !IS_SERVICES.is_match(&path) => {
                        folders.push(path);
                    }
                    _ => {}
                }
            }
        }
        // A link is shown if what it leads to is, so these come last.
        links.iter().try_for_each(|path| self.link(path))
    }

    fn is_public(&self, path: &Path) -> bool {
        static ALWAYS: LazyLock<GlobSet> = LazyLock::new(|| globs(PUBLIC));
        static OTHERWISE: LazyLock<GlobSet> = LazyLock::new(|| globs(WITHOUT_PACKAGES));
        ALWAYS.is_match(path) || self.shipped.is_empty() && OTHERWISE.is_match(path)
    }

    fn file(&self, path: &Path) -> io::Result<()> {
        let is_public = self.is_public(path);
        if !is_public && !self.shipped.lists(path) {
            return Ok(());
        }
        // A program may insist on a package's folder, even if all that is in it stays hidden.
        let target = self.place(path)?;
        let Some((bytes, mode)) = read_if_open(&self.etc.join(path)) else { return Ok(()) };
        let has_key = || String::from_utf8_lossy(&bytes).contains("PRIVATE KEY-----");
        if self.shipped.holds(path, &bytes) || is_public && !has_key() {
            fs::write(&target, &bytes)?;
            fs::set_permissions(target, Permissions::from_mode(mode & 0o755 | 0o444))?;
        }
        Ok(())
    }

    fn link(&self, path: &Path) -> io::Result<()> {
        let source = self.etc.join(path);
        let (Ok(text), Ok(end)) = (source.read_link(), source.canonicalize()) else {
            return Ok(());
        };
        let is_shown = match end.strip_prefix(&self.etc) {
            Ok(inside) => self.to.join(inside).exists(),
            Err(_) => end
                .strip_prefix(self.root)
                .is_ok_and(|it| is_in_system_folder(&Path::new("/").join(it))),
        };
        if is_shown {
            symlink(text, self.place(path)?)
        } else if end.starts_with(&self.etc) {
            Ok(())
        } else {
            self.file(path)
        }
    }

    /// Where `path` goes in the copy. The folders above it are made, whatever the umask is.
    fn place(&self, path: &Path) -> io::Result<PathBuf> {
        let target = self.to.join(path);
        let missing: Vec<_> = target.ancestors().skip(1).take_while(|it| !it.exists()).collect();
        for folder in missing.into_iter().rev() {
            fs::create_dir(folder)?;
            fs::set_permissions(folder, Permissions::from_mode(0o755))?;
        }
        Ok(target)
    }
}

/// The bytes and the mode of a regular file that any user may read.
fn read_if_open(path: &Path) -> Option<(Vec<u8>, u32)> {
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
    let found = file.metadata().ok()?;
    if !found.is_file() || found.mode() & 0o004 == 0 || found.len() > MAX_FILE_BYTES {
        return None;
    }
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok()?;
    Some((bytes, found.mode()))
}

fn globs(patterns: &[&str]) -> GlobSet {
    let glob = |pattern: &&str| GlobBuilder::new(pattern).literal_separator(true).build();
    let globs: Result<Vec<_>, _> = patterns.iter().map(glob).collect();
    globs.and_then(GlobSet::new).expect("the patterns above are well formed")
}

#[cfg(test)]
mod tests {
    use md5::{Digest, Md5};

    use super::*;

    #[test]
    fn only_what_was_shipped_or_is_public_is_copied_and_a_new_package_is_noticed() {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        let write = |path: &str, text: &str| {
            fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
            fs::write(root.join(path), text).unwrap();
        };
        let set_mode =
            |path, mode| fs::set_permissions(root.join(path), Permissions::from_mode(mode));
        let digest = data_encoding::HEXLOWER.encode(&Md5::digest("shipped"));
        let install = |paths: &[&str]| {
            let lines: String =
                paths.iter().map(|path| format!(" /etc/{path} {digest}\n")).collect();
            write(
                "var/lib/dpkg/status",
                &format!("Package: a\nConffiles:\n{lines}Description: b\n"),
            );
        };
        for path in
            ["a/same", "a/closed", "shut/same", "stray", "later", "copied", "perl/Config.pm"]
        {
            write(&format!("etc/{path}"), "shipped");
        }
        for path in ["etc/b/edited", "etc/generated", "etc/ld.so.cache", "usr/tool", "home/key"] {
            write(path, "other");
        }
        write("etc/ssl/certs/both.pem", "-----BEGIN PRIVATE KEY-----");
        write("var/lib/ucf/registry", "c \t /etc/copied\nc \t /etc/generated\n");
        write("var/lib/dpkg/info/c.md5sums", &format!("{digest}  usr/share/c/template\n"));
        for (link, target) in
            [("1", "a/same"), ("2", "../usr/tool"), ("3", "stray"), ("4", "../home/key")]
        {
            symlink(target, root.join("etc").join(link)).unwrap();
        }
        std::process::Command::new("chmod").args(["-R", "a+rX"]).arg(&root).status().unwrap();
        set_mode("etc/a/closed", 0o640).and(set_mode("etc/shut", 0o750)).unwrap();
        install(&["a/same", "a/closed", "shut/same", "b/edited"]);

        let etc = HostEtc { root: root.clone(), ..HostEtc::new(root.join("copies")) };
        let first = etc.get().unwrap();
        let find = ["-mindepth", "1", "-printf", "%P\\n"];
        let found =
            std::process::Command::new("find").arg(first.path()).args(find).output().unwrap();
        let mut found: Vec<_> = str::from_utf8(&found.stdout).unwrap().lines().collect();
        found.sort();
        assert_eq!(found.join(" "), "1 2 a a/same b copied ld.so.cache ssl ssl/certs");
        assert!(Arc::ptr_eq(&first, &etc.get().unwrap()));

        // A file's time is only as fine as the kernel's tick.
        while Arc::ptr_eq(&first, &etc.get().unwrap()) {
            install(&["later"]);
        }
        assert!(
            etc.get().unwrap().path().join("later").exists() && first.path().join("a").exists()
        );
    }
}
