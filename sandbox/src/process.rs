//! Turns a job and its image into the process to start: its arguments, environment and user.
//! Every back end goes through here, so that a job means the same on each.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use cap_fs_ext::OpenOptionsSyncExt;
use cap_std::fs::{Dir, OpenOptions};
use protocol::job::{Ending, Program};
use serde::{Deserialize, Serialize};

use crate::Job;
use crate::command::Command;
use crate::image::{Config, ImageError, Root};
use crate::step::blocking;

/// What every job's computer is called, whatever the worker's name.
pub(crate) const HOSTNAME: &str = "pitchin";

/// The most that is read of an image's `/etc/passwd` or `/etc/group`.
pub(crate) const MAX_ACCOUNTS_BYTES: u64 = 256 << 10;

/// The most groups that a job's user gets from that file.
const MAX_GROUPS: usize = 1024;

/// Why a sandbox runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Purpose {
    /// For what it leaves in `/work/out`.
    Job,
    /// For what it changes in its image, as that image's root.
    Setup,
}

impl Purpose {
    /// Who `job` starts as, unless that is its image's `USER`.
    pub fn user(self, job: &Job) -> Option<&str> {
        job.launch.user.as_deref().or((self == Self::Setup).then_some("0:0"))
    }

    /// The part of an image's `config` that applies.
    pub fn config(self, config: &Config) -> Config {
        match self {
            Self::Job => config.clone(),
            Self::Setup => Config { user: "0:0".into(), ..config.clone() },
        }
    }
}

/// A job's first process.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Process {
    /// Its arguments and its working folder.
    pub command: Command,
    /// Its whole environment.
    pub env: BTreeMap<String, String>,
    /// Its user, as the job sees it.
    pub uid: u32,
    /// Its group, as the job sees it.
    pub gid: u32,
    /// All the groups that it is in.
    pub groups: Vec<u32>,
    /// The text for `/etc/passwd`, if the image's own does not know this user.
    pub passwd: Option<String>,
    /// The text for `/etc/group`, if the image's own does not know this group.
    pub group: Option<String>,
}

impl Process {
    /// What `job` runs on `root`. An image is unpacked for this, if it has not been.
    pub async fn of(job: &Job, root: &Root, purpose: Purpose) -> Result<Self, Ending> {
        let Root::Image(image) = root else {
            return Self::new(job, &host_config(), &UserDatabase::of_host());
        };
        let rootfs = image.rootfs_for(purpose.user(job)).await.map_err(image_ending)?;
        let accounts = blocking(move || UserDatabase::read(&rootfs)).await;
        let accounts = accounts.map_err(|error| Ending::Fault(error.to_string()))?;
        Self::new(job, &purpose.config(image.config()), &accounts)
    }

    /// The same from an image's parts, for a back end that does not unpack it.
    pub fn new(job: &Job, config: &Config, accounts: &UserDatabase) -> Result<Self, Ending> {
        let User { uid, gid, further_groups, home } = match &job.launch.user {
            Some(user) => accounts.user(user, "the job's user")?,
            None => accounts.user(&config.user, "the image's USER")?,
        };
        let defaults = [
            ("PATH", Program::DEFAULT_PATH),
            ("HOME", home),
            ("HOSTNAME", HOSTNAME),
            // Python holds back what it prints to a pipe, and loses it when the job is stopped.
            ("PYTHONUNBUFFERED", "1"),
        ];
        let of_image = config.env.iter().filter_map(|pair| pair.split_once('='));
        let of_job = job.env.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let env = defaults.into_iter().chain(of_image).chain(of_job);
        let env: BTreeMap<_, _> =
            env.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        let command = Command::new(job, config, &env["PATH"])?;

        let name = if uid == 0 { "root" } else { "job" };
        let passwd =
            with_id(&accounts.passwd, uid, &format!("{name}:x:{uid}:{gid}::{home}:/bin/sh"));
        let name = if gid == 0 { "root" } else { "job" };
        let group = with_id(&accounts.group, gid, &format!("{name}:x:{gid}:"));
        let groups = [gid].into_iter().chain(further_groups).collect();
        Ok(Self { command, env, uid, gid, groups, passwd, group })
    }

