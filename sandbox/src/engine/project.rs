//! Checks that an image has a place for a workspace's project folder.

use std::io::Read;
use std::path::Path;

use protocol::job::Ending;

use super::attempt::Attempt;
use super::error::Step;
use crate::image::Image;

/// The engine mounts its own file systems over these.
const SYSTEM_MOUNTS: [&str; 3] = ["/dev", "/proc", "/sys"];

impl Attempt<'_> {
    /// Fails unless the project's folder, if there is one, can be an empty folder in the
    /// container's own layer, reached through no link.
    pub async fn check_project(&self, image: &Image) -> Result<(), Ending> {
        let Some(path) = &self.job.mode.project else { return Ok(()) };
        let refuse = |why: String| {
            Ending::Input(format!(
                "under Docker and Podman, the project cannot be at {path:?}, because {why}; move \
                 the project, or use another image"
            ))
        };
        let is_mounted = SYSTEM_MOUNTS.iter().any(|mount| Path::new(path).starts_with(mount))
            || self.job.attached.iter().any(|mount| Path::new(path).starts_with(&mount.path));
        if is_mounted {
            return Err(refuse("that is inside a mount".into()));
        }
        self.container.create_unmounted(self.engine.bare_request(image, &self.job.name)).await?;
        if let Some((step, what)) = self.first_link_in(&self.container, path).await? {
            return Err(refuse(format!("{step:?} is {what}")));
        }
        // The image's files would be taken for the output of a command, and be sent to the project.
        let has_files = self.container.fetch(path, has_several_entries).await;
        if has_files.step("look for the project's folder in the image")? {
            return Err(refuse("the image has files there".into()));
        }
        Ok(self.container.remove().await?)
    }
}

fn has_several_entries(tar: &mut dyn Read) -> std::io::Result<bool> {
    let mut archive = tar::Archive::new(tar);
    let mut entries = archive.entries()?;
    entries.next().transpose()?;
    Ok(entries.next().transpose()?.is_some())
}
