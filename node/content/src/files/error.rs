//! Why the store refuses.

use std::io;

use api::ErrorKind;
use protocol::hint;
use protocol::hint::{Action, Advice, Hint};
use protocol::ids::FileId;
use protocol::units::Bytes;

/// Why a file cannot be stored, had or deleted.
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    /// It was never there, or has gone.
    #[error("the store has no file {0}, which may have expired or been deleted")]
    Unknown(FileId),
    /// It is leased.
    #[error("an unfinished job or batch needs file {0}")]
    InUse(FileId),
    /// No file can be called that.
    #[error("a file's name is 1 to 255 bytes of printable text with no slash, such as data.csv")]
    Name,
    /// Two different files would get one path in a job.
    #[error("two of the files are called {0:?}")]
    SameName(String),
    /// It is larger than the whole store.
    #[error("the file is larger than the store, which holds {0}")]
    TooLarge(Bytes),
    /// Too much is leased to make room.
    #[error("the store is full of files that unfinished jobs need")]
    Full,
    /// The disk is down to its reserve.
    #[error(
        "the disk that holds the store has {available} free, and {reserve} of that is kept in \
         reserve"
    )]
    NoRoom {
        /// What is free.
        available: Bytes,
        /// What must stay free.
        reserve: Bytes,
    },
    /// What was to be stored cannot be read.
    #[error("cannot read the file: {0}")]
    Source(io::Error),
    /// The system refused.
    #[error("cannot use the file store in pitchin's home: {0}")]
    Io(#[from] io::Error),
}

impl Advice for FileError {
    fn hint(&self) -> Option<Hint> {
        Some(match self {
            Self::Unknown(..) => hint![
                Action::ListFiles,
                " shows what is there, and ",
                Action::UploadFile,
                " adds a file"
            ],
            Self::InUse(..) => hint!["wait for that, or cancel it"],
            Self::SameName(..) => hint!["upload one of them again under another name"],
            Self::TooLarge(..) => hint!["keep it in an allowed folder, and give jobs its path"],
            Self::Full => hint!["wait for some, or cancel them"],
            Self::NoRoom { .. } => hint!["free some space, for example with ", Action::DeleteFile],
            _ => return None,
        })
    }
}

impl From<FileError> for api::Error {
    fn from(error: FileError) -> Self {
        use FileError::*;
        let kind = match error {
            Unknown(_) => ErrorKind::NotFound,
            InUse(_) | Full => ErrorKind::Conflict,
            Name | SameName(_) => ErrorKind::Usage,
            TooLarge(_) | Source(_) => ErrorKind::Input,
            NoRoom { .. } => ErrorKind::DiskFull,
            Io(ref cause) => ErrorKind::Node.unless_disk_full(cause),
        };
        kind.caused_by(error)
    }
}
