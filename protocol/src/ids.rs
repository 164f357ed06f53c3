//! The ids of computers, accounts, jobs and content.
//!
//! Each is lower-case hex in text and JSON, and raw bytes on the wire.

use std::fmt;
use std::str::FromStr;

use data_encoding::{HEXLOWER, HEXLOWER_PERMISSIVE};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Text that is not an id.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("expected {digits} hexadecimal digits")]
pub struct ParseIdError {
    digits: usize,
}

macro_rules! id {
    ($(#[$meta:meta])* $name:ident, $length:literal) => {
        $(#[$meta])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub [u8; $length]);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&HEXLOWER.encode(&self.0))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{self:.16}")
            }
        }

        impl FromStr for $name {
            type Err = ParseIdError;

            fn from_str(text: &str) -> Result<Self, ParseIdError> {
                let bytes = HEXLOWER_PERMISSIVE.decode(text.as_bytes()).ok();
                let bytes = bytes.and_then(|bytes| bytes.try_into().ok());
                bytes.map(Self).ok_or(ParseIdError { digits: 2 * $length })
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                if serializer.is_human_readable() {
                    serializer.collect_str(self)
                } else {
                    self.0.serialize(serializer)
                }
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                if deserializer.is_human_readable() {
                    String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
                } else {
                    Deserialize::deserialize(deserializer).map(Self)
                }
            }
        }
    };
}

id! {
    /// A computer's Ed25519 public key. Its libp2p peer id is made from the same key.
    ComputerId, 32
}

id! {
    /// The Ed25519 public key that is derived from an account's recovery phrase.
    AccountId, 32
}

id! {
    /// The hash of a community's charter.
    CommunityId, 32
}

id! {
    /// Drawn at random by the submitter, and unique only among that submitter's jobs.
    JobId, 6
}

id! {
    /// A BLAKE3 hash.
    Blake3, 32
}

id! {
    /// A SHA-256 hash, as container images use.
    Sha256, 32
}

id! {
    /// A file in a node's store: the first half of its content's BLAKE3 hash.
    FileId, 16
}

impl From<Blake3> for FileId {
    fn from(Blake3(hash): Blake3) -> Self {
        Self(std::array::from_fn(|at| hash[at]))
    }
}

/// The peer id of an Ed25519 key is the key itself, behind these multihash and protobuf headers.
pub const PEER_ID_PREFIX: [u8; 6] = [0x00, 0x24, 0x08, 0x01, 0x12, 0x20];

impl ComputerId {
    /// Its libp2p peer id, as text.
    pub fn peer_id(self) -> String {
        bs58::encode([&PEER_ID_PREFIX[..], &self.0].concat()).into_string()
    }
}

impl JobId {
    /// The first and the last id that start with `prefix`, if any can.
    pub fn starting_with(prefix: &str) -> Option<(Self, Self)> {
        let first = format!("{prefix:0<12}").parse().ok().filter(|_| !prefix.is_empty())?;
        Some((first, format!("{prefix:f<12}").parse().ok()?))
    }
}

impl Blake3 {
    /// The hash of `bytes`.
    pub fn of(bytes: &[u8]) -> Self {
        blake3::hash(bytes).into()
    }
}

impl From<blake3::Hash> for Blake3 {
    fn from(hash: blake3::Hash) -> Self {
        Self(hash.into())
    }
}

/// One offer of a job to one worker. A number is never used twice, even after a refusal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct AttemptId {
    pub job: JobId,
    /// Counts that job's offers, from 1.
    pub number: u32,
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.job, self.number)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_hex_in_text_and_raw_on_the_wire() {
        let id = JobId([0xab, 1, 2, 3, 4, 5]);
        assert_eq!(id.to_string(), "ab0102030405");
        assert_eq!("AB0102030405".parse(), Ok(id));
        assert_eq!(crate::codec::encode(&id), id.0);
        assert_eq!("ab01".parse::<JobId>(), Err(ParseIdError { digits: 12 }));
    }
}
