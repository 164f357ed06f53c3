//! Prepares a job that has a writable mount.
//!
//! An engine cannot translate a folder's owners, so the job runs as the folder's owner. The engine
//! also works on the container's files as root, with the folder mounted, and must be kept out of it.

use std::collections::BTreeSet;
use std::io;
use std::path::{MAIN_SEPARATOR, Path, PathBuf};

use bollard::models::{ContainerCreateBody, SystemInfo};
use protocol::job::{Ending, Launch};

use super::attempt::Attempt;
use super::container::Container;
use super::{Engine, os};
use crate::command::WORK;
use crate::process::Process;
use crate::{Attached, Job};

/// How the users of an engine's containers appear in this computer's folders.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum IdMapping {
    /// As the same numbers.
    Identity,
    /// Root is the user who runs the engine, and the others are strangers.
    Rootless,
    /// All as strangers.
    Remapped,
    /// All as the user who shares folders with the engine's virtual machine.
    FileSharing,
}

impl IdMapping {
    pub fn of(info: &SystemInfo) -> Self {
        let has = |name| info.security_options.iter().flatten().any(|it| it.contains(name));
        if !cfg!(target_os = "linux") {
            Self::FileSharing
        } else if has("name=rootless") || info.operating_system.as_deref() == Some("Docker Desktop")
        {
            Self::Rootless
        } else if has("name=userns") {
            Self::Remapped
        } else {
            Self::Identity
        }
    }
}

impl Engine {
    /// What `describe` makes of `job`, run as the user whose files its mounts' owner can use.
    pub(super) fn process_for_mounts(
        &self,
        job: &Job,
        describe: impl Fn(&Job) -> Result<Process, Ending>,
    ) -> Result<Process, Ending> {
        let process = describe(job)?;
        let (uid, gid) = match self.id_mapping {
            _ if !job.has_writable_mount() => return Ok(process),
            IdMapping::FileSharing => return Ok(process),
            IdMapping::Identity => owner_of_mounts(job)?,
            IdMapping::Rootless => (0, 0),
            IdMapping::Remapped => {
                let why = "the container engine remaps users, so the owner of a writable mount \
                           could not use a job's files";
                return Err(Ending::Fault(why.into()));
            }
        };
        if (process.uid, process.gid) == (uid, gid) {
            return Ok(process);
        }
        if job.launch.user.is_some() && process.uid != uid {
            return Err(Ending::Input(format!(
                "under Docker and Podman, a job with a writable mount runs as the folder's owner, \
                 who is user {uid}; name that user, or none"
            )));
        }
        let launch = Launch { user: Some(format!("{uid}:{gid}")), ..job.launch.clone() };
        describe(&Job { launch, ..job.clone() })
    }
}

fn writable_mounts(job: &Job) -> impl Iterator<Item = &Attached> {
    job.attached.iter().filter(|folder| folder.is_writable_mount())
}

/// Whether a link can have come into the path of a mount point since the last run of `job`. Only
/// root can replace a top-level folder, and a job that is root gains nothing from the engine.
pub(super) fn may_have_linked_mount_points(job: &Job) -> bool {
    let is_exposed = |folder: &Attached| {
        let mut above = Path::new(&folder.path).ancestors().skip(1);
        above.any(|parent| {
            let is_below_top_level = parent.components().count() > 2;
            is_below_top_level || job.attached.iter().any(|it| parent == Path::new(&it.path))
        })
    };
    job.has_writable_mount() && job.attached.iter().any(is_exposed)
}

/// The user who owns them all, and a group of theirs.
fn owner_of_mounts(job: &Job) -> Result<(u32, u32), Ending> {
    let owners = writable_mounts(job).map(|mount| os::owner_of(mount.source.as_ref()));
    let owners = owners.collect::<io::Result<BTreeSet<_>>>();
    let owners = owners.map_err(|why| Ending::Fault(format!("cannot open a mount: {why}")))?;
    let common = owners.first().filter(|(uid, _)| owners.iter().all(|other| other.0 == *uid));
    common.copied().ok_or_else(|| {
        let why = "under Docker and Podman, all of a job's writable mounts must have one owner";
        Ending::Input(why.into())
    })
}

