//! A receipt as a line of JSON that anybody can check, with no node and no keys.
//!
//! `proof` holds the signed bytes. Every other field is derived from it, so a line verifies only if
//! deriving it again gives the same line.

use data_encoding::BASE64;
use jiff::Timestamp;
use protocol::codec;
use protocol::community::Charter;
use protocol::deal::Proof;
use protocol::receipt;
use serde::Serialize;
use serde_json::Value;

use crate::credits::Receipt;

#[derive(Serialize)]
struct Line {
    #[serde(flatten)]
    receipt: Receipt,
    proof: String,
}

/// Why a line is not a receipt.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    /// It is no JSON object with a proof.
    #[error("it is not an exported receipt")]
    Form,
    /// The proof does not hold.
    #[error("its signatures do not hold")]
    Signatures,
    /// The fields do not follow from the proof.
    #[error("it does not say what was signed")]
    Fields,
}

/// When the worker says that it issued `receipt`, if that is a time at all.
pub fn issued_at(receipt: &receipt::Receipt) -> Option<Timestamp> {
    Timestamp::from_second(receipt.issued_at).ok()
}

/// What `receipt` says.
pub fn describe(receipt: &receipt::Receipt, charter: &Charter) -> Receipt {
    let terms = receipt.terms;
    Receipt {
        receipt_id: terms.id(),
        community: charter.name.to_string(),
        community_id: terms.community,
        payer: terms.payer.account,
        payer_computer: terms.payer.computer.peer_id(),
        payee: terms.payee.account,
        payee_computer: terms.payee.computer.peer_id(),
        charged: receipt.charge.to_number(),
        quote: terms.price.quote().to_number(),
        credits_per_minute: terms.price.rate.to_number(),
        seconds: receipt.seconds,
        issued_at: issued_at(receipt),
        job_hash: terms.job,
        result_hash: receipt.result,
    }
}

/// The line for `proof`, without its line break, if the proof holds.
pub fn line(proof: &Proof) -> Option<String> {
    let receipt = describe(&proof.verify()?, &proof.charter);
    serde_json::to_string(&Line { receipt, proof: BASE64.encode(&codec::encode(proof)) }).ok()
}

/// The receipt on `text`. Spacing and the order of the fields do not matter.
pub fn verify(text: &str) -> Result<Receipt, Flaw> {
    let stated: Value = serde_json::from_str(text).map_err(|_| Flaw::Form)?;
    let bytes = BASE64.decode(stated["proof"].as_str().ok_or(Flaw::Form)?.as_bytes());
    let proof = bytes.ok().and_then(|bytes| codec::decode::<Proof>(&bytes).ok());
    let derived = proof.as_ref().and_then(line).ok_or(Flaw::Signatures)?;
    // A field that is stated twice would show one reader the first value, and another the last.
    let receipt = serde_json::from_str::<Receipt>(text).map_err(|_| Flaw::Fields)?;
    let (stated, derived) =
        (stated.as_object(), serde_json::from_str::<Value>(&derived).unwrap_or_default());
    let is_alike = |(name, value): (&String, &Value)| match (value.as_f64(), derived[name].as_f64())
    {
        // Some programs write 30.0 as 30.
        (Some(stated), Some(derived)) => stated == derived,
        _ => derived.get(name) == Some(value),
    };
    let has_all = stated.map(|it| it.len()) == derived.as_object().map(|it| it.len());
    (has_all && stated.into_iter().flatten().all(is_alike)).then_some(receipt).ok_or(Flaw::Fields)
}
