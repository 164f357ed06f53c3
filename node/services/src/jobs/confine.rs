//! Confines an assistant's job to the allowed folders and the file store.

use std::path::Path;

use api::jobs::{Access, Input, Out};
use api::{Error, ErrorKind};
use content::allowed::Allowed;
use content::files::FileLease;

use super::JobService;

impl JobService {
    /// Checks that `inputs` are allowed, and resolves each to the path that it is read from. The
    /// holds keep stored files from being evicted. Blocks.
    pub(crate) fn confine_inputs(&self, inputs: &mut [Input]) -> Result<Vec<FileLease>, Error> {
        let needs_list = inputs.iter().any(|input| input.access == Access::Allowed);
        let allowed = needs_list.then(|| Allowed::load(&self.home)).transpose()?;
        let mut leases = Vec::new();
        for input in inputs {
            if input.access == Access::Stored {
                let id = input
                    .file_id()
                    .ok_or_else(|| ErrorKind::Usage.because("that is no file id"))?;
                let (path, lease) = self.files.lend(id)?;
                input.source = path.into();
                leases.push(lease);
            } else if let (Access::Allowed, Some(allowed)) = (input.access, &allowed) {
                input.source = allowed.check(Path::new(&input.source))?.path().into();
            }
        }
        Ok(leases)
    }

    /// Checks that `out` is allowed, and resolves it to the folder that was checked. Blocks.
    pub(crate) fn confine_out(&self, out: &mut Out) -> Result<(), Error> {
        match out {
            Out::Allowed(folder) => {
                *folder =
                    Allowed::load(&self.home)?.check_for_results(Path::new(folder))?.path().into();
            }
            Out::Store(jobs) => *jobs = self.home.jobs().into(),
            Out::Held(id, results) => *results = Some(self.custody.holding(*id)?.results().into()),
            Out::Folder(_) | Out::Under(_) => {}
        }
        Ok(())
    }
}
