//! Why there is no table of items, and what to do about it.

use os::text::DecodeError;
use protocol::batch::MAX_ITEMS;
use protocol::hint;
use protocol::hint::{Advice, Hint};
use protocol::text::counted;
use protocol::units::Bytes;

/// Why a file or a range gives no items.
#[derive(Debug, thiserror::Error)]
pub enum ItemsError {
    #[error(transparent)]
    Read(#[from] std::io::Error),
    #[error("it is larger than {0}")]
    TooLarge(Bytes),
    #[error("it contains no items")]
    Empty,
    #[error("it is a workbook or an archive, not text")]
    Workbook,
    #[error("line {}: {}", .0.line(), .0)]
    Encoding(#[from] DecodeError),
    #[error("it is not valid JSON: {0}")]
    Json(#[from] serde_json::Error),
    #[error("it is one object that contains the list {0:?}")]
    WrappedList(String),
    #[error("item {0} is not an object, but other items are")]
    NotAnObject(usize),
    #[error("line {line} has two columns called {name:?}")]
    DuplicateColumn { line: u64, name: String },
    #[error("line {line} has {}, but the header on line {header_line} has {columns}", counted(*values as u64, "value"))]
    RowLength { line: u64, values: usize, header_line: u64, columns: usize, separator: char },
    #[error("line {0} holds the totals of the rows above it")]
    TotalsRow(u64),
    #[error("a quote that opens on line {0} is never closed")]
    UnclosedQuote(u64),
    #[error("{0:?} is not a range")]
    NotARange(String),
    #[error("the range {first}..{last} is empty")]
    EmptyRange { first: i64, last: i64 },
    #[error("a batch takes at most {MAX_ITEMS} items")]
    TooManyItems,
    #[error("it has more than {0} cells")]
    TooManyCells(usize),
}

impl Advice for ItemsError {
    fn hint(&self) -> Option<Hint> {
        let text: String = match self {
            Self::Read(_) | Self::Empty | Self::Json(_) | Self::NotAnObject(_) => return None,
            Self::TooLarge(_) => "send large data with --file".into(),
            Self::Workbook | Self::Encoding(_) => {
                "save it as UTF-8 (in a spreadsheet, \"CSV UTF-8\")".into()
            }
            Self::WrappedList(_) => {
                "pass only that list, or put the object in [ ] if it is the only item".into()
            }
            Self::DuplicateColumn { .. } => "rename one of them".into(),
            Self::RowLength { separator, .. } => format!(
                "put quotes around a value that contains {separator:?}, and remove lines that are not items"
            ),
            Self::TotalsRow(_) => "remove that line, or move it up if it is an item".into(),
            Self::UnclosedQuote(_) => "close it, and write a quote inside a value as \"\"".into(),
            Self::NotARange(_) => "write two whole numbers, like --range 1..100".into(),
            Self::EmptyRange { first, last } => format!("write --range {last}..{first}"),
            Self::TooManyItems => {
                "split them into several batches, or give each job several".into()
            }
            Self::TooManyCells(_) => "remove the columns that no job needs".into(),
        };
        Some(hint![text])
    }
}

impl From<ItemsError> for api::Error {
    fn from(error: ItemsError) -> Self {
        api::ErrorKind::Usage.caused_by(error)
    }
}
