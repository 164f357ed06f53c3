//! Keeps an assistant's job on the person's own computers if it has data from a folder of
//! `allow --mine`. What such a job makes is marked in turn. These calls block.

use std::path::Path;

use api::Error;
use api::jobs::{Input, Out};
use content::allowed::Allowed;
use protocol::job::Placement;
use protocol::submitter::Request;
use store::Local;

use super::JobService;

impl JobService {
    /// Whether any of `inputs`, as they were named, must stay on own computers.
    pub(crate) fn has_mine(&self, inputs: &[Input]) -> Result<bool, Error> {
        if inputs.iter().filter_map(Input::file_id).any(|id| self.files.is_mine(id)) {
            return Ok(true);
        }
        let mut paths = inputs.iter().filter(|input| input.file_id().is_none()).peekable();
        if paths.peek().is_none() {
            return Ok(false);
        }
        let allowed = Allowed::load(&self.home)?;
        Ok(paths.any(|input| allowed.holds_mine(Path::new(&input.source))))
    }

    /// Overrides the placement of a job that has such an input, whoever has stated it. The job's
    /// output folder must be confined already.
    pub(super) fn keep_mine(&self, request: &mut Request, local: &mut Local) -> Result<(), Error> {
        local.mine |= local.assistant && self.has_mine(&local.sources.files)?;
        if local.mine {
            request.choose_placement(Some(Placement::Mine), Placement::Mine);
            if let Out::Allowed(folder) = &local.out {
                Allowed::mark_mine(&self.home, Path::new(folder))?;
            }
        }
        Ok(())
    }
}
