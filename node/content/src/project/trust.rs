//! Which project files the person has approved.
//!
//! The home has one record for each project. It is named after the project's path, and holds the
//! hash of the approved bytes, so neither a changed file nor a copy in another folder is trusted.
//! The hash also covers the set-up files, since they decide what runs with the network.

use std::fs;
use std::path::PathBuf;

use api::{Error, ErrorKind};
use protocol::hint;
use protocol::ids::Blake3;
use store::home::Home;

use super::{FILE_NAME, Project};

const FOLDER: &str = "trusted";

impl Project {
    /// Whether its file asks for privileges that the person has not approved.
    pub fn needs_trust(&self, home: &Home) -> bool {
        let is_approved = |hash: Blake3| {
            fs::read_to_string(self.record(home)).is_ok_and(|text| text == hash.to_string())
        };
        !self.requested().is_empty() && !self.fingerprint().is_some_and(is_approved)
    }

    /// Approves its file as that was read, even if it has changed since.
    pub fn trust(&self, home: &Home) -> Result<(), Error> {
        let hash = self.fingerprint().ok_or_else(|| {
            ErrorKind::NotFound
                .because(format!("the project {:?} has no {FILE_NAME}", self.root))
                .with_hint(hint!["a project without one needs no trust"])
        })?;
        let record = self.record(home);
        os::create_private_folder(&home.path().join(FOLDER))
            .and_then(|()| os::durable::write(&record, hash.to_string().as_bytes()))
            .map_err(|cause| ErrorKind::Node.because(format!("cannot write {record:?}: {cause}")))
    }

    /// One hash of all that an approval covers, if there is a file.
    fn fingerprint(&self) -> Option<Blake3> {
        let mut text = self.file_hash?.to_string();
        for (path, hash) in &self.config.setup_hashes {
            text.push_str(&format!("\0{path}\0{hash}"));
        }
        Some(Blake3::of(text.as_bytes()))
    }

    fn record(&self, home: &Home) -> PathBuf {
        let name = Blake3::of(self.root.as_os_str().as_encoded_bytes());
        home.path().join(FOLDER).join(name.to_string())
    }
}
