//! Encodes values as bytes and frames. No other module knows the encodings.
//!
//! | Encoding  | Is used for                                           | A released type       |
//! |-----------|-------------------------------------------------------|-----------------------|
//! | [`cbor`]  | unsigned messages, adverts and stored records         | gains optional fields |
//! | [`fixed`] | what else is signed or hashed, and transfers' frames  | never changes         |
//!
//! A frame is `length | kind | body`, with a big-endian `u32` body length and `u16` kind, so that a
//! reader can skip a kind that it does not know.
//!
//! | Kinds    | Belong to                       |
//! |----------|---------------------------------|
//! | `0x01__` | the keyring and pairing         |
//! | `0x02__` | adverts and jobs                |
//! | `0x03__` | stream openings and logs        |
//! | `0x04__` | file transfer                   |
//! | `0x05__` | images                          |
//! | `0x06__` | communities                     |
//! | `0x07__` | the accounting records, on disk |
//! | `0x08__` | workspaces                      |
//! | `0x7f__` | the local socket, and `--via`   |

pub mod cbor;
pub mod fixed;

use serde::{Deserialize, Serialize};

pub use self::fixed::{decode, encode};

/// The largest body of a frame, and the most that one value may allocate while it is decoded.
pub const MAX_BODY_BYTES: usize = 2 << 20;

/// Why bytes could not be read as a value.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    /// The bytes are not an encoding of the type.
    #[error("malformed data: {0}")]
    Malformed(String),
    /// A whole value was followed by more.
    #[error("{0} unexpected bytes follow the data")]
    Trailing(usize),
    /// A frame's header announces more bytes than the reader accepts.
    #[error("a frame of {length} bytes is over the limit of {limit}")]
    TooLong { length: usize, limit: usize },
}

/// One message, not yet decoded.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frame {
    /// Says how to read the body.
    pub kind: u16,
    /// At most [`MAX_BODY_BYTES`].
    #[serde(with = "serde_bytes")]
    pub body: Vec<u8>,
}

impl Frame {
    /// The size of `length | kind`.
    pub const HEADER_BYTES: usize = 6;

    /// The bytes that go before the body.
    pub fn header(&self) -> [u8; Self::HEADER_BYTES] {
        // A body too long to describe gets a length that every reader refuses.
        let [a, b, c, d] = u32::try_from(self.body.len()).unwrap_or(u32::MAX).to_be_bytes();
        let [e, f] = self.kind.to_be_bytes();
        [a, b, c, d, e, f]
    }

    /// The kind and body length that `header` announces, if the length is within `limit`.
    pub fn parse_header(
        [a, b, c, d, e, f]: [u8; Self::HEADER_BYTES],
        limit: usize,
    ) -> Result<(u16, usize), DecodeError> {
        let length = u32::from_be_bytes([a, b, c, d]) as usize;
        let limit = limit.min(MAX_BODY_BYTES);
        if length > limit {
            return Err(DecodeError::TooLong { length, limit });
        }
        Ok((u16::from_be_bytes([e, f]), length))
    }

    /// The whole frame as it travels.
    pub fn to_bytes(&self) -> Vec<u8> {
        [self.header().as_slice(), &self.body].concat()
    }
}

/// Leaves out the body, which may hold a job's secrets and must not reach a log.
impl std::fmt::Debug for Frame {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Frame({:#06x}, {} bytes)", self.kind, self.body.len())
    }
}

/// A family of messages, each with a frame kind of its own. Declare one with [`messages!`].
///
/// [`messages!`]: crate::messages
pub trait Message: Sized {
    /// This message as a frame.
    fn to_frame(&self) -> Frame;

    /// The message in `frame`, or `None` if its kind is not of this family.
    fn from_frame(frame: &Frame) -> Result<Option<Self>, DecodeError>;
}

/// Declares an enum whose variants travel as frames: `0x0201 => Offer(Offer),`.
///
/// Their bodies are [`cbor`], unless the declaration starts with `encoding = fixed;`.
#[macro_export]
macro_rules! messages {
    (
        encoding = $encoding:ident;
        $(#[$meta:meta])*
        $vis:vis enum $name:ident {
            $($(#[$variant_meta:meta])* $kind:literal => $variant:ident($body:ty),)+
        }
    ) => {
        $(#[$meta])*
        $vis enum $name {
            $($(#[$variant_meta])* $variant($body),)+
        }

        impl $crate::codec::Message for $name {
            fn to_frame(&self) -> $crate::codec::Frame {
                match self {
                    $(Self::$variant(body) => {
                        let body = $crate::codec::$encoding::encode(body);
                        $crate::codec::Frame { kind: $kind, body }
                    })+
                }
            }

            fn from_frame(
                frame: &$crate::codec::Frame,
            ) -> Result<Option<Self>, $crate::codec::DecodeError> {
                match frame.kind {
                    $($kind => {
                        $crate::codec::$encoding::decode(&frame.body).map(Self::$variant).map(Some)
                    })+
                    _ => Ok(None),
                }
            }
        }
    };
    ($($declaration:tt)+) => {
        $crate::messages! { encoding = cbor; $($declaration)+ }
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    messages! {
        #[derive(Debug, PartialEq)]
        enum Sample {
            0x7e01 => Greeting(String),
        }
    }

    #[test]
    fn a_frame_is_length_kind_body() {
        let frame = Sample::Greeting("hi".into()).to_frame();
        assert_eq!(frame.to_bytes(), [0, 0, 0, 3, 0x7e, 0x01, 0x62, b'h', b'i']);
        assert_eq!(Frame::parse_header(frame.header(), 3), Ok((0x7e01, 3)));
        assert_eq!(Sample::from_frame(&frame), Ok(Some(Sample::Greeting("hi".into()))));
    }

    #[test]
    fn an_unknown_kind_is_skipped() {
        assert_eq!(Sample::from_frame(&Frame { kind: 0x7e02, body: vec![9; 9] }), Ok(None));
    }

    #[test]
    fn a_long_frame_is_refused_from_its_header() {
        let refusal = Frame::parse_header([0xff; 6], usize::MAX);
        assert!(matches!(refusal, Err(DecodeError::TooLong { limit: MAX_BODY_BYTES, .. })));
    }

    #[test]
    fn trailing_bytes_are_refused() {
        assert_eq!(decode::<u8>(&[1, 2, 3]), Err(DecodeError::Trailing(2)));
        assert_eq!(cbor::decode::<u8>(&[1, 2, 3]), Err(DecodeError::Trailing(2)));
    }

    #[test]
    fn a_huge_announced_length_allocates_nothing() {
        let announced = encode(&(u64::MAX >> 8));
        assert!(matches!(decode::<String>(&announced), Err(DecodeError::Malformed(_))));
        let list = [0x9b, 0, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff];
        assert!(matches!(cbor::decode::<Vec<u64>>(&list), Err(DecodeError::Malformed(_))));
    }
}
