//! What a job overrides of its image's way to start: `--user`, `--workdir` and `--entrypoint`.

use serde::{Deserialize, Serialize};

use super::SpecError;

/// The options that mean the same as in `docker run`. What is unstated comes from the image.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Launch {
    /// `USER` or `USER:GROUP`, each a name in the image or a number.
    pub user: Option<String>,
    /// The folder that the command starts in. A relative path is under `/work`.
    pub workdir: Option<String>,
    /// The program that gets the command as its arguments. Empty for none.
    pub entrypoint: Option<String>,
}

impl Launch {
    /// The longest user or group name, in bytes.
    pub const MAX_NAME: usize = 64;
    /// The longest working folder or entry point, in bytes.
    pub const MAX_PATH: usize = 1024;

    /// Whether it overrides nothing.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The entry point that was stated, unless it is the empty one.
    pub fn program(&self) -> Option<&String> {
        self.entrypoint.as_ref().filter(|program| !program.is_empty())
    }

    /// Fails if a value could not be meant.
    pub fn check(&self) -> Result<(), SpecError> {
        let is_plain = |text: &str, most| text.len() <= most && !text.contains(char::is_control);
        let is_name = |name: &str| !name.is_empty() && is_plain(name, Self::MAX_NAME);
        let is_user = |user: &str| user.split(':').count() <= 2 && user.split(':').all(is_name);
        let is_folder = |path: &str| {
            let is_step = |name: &str| name != ".." && name.len() <= 255;
            !path.is_empty() && is_plain(path, Self::MAX_PATH) && path.split('/').all(is_step)
        };
        if !self.user.as_deref().is_none_or(is_user) {
            Err(SpecError::User)
        } else if !self.workdir.as_deref().is_none_or(is_folder) {
            Err(SpecError::Workdir)
        } else if !self.entrypoint.as_ref().is_none_or(|it| is_plain(it, Self::MAX_PATH)) {
            Err(SpecError::Entrypoint)
        } else {
            Ok(())
        }
    }
}
