//! Turns a job and its image into the process to start: its arguments, environment and user.
//! Every back end goes through here, so that a job means the same on each.

use std::collections::BTreeMap;
use std::path::PathBuf;

use protocol::job::{Ending, Program};
use serde::{Deserialize, Serialize};

use crate::Job;
use crate::command::Command;
use crate::image::{Config, ImageError, Root};
use crate::user_database::{User, UserDatabase, with_id};

/// What every job's computer is called, whatever the worker's name.
pub(crate) const HOSTNAME: &str = "pitchin";

/// The port of a job's loopback interface on which its proxy listens. It is below the ephemeral
/// ports, and no common server uses it.
pub(crate) const PROXY_PORT: u16 = 31_280;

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
    /// What `job` runs on `root`, the users there, and the folder of an image's files. An image is
    /// unpacked for this, if it has not been.
    pub async fn of(
        job: &Job,
        root: &Root,
        purpose: Purpose,
    ) -> Result<(Self, UserDatabase, Option<PathBuf>), Ending> {
        let Root::Image(image) = root else {
            let accounts = UserDatabase::of_host();
            return Ok((Self::new(job, &host_config(), &accounts)?, accounts, None));
        };
        let rootfs = image.rootfs_for(purpose.user(job)).await.map_err(image_ending)?;
        // Finding the folder has just read the same two files, so this does not wait for the disk.
        let accounts = UserDatabase::read(&rootfs);
        let accounts = accounts.map_err(|error| Ending::Fault(error.to_string()))?;
        Ok((Self::new(job, &purpose.config(image.config()), &accounts)?, accounts, Some(rootfs)))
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
        let proxy = job.proxy.as_ref().map(|_| format!("http://127.0.0.1:{PROXY_PORT}"));
        let of_proxy = proxy.as_deref().into_iter().flat_map(proxy_variables);
        let env = defaults.into_iter().chain(of_image).chain(of_proxy).chain(of_job);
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

/// Some programs read only the lower-case names, and others only the upper-case ones.
fn proxy_variables(url: &str) -> [(&str, &str); 6] {
    const LOOPBACK: &str = "localhost,127.0.0.1,::1";
    [
        ("http_proxy", url),
        ("HTTP_PROXY", url),
        ("https_proxy", url),
        ("HTTPS_PROXY", url),
        ("no_proxy", LOOPBACK),
        ("NO_PROXY", LOOPBACK),
    ]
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
    fn a_proxy_replaces_the_images_own() {
        let config = Config { env: vec!["https_proxy=http://other".into()], ..Config::default() };
        let proxy = Some(tokio::sync::mpsc::channel(1).0);
        let job = Job { command: vec!["true".into()], proxy, ..Job::for_tests() };
        let env = Process::new(&job, &config, &UserDatabase::of_host()).unwrap().env;
        assert_eq!(env["https_proxy"], format!("http://127.0.0.1:{PROXY_PORT}"));
        assert!(!process("app").unwrap().env.contains_key("https_proxy"));
    }

    #[test]
    fn a_project_lies_at_a_plain_absolute_path() {
        let workdir = |path: &str| {
            let project = Some(path.into());
            let mode = crate::Mode {
                idle: true,
                persistent: true,
                workspace: true,
                volatile: false,
                project,
            };
            let job = Job { mode, ..Job::for_tests() };
            let process = Process::new(&job, &host_config(), &UserDatabase::of_host());
            process.map(|process| process.command.otherwise.workdir)
        };
        assert_eq!(workdir("/home/me/site/"), Ok("/home/me/site".into()));
        for path in ["", "site", "/", "//.", "/home/../etc"] {
            assert!(matches!(workdir(path), Err(Ending::Input(_))), "{path}");
        }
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
