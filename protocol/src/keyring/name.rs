//! The name of a computer, a community or a member.

use std::fmt;

use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;

use crate::text;

/// Between 1 and [`Name::MAX_BYTES`] of text that is safe to print and can be typed as an argument.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(String);

/// Why text is not a [`Name`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum NameError {
    /// The text is empty or too long.
    #[error("a name has 1 to {} bytes", Name::MAX_BYTES)]
    Length,
    /// The text has control characters, or could be mistaken for an option or another name.
    #[error("a name has no control character, no leading dash and no space at its ends")]
    Character,
}

impl Name {
    /// As long as a host name's label can be.
    pub const MAX_BYTES: usize = 63;

    /// The valid name that is closest to `text`, for a host name or a setting that must not stop
    /// the node.
    pub fn nearest(text: &str) -> Self {
        let plain: String = text.nfc().filter(|&character| !text::steers(character)).collect();
        let plain = plain.trim_start_matches(|first: char| first == '-' || first.is_whitespace());
        let plain = shorten(plain, Self::MAX_BYTES).trim_end();
        Self(if plain.is_empty() { "computer" } else { plain }.to_owned())
    }

    /// Whether `text` matches this name, ignoring case and Unicode normalisation.
    pub fn matches(&self, text: &str) -> bool {
        let fold = |text: &str| text.nfc().flat_map(char::to_lowercase).collect::<String>();
        fold(&self.0) == fold(text)
    }

    /// This name, or else the first of `name-2`, `name-3`… that is not among `taken`.
    pub(crate) fn apart_from<'a>(&self, taken: impl Iterator<Item = &'a Self> + Clone) -> Self {
        let mut candidate = self.clone();
        let mut number = 1_u32;
        while taken.clone().any(|name| name.matches(&candidate.0)) {
            number += 1;
            let suffix = format!("-{number}");
            candidate.0 = format!("{}{suffix}", shorten(&self.0, Self::MAX_BYTES - suffix.len()));
        }
        candidate
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

fn shorten(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

impl TryFrom<String> for Name {
    type Error = NameError;

    fn try_from(text: String) -> Result<Self, NameError> {
        if text.is_empty() || text.len() > Self::MAX_BYTES {
            Err(NameError::Length)
        } else if text.starts_with('-') || text.trim() != text || text.chars().any(text::steers) {
            Err(NameError::Character)
        } else {
            Ok(Self(text))
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::codec;

    proptest! {
        #[test]
        fn any_text_gives_a_valid_name_and_a_valid_second_one(text in "(?s)[- ]{0,2}.{0,80}") {
            let first = Name::nearest(&text);
            let second = first.apart_from([&first].into_iter());
            prop_assert!(!first.matches(second.as_str()));
            for name in [first, second] {
                prop_assert_eq!(Name::try_from(name.0.clone()), Ok(name));
            }
        }
    }

    #[test]
    fn a_peer_cannot_send_a_name_that_steers_a_terminal() {
        assert!(codec::decode::<Name>(&codec::encode("desk")).is_ok());
        assert!(codec::decode::<Name>(&codec::encode("desk\u{1b}[2J")).is_err());
    }

    #[test]
    fn case_and_the_spelling_of_accents_do_not_tell_names_apart() {
        assert!(Name::nearest("Caf\u{e9}").matches("cafe\u{301}"));
    }
}
