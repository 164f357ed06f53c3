//! Holds a job that an assistant described to the allowed folders and the store.

use std::path::Path;

use crate::allowed::Allowed;
use crate::api::jobs::{Access, Input, Out};
use crate::api::{Error, ErrorKind};
use crate::daemon::Base;
use crate::files::Hold;

/// Judges `inputs`, and gives each the path at which it is read. The holds keep the stored ones
/// there. Blocks.
pub(super) fn inputs(base: &Base, inputs: &mut [Input]) -> Result<Vec<Hold>, Error> {
    let needs_list = inputs.iter().any(|input| input.access == Access::Allowed);
    let allowed = needs_list.then(|| Allowed::load(&base.home)).transpose()?;
    let mut holds = Vec::new();
    for input in inputs {
        if input.access == Access::Stored {
            let id =
                input.file_id().ok_or_else(|| ErrorKind::Usage.because("that is no file id"))?;
            let (path, hold) = base.files.lend(id)?;
            input.source = path.into();
            holds.push(hold);
        } else if let (Access::Allowed, Some(allowed)) = (input.access, &allowed) {
            input.source = allowed.check(Path::new(&input.source))?.path().into();
        }
    }
    Ok(holds)
}

/// Judges `out`, and pins it to the place that was judged. Blocks.
pub(super) fn out(base: &Base, out: &mut Out) -> Result<(), Error> {
    match out {
        Out::Allowed(folder) => {
            *folder =
                Allowed::load(&base.home)?.check_for_results(Path::new(folder))?.path().into();
        }
        Out::Store(jobs) => *jobs = base.home.jobs().into(),
        Out::Held(id, results) => *results = Some(base.handovers.holding(*id)?.results().into()),
        Out::Folder(_) | Out::Under(_) => {}
    }
    Ok(())
}
