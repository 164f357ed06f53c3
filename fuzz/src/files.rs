//! What the node reads from files.

use std::io::Write;

use content::transfer;
use protocol::codec::{self, Message};
use services::membership;
use tempfile::NamedTempFile;

use crate::seeds;

fn file_of(bytes: &[u8]) -> NamedTempFile {
    let mut file = NamedTempFile::new().expect("a temporary file");
    file.write_all(bytes).expect("room for it");
    file
}

/// The accounting records or the receipts. No damage makes them unreadable, or costs a block that
/// came before.
pub fn blocks(bytes: &[u8]) -> bool {
    let first = &seeds::RECORDS[0];
    let file = file_of(&[&membership::encode_block([first]), bytes].concat());
    let mut records = Vec::new();
    membership::read_blocks(file.path(), |record| records.push(record)).expect("a reading");
    assert_eq!(records.first(), Some(first));
    let found: usize = records[1..].iter().map(|record| record.to_frame().to_bytes().len()).sum();
    assert!(found <= bytes.len());
    found > 0
}

/// A file of a batch's items. Each row has a value for each column.
pub fn items(bytes: &[u8]) -> bool {
    let read = |wanted: &&[&str]| {
        let Ok(table) = cli::read_items(bytes, wanted) else { return false };
        assert!(table.rows.iter().all(|row| row.len() == table.columns.len()));
        !table.rows.is_empty()
    };
    [&[][..], &["name"]].into_iter().filter(read).count() > 0
}

/// A sender's record of a listing. One that has lost its end is never taken for whole.
pub fn manifests(bytes: &[u8]) -> bool {
    let entries = |bytes: &[u8]| {
        let file = file_of(bytes);
        let mut items = transfer::read_manifest(file.path()).expect("a file that opens");
        items.try_fold(0, |count, item| item.map(|_| count + 1)).ok()
    };
    let is_accepted = entries(bytes).is_some_and(|count| count > 0);
    assert!(!is_accepted || entries(&bytes[..bytes.len() - 1]).is_none());
    is_accepted
}

/// A line of exported receipts, or the proof inside one. Only what was really signed verifies.
pub fn receipts(bytes: &[u8]) -> bool {
    let from_proof = codec::decode(bytes).ok().as_ref().and_then(api::receipts::line);
    let line = from_proof.unwrap_or_else(|| String::from_utf8_lossy(bytes).into());
    let Ok(receipt) = api::receipts::verify(&line) else { return false };
    let signed = api::receipts::line(&seeds::PROOF).expect("a proof that holds");
    assert_eq!(api::receipts::verify(&signed), Ok(receipt));
    true
}
