//! What a stored file is called.

use protocol::text::steers;
use serde::{Deserialize, Serialize};

use super::FileError;

const MAX_BYTES: usize = 255;

/// A name that is safe as one part of a path, and the media type that goes with it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Name {
    pub(super) name: String,
    pub(super) media_type: String,
    /// Whether the content comes from a folder of `allow --mine`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) mine: bool,
}

impl Name {
    /// Takes a name that somebody chose. Its ending gives the media type.
    pub fn new(name: &str) -> Result<Self, FileError> {
        Some(Self::from_any(name)).filter(|made| made.name == name).ok_or(FileError::Name)
    }

    /// Makes a name from any text, such as the last part of a path or a URL.
    pub fn from_any(text: &str) -> Self {
        let safe = text.replace(|c| steers(c) || matches!(c, '/' | '\\'), "_");
        // The end is kept, since it says what the file is.
        let name = match &safe[safe.ceil_char_boundary(safe.len().saturating_sub(MAX_BYTES))..] {
            "" | "." | ".." => "file",
            name => name,
        };
        let media_type = mime_guess::from_path(name).first_or_octet_stream().to_string();
        Self { name: name.into(), media_type, mine: false }
    }

    /// With `is_mine`, marks the file for as long as it is stored: an assistant's job that has it
    /// stays on own computers.
    #[must_use]
    pub fn mine_if(self, is_mine: bool) -> Self {
        Self { mine: self.mine || is_mine, ..self }
    }

    /// With a media type that was stated, if that is well formed.
    pub fn of_type(self, stated: &str) -> Self {
        match stated.parse::<mime_guess::Mime>() {
            Ok(parsed) if parsed.essence_str().len() <= MAX_BYTES => {
                Self { media_type: parsed.essence_str().into(), ..self }
            }
            _ => self,
        }
    }
}
