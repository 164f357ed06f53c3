//! Signed statements.
//!
//! The signature covers a domain tag and the encoded bytes, and is verified on the bytes as
//! received. So neither another encoding nor a statement of another type can be substituted.

use std::marker::PhantomData;

use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::codec::{self, DecodeError};

/// A type that can be signed.
pub trait Statement: Serialize + DeserializeOwned {
    /// Unique to the type and its version, such as `pitchin/advert/1`.
    const DOMAIN: &'static str;

    /// The bytes to sign. With the default, the fixed encoding, the type can never change.
    fn to_body(&self) -> Vec<u8> {
        codec::encode(self)
    }

    /// The reverse of [`Self::to_body`].
    fn from_body(body: &[u8]) -> Result<Self, DecodeError> {
        codec::decode(body)
    }
}

/// The secret half of a computer's or an account's key.
#[derive(Clone)]
pub struct SecretKey(SigningKey);

impl SecretKey {
    /// The key that is derived from 32 random bytes.
    pub fn from_seed(seed: &[u8; 32]) -> Self {
        Self(SigningKey::from_bytes(seed))
    }

    /// The bytes from which [`Self::from_seed`] makes this key again.
    pub fn seed(&self) -> [u8; 32] {
        self.0.to_bytes()
    }

    /// The public half.
    pub fn public(&self) -> [u8; 32] {
        self.0.verifying_key().to_bytes()
    }

    pub fn sign<T: Statement>(&self, statement: &T) -> Signed<T> {
        let body = statement.to_body();
        let signature = self.0.sign(&tagged::<T>(&body)).to_bytes();
        Signed { signer: self.public(), body, signature, statement: PhantomData }
    }
}

/// A `T` and its signature.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Signed<T> {
    signer: [u8; 32],
    #[serde(with = "serde_bytes")]
    body: Vec<u8>,
    #[serde(with = "serde_bytes")]
    signature: [u8; 64],
    #[serde(skip)]
    statement: PhantomData<T>,
}

/// Why a signed statement is invalid.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum VerifyError {
    /// The signer did not sign these bytes as this type.
    #[error("the signature does not match")]
    Signature,
    /// The signer signed bytes that are not a `T`.
    #[error(transparent)]
    Body(#[from] DecodeError),
}

impl<T: Statement> Signed<T> {
    /// The claimed signer's public key. Trust it only after [`Self::verify`].
    pub fn signer(&self) -> [u8; 32] {
        self.signer
    }

    /// The same bytes and signature, for a released list that carries a later kind of statement.
    /// They verify only as the type that was signed.
    pub(crate) fn cast<U>(self) -> Signed<U> {
        let Self { signer, body, signature, .. } = self;
        Signed { signer, body, signature, statement: PhantomData }
    }

    /// The statement, unchecked: for bytes that were verified before they were saved.
    pub fn peek(&self) -> Option<T> {
        T::from_body(&self.body).ok()
    }

    /// The statement, if [`Self::signer`] signed it.
    pub fn verify(&self) -> Result<T, VerifyError> {
        let signature = Signature::from_bytes(&self.signature);
        VerifyingKey::from_bytes(&self.signer)
            .and_then(|key| key.verify_strict(&tagged::<T>(&self.body), &signature))
            .map_err(|_| VerifyError::Signature)?;
        Ok(T::from_body(&self.body)?)
    }
}

fn tagged<T: Statement>(body: &[u8]) -> Vec<u8> {
    [T::DOMAIN.as_bytes(), &[0], body].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Promise(u8);
    impl Statement for Promise {
        const DOMAIN: &'static str = "test/promise";
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Debt(u8);
    impl Statement for Debt {
        const DOMAIN: &'static str = "test/debt";
    }

    fn promise() -> Vec<u8> {
        codec::encode(&SecretKey::from_seed(&[7; 32]).sign(&Promise(3)))
    }

    #[test]
    fn no_byte_can_change() {
        assert_eq!(codec::decode::<Signed<Promise>>(&promise()).unwrap().verify(), Ok(Promise(3)));
        for position in 0..promise().len() {
            let mut bytes = promise();
            bytes[position] ^= 1;
            let read = codec::decode::<Signed<Promise>>(&bytes);
            assert!(!read.is_ok_and(|signed| signed.verify().is_ok()), "byte {position}");
        }
    }

    #[test]
    fn a_signature_holds_for_one_type() {
        let debt: Signed<Debt> = codec::decode(&promise()).unwrap();
        assert_eq!(debt.verify(), Err(VerifyError::Signature));
    }
}
