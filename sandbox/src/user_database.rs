//! Reads an image's `/etc/passwd` and `/etc/group`.

use std::io::Read;
use std::path::Path;

use cap_fs_ext::OpenOptionsSyncExt;
use cap_std::fs::{Dir, OpenOptions};
use protocol::job::Ending;

/// The most that is read of an image's `/etc/passwd` or `/etc/group`.
pub(crate) const MAX_ACCOUNTS_BYTES: u64 = 256 << 10;

/// The most groups that a job's user gets from that file.
const MAX_GROUPS: usize = 1024;

/// An image's users and groups.
pub(crate) struct UserDatabase {
    pub passwd: String,
    pub group: String,
    /// The home of a user who is not in `passwd`.
    pub homeless: &'static str,
}

pub(crate) struct User<'a> {
    pub uid: u32,
    pub gid: u32,
    pub further_groups: Vec<u32>,
    pub home: &'a str,
}

impl UserDatabase {
    /// From the text of an image's `/etc/passwd` and `/etc/group`.
    pub fn new(passwd: String, group: String) -> Self {
        Self { passwd, group, homeless: "/" }
    }

    /// None of the worker's own accounts show.
    pub fn of_host() -> Self {
        Self {
            passwd: "root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n".into(),
            group: "root:x:0:\nnogroup:x:65534:\n".into(),
            homeless: "/tmp",
        }
    }

    /// A file that is missing, or leads out of the image, holds no accounts.
    pub fn read(rootfs: &Path) -> std::io::Result<Self> {
        let rootfs = Dir::open_ambient_dir(rootfs, cap_std::ambient_authority())?;
        let read = |path| {
            let mut bytes = Vec::new();
            let file = rootfs.open_with(path, OpenOptions::new().read(true).nonblock(true)).ok()?;
            file.take(MAX_ACCOUNTS_BYTES).read_to_end(&mut bytes).ok()?;
            Some(String::from_utf8_lossy(&bytes).into_owned())
        };
        let [passwd, group] =
            ["etc/passwd", "etc/group"].map(|path| read(path).unwrap_or_default());
        Ok(Self::new(passwd, group))
    }

    /// The user and the group that `stated` names, if the image has them.
    pub fn ids(&self, stated: &str) -> Option<(u32, u32)> {
        self.user(stated, "").ok().map(|user| (user.uid, user.gid))
    }

    /// Reads what `source` has `stated`: nothing, `user` or `user:group`, each by name or by number.
    pub fn user(&self, stated: &str, source: &str) -> Result<User<'_>, Ending> {
        let unknown = |what: &str, name: &str| {
            let name: String = name.chars().take(64).collect();
            Ending::Image(format!(
                "{source} names {name:?}, which is not in the image's /etc/{what}; \
                 add it there, or give a number"
            ))
        };
        let (user, group) = stated.split_once(':').unwrap_or((stated, ""));
        let user = if matches!(user, "" | "root") { "0" } else { user };
        let entry = find(&self.passwd, user);
        let field = |index: usize| entry.and_then(|line| line.split(':').nth(index));
        let uid = id(field(2).unwrap_or(user)).ok_or_else(|| unknown("passwd", user))?;
        let gid = if group.is_empty() {
            field(3).and_then(id).unwrap_or(0)
        } else {
            let number = find(&self.group, group).and_then(|line| line.split(':').nth(2));
            id(number.unwrap_or(group)).ok_or_else(|| unknown("group", group))?
        };
        let home = field(5).filter(|home| !home.is_empty()).unwrap_or(self.homeless);
        // As under Docker, a stated group is the only one.
        let name = field(0).filter(|_| group.is_empty());
        let further_groups = name.map(|name| self.groups_of(name, gid)).unwrap_or_default();
        Ok(User { uid, gid, further_groups, home })
    }

    /// The groups that list the user `name`, but for its own.
    fn groups_of(&self, name: &str, own: u32) -> Vec<u32> {
        let listing = self.group.lines().filter_map(|line| {
            let mut fields = line.split(':').skip(2);
            let (gid, members) = (id(fields.next()?)?, fields.next()?);
            members.split(',').any(|member| member == name).then_some(gid)
        });
        listing.filter(|gid| *gid != own).take(MAX_GROUPS).collect()
    }
}

/// The kernel reserves the highest number.
fn id(text: &str) -> Option<u32> {
    text.parse().ok().filter(|id| *id != u32::MAX)
}

/// The line of a passwd or group file with the name or number `key`.
fn find<'a>(file: &'a str, key: &str) -> Option<&'a str> {
    let column = if id(key).is_some() { 2 } else { 0 };
    file.lines().find(|line| line.split(':').nth(column) == Some(key))
}

/// `file` with `line` added, unless it has the number `id` already.
pub(crate) fn with_id(file: &str, id: u32, line: &str) -> Option<String> {
    let lines = file.lines().chain([line]).flat_map(|line| [line, "\n"]);
    find(file, &id.to_string()).is_none().then(|| lines.collect())
}