    /// Its `PATH`.
    pub fn search_path(&self) -> &str {
        self.env.get("PATH").map_or("", String::as_str)
    }
}

/// Blames an image error on either the job or this computer.
pub(crate) fn image_ending(error: ImageError) -> Ending {
    if error.is_fault() {
        Ending::Fault(error.to_string())
    } else {
        Ending::Image(error.to_string())
    }
}

/// The `host` image's user is not root, because programs expect root to be able to write to `/usr`.
fn host_config() -> Config {
    Config {
        user: "1000:1000".into(),
        env: vec!["LANG=C.UTF-8".into()],
        workdir: "/work".into(),
        ..Config::default()
    }
}

/// An image's users and groups.
pub(crate) struct UserDatabase {
    passwd: String,
    group: String,
    /// The home of a user who is not in `passwd`.
    homeless: &'static str,
}

struct User<'a> {
    uid: u32,
    gid: u32,
    further_groups: Vec<u32>,
    home: &'a str,
}

impl UserDatabase {
    /// From the text of an image's `/etc/passwd` and `/etc/group`.
    pub fn new(passwd: String, group: String) -> Self {
        Self { passwd, group, homeless: "/" }
    }

    /// None of the worker's own accounts show.
    fn of_host() -> Self {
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
    fn user(&self, stated: &str, source: &str) -> Result<User<'_>, Ending> {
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
fn with_id(file: &str, id: u32, line: &str) -> Option<String> {
    let lines = file.lines().chain([line]).flat_map(|line| [line, "\n"]);
    find(file, &id.to_string()).is_none().then(|| lines.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn process(user: &str) -> Result<Process, Ending> {
        let words = |words: &[&str]| words.iter().map(|word| word.to_string()).collect::<Vec<_>>();
        let config = Config {
            entrypoint: words(&["tool"]),
            cmd: words(&["--help"]),
            env: words(&["PATH=/opt/bin", "A=image", "B=x=y"]),
            user: user.into(),
            ..Config::default()
        };
        let accounts = UserDatabase {
            passwd: "root:x:0:0::/root:/bin/sh\napp:x:70:71::/srv:/bin/sh".into(),
            group: "root:x:0:\napp:x:71:\nstaff:x:50:\n".into(),
            homeless: "/",
        };
        let job = Job { env: [("A".into(), "job".into())].into(), ..Job::for_tests() };
        Process::new(&job, &config, &accounts)
    }

    #[test]
    fn the_job_overrides_the_image_which_overrides_the_defaults() {
        let env = process("app").unwrap().env;
        let values = ["A", "B", "PATH", "HOME"].map(|name| env[name].as_str());
        assert_eq!(values, ["job", "x=y", "/opt/bin", "/srv"]);
    }

    #[test]
    fn users_are_found_by_name_or_number() {
        let ids = |user| process(user).map(|process| (process.uid, process.gid));
        assert_eq!(ids(""), Ok((0, 0)));
        assert_eq!(ids("app"), Ok((70, 71)));
        assert_eq!(ids("70"), Ok((70, 71)));
        assert_eq!(ids("app:staff"), Ok((70, 50)));
        assert_eq!(ids("5:6"), Ok((5, 6)));
        for unknown in ["ghost", "app:ghost", "4294967295"] {
            assert!(matches!(ids(unknown), Err(Ending::Image(_))), "{unknown}");
        }
    }

    #[test]
    fn only_an_unknown_user_gets_a_new_entry() {
        assert_eq!(process("app").unwrap().passwd, None);
        let passwd = process("5:6").unwrap().passwd.unwrap();
        assert!(passwd.ends_with("/srv:/bin/sh\njob:x:5:6::/:/bin/sh\n"), "{passwd}");
    }
}
