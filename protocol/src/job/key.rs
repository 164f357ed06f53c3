//! Hashes that identify a job's work.
//!
//! They are stored, and compared between computers, so each is computed from an explicit list of
//! fields and stays the same when [`JobSpec`] gains one.

use super::{Attachment, JobSpec, Wants};
use crate::codec::fixed;
use crate::ids::Blake3;
use crate::image::ImageRef;

/// Hashes of the contents of a job's own inputs and of its batch's shared ones, where it has any.
pub type InputHashes = [Option<Blake3>; 2];

impl JobSpec {
    /// The key of the result cache: a hash of all that decides the result of a job that succeeds.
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
        Blake3::of(&bytes)
    }

    /// The same for two jobs only if their result keys, their limits and their isolation are.
    pub fn fingerprint(&self, inputs: InputHashes) -> Blake3 {
        let Wants { cpus, memory, disk, gpus, timeout } = self.wants;
        let limits = (cpus, memory, disk, gpus, timeout);
        Blake3::of(&fixed::encode(&(self.result_key(inputs), limits, self.isolation)))
    }
}

fn places(folders: &[Attachment]) -> Vec<(&str, &str)> {
    folders.iter().map(|folder| (folder.name.as_str(), folder.path.as_str())).collect()
}
