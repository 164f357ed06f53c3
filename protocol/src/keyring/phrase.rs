//! The recovery phrase: twelve BIP 39 words that are an account's root key.

use std::str::FromStr;

use bip39::{Language, Mnemonic};
use serde::{Deserialize, Serialize};

use crate::ids::AccountId;
use crate::signed::SecretKey;

const WORDS: usize = 12;

/// The 128 random bits that the words encode. It does not implement `Debug`, so that it cannot
/// reach a log.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Phrase(pub [u8; 16]);

/// Why text is not a phrase. No variant quotes a word.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum PhraseError {
    /// It has this many words.
    #[error("a recovery phrase has {WORDS} words, and this has {0}")]
    Count(usize),
    /// The word at this place, from 1, is not in the list.
    #[error("word {0} is not one that recovery phrases use; check its spelling")]
    Word(usize),
    /// Each word is in the list, but the checksum is wrong.
    #[error("one of the words is wrong, or they are out of order; check them against your copy")]
    Checksum,
}

impl Phrase {
    /// The words, with a space between them.
    #[expect(clippy::expect_used, reason = "the length is fixed by the type")]
    pub fn words(&self) -> String {
        Mnemonic::from_entropy(&self.0).expect("128 bits make a phrase").to_string()
    }

    /// The account whose key is derived from this phrase.
    pub fn account(&self) -> AccountId {
        AccountId(self.key().public())
    }

    pub(super) fn key(&self) -> SecretKey {
        SecretKey::from_seed(&blake3::derive_key("pitchin/account-key/1", &self.0))
    }
}

/// Ignores case, numbering and punctuation.
impl FromStr for Phrase {
    type Err = PhraseError;

    fn from_str(text: &str) -> Result<Self, PhraseError> {
        let text = text.to_lowercase();
        let words = text.split(|character: char| !character.is_alphabetic());
        let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
        if words.len() != WORDS {
            return Err(PhraseError::Count(words.len()));
        }
        match Mnemonic::parse_in_normalized(Language::English, &words.join(" ")) {
            Ok(words) => words.to_entropy().try_into().map(Self).map_err(|_| PhraseError::Checksum),
            Err(bip39::Error::UnknownWord(index)) => Err(PhraseError::Word(index + 1)),
            Err(_) => Err(PhraseError::Checksum),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_phrase_is_read_as_people_write_it_down() {
        let phrase = Phrase([0x7f; 16]);
        let words = phrase.words().to_uppercase();
        let list = words.split(' ').zip(1..).map(|(word, place)| format!("{place}. {word},\r\n"));
        assert!(list.collect::<String>().parse() == Ok(phrase));
    }

    #[test]
    fn a_slip_is_named() {
        let words = Phrase([0x7f; 16]).words();
        let error = |text: String| text.parse::<Phrase>().err();
        assert_eq!(error(words.replacen("winner", "", 1)), Some(PhraseError::Count(11)));
        assert_eq!(error(words.replacen("winner", "winer", 1)), Some(PhraseError::Word(2)));
        assert_eq!(error(words.replacen("winner", "winter", 1)), Some(PhraseError::Checksum));
    }
}
