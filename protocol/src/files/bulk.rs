//! The handshake that moves a stream to a *bulk connection*: a TCP connection of its own, under
//! Noise.
//!
//! ```text
//! opener                            answerer
//!   listens; Ask           ->       listens, and dials the opener
//!   dials the answerer     <-       Offer, or Declined
//!       on each connection, the dialler and then the listener show a proof
//!   Chosen, or Unreached   ->
//! ```
//!
//! All of it but the proofs is said on the stream, which has proved both computers already. So the
//! bulk connection's keys are theirs, and a listener has nothing to discuss with a stranger.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::ids::ComputerId;
use crate::messages;

messages! {
    encoding = fixed;
    /// The handshake's messages, which are sent on the original stream.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub enum Handshake {
        /// The first frame of a stream that will carry enough for a bulk connection.
        0x0420 => Ask(Ask),
        /// The answerer listens too.
        0x0421 => Offer(Offer),
        /// The answerer wants no bulk connection now, so the stream is used as it is.
        0x0422 => Declined(()),
        /// Chooses the connection that this side dialled, and carries Noise's second message.
        0x0423 => Chosen((Side, ByteBuf)),
        /// Neither dial succeeded in time, so the stream is used as it is.
        0x0424 => Unreached(()),
    }
}

/// See [`Handshake::Ask`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ask {
    /// Where the opener listens, at the address that the stream comes from.
    pub port: u16,
    /// The cipher that is fastest on the opener's processor.
    pub cipher: Cipher,
    /// Random, and used for this bulk connection alone.
    pub secret: [u8; 32],
}

/// See [`Handshake::Offer`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offer {
    /// Where the answerer listens.
    pub port: u16,
    /// The cipher that both sides will use.
    pub cipher: Cipher,
    /// Noise's first message.
    pub noise: ByteBuf,
}

/// One end of a stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Side {
    Opener,
    Answerer,
}

impl Side {
    pub fn other(self) -> Self {
        if self == Self::Opener { Self::Answerer } else { Self::Opener }
    }
}

/// The cipher of a bulk connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cipher {
    /// Fast on every processor.
    ChaChaPoly,
    /// Faster, but only with hardware support.
    AesGcm,
}

impl Cipher {
    /// The cipher for two computers with these preferences.
    pub fn with(self, other: Self) -> Self {
        if self == other { self } else { Self::ChaChaPoly }
    }

    /// The Noise protocol's name.
    pub fn protocol(self) -> &'static str {
        match self {
            Self::ChaChaPoly => "Noise_NN_25519_ChaChaPoly_SHA256",
            Self::AesGcm => "Noise_NN_25519_AESGCM_SHA256",
        }
    }
}

impl Ask {
    /// Binds the bulk connection's keys to this handshake and to both computers.
    pub fn prologue(&self, opener: ComputerId, answerer: ComputerId) -> Vec<u8> {
        crate::codec::encode(&("pitchin lane 1", opener, answerer, self))
    }

    /// The proof that `speaker` sends on the connection that `dialler` made. It compares in
    /// constant time.
    pub fn proof(&self, dialler: Side, speaker: Side) -> blake3::Hash {
        blake3::keyed_hash(&self.secret, &crate::codec::encode(&(dialler, speaker)))
    }
}

#[cfg(test)]
mod tests {
    use data_encoding::HEXLOWER;

    use super::*;
    use crate::codec::Message;

    #[test]
    fn the_handshake_keeps_its_bytes() {
        let ask = Ask { port: 4000, cipher: Cipher::AesGcm, secret: [7; 32] };
        let noise = || ByteBuf::from(*b"noise");
        let messages = [
            Handshake::Ask(ask.clone()),
            Handshake::Offer(Offer { port: 4001, cipher: Cipher::ChaChaPoly, noise: noise() }),
            Handshake::Declined(()),
            Handshake::Chosen((Side::Answerer, noise())),
            Handshake::Unreached(()),
        ];
        let mut lines = messages.map(|message| message.to_frame().to_bytes()).to_vec();
        lines.push(ask.prologue(ComputerId([1; 32]), ComputerId([2; 32])));
        lines.push(ask.proof(Side::Opener, Side::Answerer).as_bytes().into());
        insta::assert_snapshot!(
            lines.iter().map(|line| HEXLOWER.encode(line) + "\n").collect::<String>()
        );
    }
}
