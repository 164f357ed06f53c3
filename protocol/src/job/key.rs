//! Hashes that identify a job's work.
//!
//! They are stored, and compared between computers, so each is computed from an explicit list of
//! fields and stays the same when [`JobSpec`] gains one.

use super::{Attachment, JobSpec, Launch, Wants};
use crate::codec::fixed;
use crate::ids::Blake3;
use crate::image::ImageRef;

/// Hashes of the contents of a job's own inputs and of its batch's shared ones, where it has any.
pub type InputHashes = [Option<Blake3>; 2];

/// Goes up whenever a release runs an unchanged job on an unchanged image differently: in another
/// folder, as another user or with other files.
const IMAGE_RULES: u32 = 2;

impl JobSpec {
    /// A hash of all that a job states and that decides its result, if it succeeds.
    pub fn result_key(&self, inputs: InputHashes) -> Blake3 {
        // No `..`, so that whoever adds a field must decide here whether it affects the result.
        let Self {
            image,
            setup,
            code,
            command,
            env,
            network,
            mounts,
            caches,
            input_entries,
            input_size,
            get,
            skip_git,
            launch,
            setup_files,
            allow_hosts,
            tty,
            install,
            checkpoint: _,
            debug: _,
            workspace: _,
            wants: _,
            isolation: _,
            shared: _,
            keep: _,
            grace: _,
            memory_estimate: _,
            requires: _,
        } = self;
        let mut image = image.clone();
        if let ImageRef::Held { name, .. } = &mut image {
            name.clear();
        }
        // The zero bytes are part of the keys that are stored in people's homes.
        let program = (image, setup, code.map(|code| code.host_will_do), command, env, [0_u8; 6]);
        let folders = (places(mounts), places(caches));
        let files = (input_entries, input_size, [0_u8; 2], inputs.as_slice());
        let mut bytes = fixed::encode(&(program, network, folders, files));
        // A later field is appended to `bytes` with its name, and only where it is set.
        if !get.is_empty() {
            bytes.extend(fixed::encode(&("get", get)));
        }
        if !launch.is_empty() {
            let Launch { user, workdir, entrypoint } = launch;
            bytes.extend(fixed::encode(&("launch", user, workdir, entrypoint)));
        }
        if !setup_files.is_empty() {
            bytes.extend(fixed::encode(&("setup_files", setup_files)));
        }
        if mounts.iter().any(|mount| mount.writable) {
            let writable: Vec<_> = mounts.iter().map(|mount| mount.writable).collect();
            bytes.extend(fixed::encode(&("writable", writable)));
        }
        if !allow_hosts.is_empty() {
            bytes.extend(fixed::encode(&("allow_hosts", allow_hosts)));
        }
        if *skip_git {
            bytes.extend(fixed::encode(&"skip_git"));
        }
        if *tty {
            bytes.extend(fixed::encode(&"tty"));
        }
        if let Some(install) = install {
            bytes.extend(fixed::encode(&("install", &install.command)));
        }
        Blake3::of(&bytes)
    }

    /// The key of the result cache. A result is good only under the same [`IMAGE_RULES`].
    pub fn cache_key(&self, inputs: InputHashes) -> Blake3 {
        Blake3::of(&fixed::encode(&(self.result_key(inputs), IMAGE_RULES)))
    }

    /// Whether it may run on a worker's own programs, which [`Self::cache_key`] does not cover.
    pub fn may_use_host_image(&self) -> bool {
        self.image == ImageRef::Host || self.code.is_some_and(|code| code.host_will_do)
    }

    /// A hash that is equal for two jobs only if their result keys, limits and isolation are.
    pub fn fingerprint(&self, inputs: InputHashes) -> Blake3 {
        let Wants { cpus, memory, disk, gpus, timeout } = self.wants;
        let limits = (cpus, memory, disk, gpus, timeout);
        Blake3::of(&fixed::encode(&(self.result_key(inputs), limits, self.isolation)))
    }
}

fn places(folders: &[Attachment]) -> Vec<(&str, &str)> {
    folders.iter().map(|folder| (folder.name.as_str(), folder.path.as_str())).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_job_that_writes_to_a_mount_is_not_one_that_reads_it() {
        let key = |mount: &str| {
            let plain = JobSpec::new(ImageRef::Host, Vec::new());
            JobSpec { mounts: vec![mount.parse().unwrap()], ..plain }.fingerprint([None; 2])
        };
        assert_eq!(key("a:/d"), key("a:/d:ro"));
        assert_ne!(key("a:/d"), key("a:/d:rw"));
    }

    #[test]
    fn each_way_to_start_a_job_has_a_key_of_its_own() {
        let plain = JobSpec::new(ImageRef::Registry { name: "app".into() }, Vec::new());
        let changes: [fn(&mut JobSpec); 7] = [
            |_| {},
            |spec| spec.install = Some(crate::job::Install { command: "x".into(), hosts: None }),
            |spec| spec.launch.user = Some("x".into()),
            |spec| spec.launch.workdir = Some("x".into()),
            |spec| spec.launch.entrypoint = Some("x".into()),
            |spec| spec.setup_files = [("x".into(), Blake3([1; 32]))].into(),
            |spec| spec.setup_files = [("x".into(), Blake3([2; 32]))].into(),
        ];
        let keys = changes.map(|change| {
            let mut spec = plain.clone();
            change(&mut spec);
            spec.cache_key([None; 2])
        });
        let keys = BTreeSet::from(keys);
        assert_eq!(keys.len(), changes.len());
        // Release 0.1.0 cached under this one, and ignored an image's WORKDIR.
        assert!(!keys.contains(&plain.result_key([None; 2])));
    }
}