impl Attempt<'_> {
    /// Fails if a link could lead the engine, which works as root, into a writable mount. It checks
    /// each mount point, each of `workdirs`, and `/etc`, where files are delivered too.
    ///
    /// It makes `container` of the `bare` request, and looks into that.
    pub(super) async fn refuse_linked_paths(
        &self,
        container: &Container<'_>,
        bare: ContainerCreateBody,
        workdirs: &[&str],
    ) -> Result<(), Ending> {
        if !self.job.has_writable_mount() {
            return Ok(());
        }
        container.create_unmounted(bare).await?;
        let points = self.job.attached.iter().map(|folder| folder.path.as_str());
        let paths: BTreeSet<_> = points.chain(workdirs.iter().copied()).chain(["/etc"]).collect();
        for path in paths {
            if let Some((step, what)) = self.first_link_in(container, path).await? {
                return Err(Ending::Input(format!(
                    "under Docker and Podman, a job with a writable mount cannot reach {path:?} \
                     through a link or `..`, and {step:?} is {what}; name the folder by its own path"
                )));
            }
        }
        Ok(container.remove().await?)
    }

    /// Fails if giving the container its files, or starting `process`, could change a mounted folder.
    pub(super) fn check_writable_mounts(&self, process: &Process) -> Result<(), Ending> {
        for mount in writable_mounts(self.job) {
            let refuse = |why: String| {
                let path = &mount.path;
                Err(Ending::Input(format!(
                    "under Docker and Podman, no writable mount can be at {path:?}, because {why}"
                )))
            };
            let place = Path::new(&mount.path);
            let mut above = place.ancestors().skip(1).flat_map(|it| it.strip_prefix(WORK));
            // The engine would replace the folder above the mount with it, and delete all below.
            let is_no_folder = |input: &&Path| {
                self.job.work().join(input).symlink_metadata().is_ok_and(|it| !it.is_dir())
            };
            if let Some(input) = above.find(is_no_folder) {
                return refuse(format!("the input {input:?} is not a folder"));
            }
            let workdir = Path::new(&process.command.otherwise.workdir);
            if let Ok(inside) = workdir.strip_prefix(place)
                && !Path::new(&mount.source).join(inside).is_dir()
            {
                return refuse(format!("it does not hold the working folder {workdir:?}"));
            }
        }
        Ok(())
    }

    /// The first component of `path` that is a symbolic link or `..`, and which of those it is. It
    /// makes folders in `container`, which must come from [`Container::create_unmounted`].
    pub(super) async fn first_link_in(
        &self,
        container: &Container<'_>,
        path: &str,
    ) -> Result<Option<(PathBuf, &'static str)>, Ending> {
        let mut step = PathBuf::from("/");
        for name in Path::new(path).iter().skip(1) {
            step.push(name);
            let what = if name == ".." {
                Some("a step up")
            } else {
                self.link_at(container, &step).await?
            };
            if let Some(what) = what {
                return Ok(Some((step, what)));
            }
        }
        Ok(None)
    }

    /// Describes the link that the job could find at `path`.
    async fn link_at(
        &self,
        container: &Container<'_>,
        path: &Path,
    ) -> Result<Option<&'static str>, Ending> {
        let is_link_in = |place: &str, source: &Path| {
            path.strip_prefix(place).is_ok_and(|rest| source.join(rest).is_symlink())
        };
        match self.job.attached.iter().find(|folder| path.starts_with(&folder.path)) {
            Some(folder) if path != Path::new(&folder.path) => {
                let is_link = is_link_in(&folder.path, Path::new(&folder.source));
                return Ok(is_link.then_some("a link in a mount"));
            }
            None if is_link_in(WORK, &self.job.work()) => {
                return Ok(Some("a link among its inputs"));
            }
            _ => {}
        }
        // A container's paths are Linux's, on whichever system this runs.
        let path = path.to_string_lossy().replace(MAIN_SEPARATOR, "/");
        let is_folder = container.make_folder(&path).await?;
        Ok((!is_folder).then_some("a link in the image, or a file"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_deep_or_nested_mount_point_is_checked_again() {
        let is_checked = |writable, paths: &[&str]| {
            let mount = |path: &&str| Attached {
                source: "/source".into(),
                path: (*path).into(),
                writable,
                owners: None,
            };
            let attached = paths.iter().map(mount).collect();
            may_have_linked_mount_points(&Job { attached, ..Job::for_tests() })
        };
        assert!(!is_checked(true, &["/data", "/work/data"]));
        assert!(
            is_checked(true, &["/data", "/work/a/b"]) && is_checked(true, &["/data", "/data/a"])
        );
        assert!(!is_checked(false, &["/work/a/b"]));
    }
}
