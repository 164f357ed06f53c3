//! What a `pitchin.toml` sets, and how that becomes the job that makes its workspace.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::Path;

use api::jobs::{Input, Submit};
use api::{Error, ErrorKind};
use protocol::files::SETUP_FOLDER;
use protocol::hint;
use protocol::ids::Blake3;
use protocol::job::{AllowedHost, Attachment, Wants};

use super::{FILE_NAME, PortMapping};

/// The settings of a project.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Config {
    /// One that names no registry.
    pub image: Option<String>,
    /// The variables whose values are in the file.
    pub env: BTreeMap<String, String>,
    /// Globs, none of which leads out of the project.
    pub exclude: Vec<String>,
    /// `cpus`, `memory` and `gpus`.
    pub wants: Wants,
    pub on: Option<String>,
    pub privileges: Privileges,
    /// What the readable ones of the set-up files held when the project was found.
    pub(super) setup_hashes: BTreeMap<String, Blake3>,
}

/// The settings that reach outside the sandbox, and so need the person's trust.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Privileges {
    /// One that names its registry. That host learns the rest of the name, which may hold a secret.
    pub image: Option<String>,
    /// Globs of ignored files to send, none of which leads out of the project.
    pub include: Vec<String>,
    /// It runs with the worker's network.
    pub setup: Option<String>,
    /// Paths in the project, with `/` between their names.
    pub setup_files: Vec<String>,
    pub allow_hosts: Vec<AllowedHost>,
    pub ports: Vec<PortMapping>,
    pub mounts: Vec<Attachment>,
    /// The names of the variables that get their values from the person's environment.
    pub passed_variables: Vec<String>,
}

impl Privileges {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Each key that is set, with its values as they would be typed. They are not yet printable.
    pub fn by_key(&self) -> Vec<(&'static str, Vec<String>)> {
        let Self {
            image,
            include,
            setup,
            setup_files,
            allow_hosts,
            ports,
            mounts,
            passed_variables,
        } = self;
        let mount = |it: &Attachment| {
            format!("{}:{}{}", it.name, it.path, if it.writable { ":rw" } else { "" })
        };
        let all: [(&str, Vec<String>); 8] = [
            ("image", image.iter().cloned().collect()),
            ("include", include.clone()),
            ("setup", setup.iter().cloned().collect()),
            ("setup_files", setup_files.clone()),
            ("allow_hosts", allow_hosts.iter().map(ToString::to_string).collect()),
            ("ports", ports.iter().map(ToString::to_string).collect()),
            ("mounts", mounts.iter().map(mount).collect()),
            ("env", passed_variables.clone()),
        ];
        all.into_iter().filter(|(_, values)| !values.is_empty()).collect()
    }
}

impl Config {
    /// Notes the contents of the set-up files. [`Self::complete`] reports one that is unreadable.
    pub(super) fn hash_setup_files(&mut self, root: &Path) {
        let hashed = |path: &String| Some((path.clone(), setup_file(root, path).ok()?.1));
        self.setup_hashes = self.privileges.setup_files.iter().filter_map(hashed).collect();
    }

    /// Adds these settings to `job`, for the project at `root`. What `job` already states wins.
    ///
    /// Passed-through variables are left out, so that their values are not stored with the job.
    pub fn complete(&self, root: &Path, job: &mut Submit) -> Result<(), Error> {
        let Privileges { image, setup, setup_files, allow_hosts, mounts, .. } = &self.privileges;
        job.image = job.image.take().or_else(|| image.clone()).or_else(|| self.image.clone());
        job.terms.on = job.terms.on.take().or_else(|| self.on.clone());
        job.terms.wants = job.terms.wants.or(self.wants);
        for (name, value) in &self.env {
            job.env.entry(name.clone()).or_insert_with(|| value.clone());
        }
        if !job.network {
            job.allow_hosts.extend(allow_hosts.iter().cloned());
        }
        for mount in mounts {
            if !job.mounts.iter().any(|stated| stated.path == mount.path) {
                job.mounts.push(mount.clone());
            }
        }
        if job.setup.is_none() {
            job.setup.clone_from(setup);
            for path in setup_files {
                let (file, hash) = setup_file(root, path).map_err(|cause| {
                    ErrorKind::Input.because(format!(
                        "cannot use {path:?}, which {FILE_NAME} lists in setup_files: {cause}"
                    ))
                })?;
                if self.setup_hashes.get(path) != Some(&hash) {
                    return Err(ErrorKind::Input
                        .because(format!("{path:?} changed while its trust was being checked"))
                        .with_hint(hint!["run the command again"]));
                }
                if job.setup_files.insert(path.clone(), hash).is_none() {
                    job.files.push(file);
                }
            }
        }
        Ok(())
    }
}

fn setup_file(root: &Path, path: &str) -> io::Result<(Input, Blake3)> {
    let source = fs::canonicalize(root.join(path))?;
    if !source.starts_with(root) {
        return Err(io::Error::other("it leads out of the project"));
    }
    if !source.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let file = Input::anywhere(source, format!("{SETUP_FOLDER}/{path}"));
    let hash = file.hash()?;
    Ok((file, hash))
}
