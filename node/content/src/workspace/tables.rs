//! Stores several large collections in one file, as frames that each hold some rows of one table.

use protocol::codec::{self, Frame};
use protocol::workspace::merge::wire::BATCH;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::transfer::records;

/// Appends `rows` to `file`. A table's row type never changes: a new type takes a new number.
pub fn write<T: Serialize>(file: &mut Vec<u8>, table: u16, rows: impl IntoIterator<Item = T>) {
    let rows: Vec<T> = rows.into_iter().collect();
    for batch in rows.chunks(BATCH) {
        file.extend(Frame { kind: table, body: codec::encode(batch) }.to_bytes());
    }
}

/// The tables of one file.
pub struct Tables(Vec<Frame>);

impl Tables {
    /// `None` if `file` is damaged.
    pub fn parse(file: &[u8]) -> Option<Self> {
        records::frames(file).collect::<Result<Vec<_>, _>>().ok().map(Self)
    }

    /// The rows of `table`, or `None` if they are damaged.
    pub fn rows<T: DeserializeOwned, C: FromIterator<T>>(&self, table: u16) -> Option<C> {
        let frames = self.0.iter().filter(|frame| frame.kind == table);
        let batches: Option<Vec<Vec<T>>> = frames.map(|it| codec::decode(&it.body).ok()).collect();
        Some(batches?.into_iter().flatten().collect())
    }

    /// The only row of `table`.
    pub fn row<T: DeserializeOwned>(&self, table: u16) -> Option<T> {
        self.rows::<T, Vec<T>>(table)?.pop()
    }
}
