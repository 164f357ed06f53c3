//! `receipts`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use api::credits::{Export, ListReceipts, ListedReceipt};
use api::{ErrorKind, Update, receipts};
use protocol::credits::{Credits, show};
use protocol::hint;
use protocol::text::counted;
use serde_json::json;

use crate::output::describe::local_time;
use crate::output::table::Table;
use crate::{Context, Outcome};

/// Far more than a receipt between two keyrings of any depth.
const MAX_LINE_BYTES: u64 = 1 << 20;

/// List, export and verify the receipts of paid jobs
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Both computers sign a receipt, and each keeps it. It holds salted hashes of the job and its result,
and nothing else about them.

Examples:
  pitchin receipts
  pitchin receipts export receipts.jsonl
  pitchin receipts verify receipts.jsonl    Needs no node and no keys")]
pub struct Receipts {
    #[command(subcommand)]
    action: Option<Action>,
    /// Show at most this many, up to 1000
    #[arg(short = 'n', long, value_name = "N", default_value_t = 50)]
    limit: usize,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Write all of this computer's receipts as JSON Lines
    Export {
        /// The file to write
        file: PathBuf,
        /// Replace the file if it exists
        #[arg(long)]
        overwrite: bool,
    },
    /// Check every signature in an exported file
    Verify {
        /// A file that `export` wrote
        file: PathBuf,
    },
}

impl Receipts {
    pub async fn run(self, cx: &Context) -> Outcome {
        match self.action {
            None => {
                let listed = cx.call(ListReceipts { limit: self.limit }).await?;
                cx.report(&listed, || list(&listed.receipts, listed.more))
            }
            Some(Action::Export { file, overwrite }) => export(cx, &file, overwrite).await,
            Some(Action::Verify { file }) => verify(cx, &file),
        }
    }
}

fn list(receipts: &[ListedReceipt], more: bool) -> String {
    if receipts.is_empty() && !more {
        return "No receipts. You get one when your job runs on a member's computer, or theirs runs here.".into();
    }
    let mut table =
        Table::new(["RECEIPT", "ISSUED", "COMMUNITY", "CREDITS", "WITH", "SECONDS", "JOB", "TAG"]);
    for ListedReceipt { receipt, paid, with, job_id, tag } in receipts {
        table.row([
            format!("{:.12}", receipt.receipt_id),
            receipt.issued_at.map(local_time).unwrap_or_default(),
            receipt.community.clone(),
            format!("{}{}", if *paid { '-' } else { '+' }, show(receipt.charged)),
            with.clone(),
            receipt.seconds.to_string(),
            job_id.map(|id| id.to_string()).unwrap_or_default(),
            tag.clone().unwrap_or_default(),
        ]);
    }
    format!(
        "{table}{}",
        if more { "There are older ones; `pitchin receipts export FILE` has all." } else { "" }
    )
}

async fn export(cx: &Context, path: &Path, overwrite: bool) -> Outcome {
    let cannot_write = |error: io::Error| {
        let exists = error.kind() == io::ErrorKind::AlreadyExists;
        ErrorKind::Output
            .because(format!("cannot write {path:?}: {error}"))
            .with_hint(exists.then(|| hint!["replace it with --overwrite"]))
    };
    let folder = std::path::absolute(path).map_err(cannot_write)?.with_file_name("");
    let mut draft = BufWriter::new(tempfile::NamedTempFile::new_in(folder).map_err(cannot_write)?);
    let writing = cx.call_with(cx.connect().await?, Export, |update| match update {
        Update::Stdout(line) => draft.write_all(&line),
        update => cx.show(update),
    });
    let exported = writing.await?;
    let draft = draft.into_inner().map_err(|error| cannot_write(error.into()))?;
    os::durable::keep_access(path, draft.as_file()).map_err(cannot_write)?;
    draft.as_file().sync_all().map_err(cannot_write)?;
    let placed = if overwrite { draft.persist(path) } else { draft.persist_noclobber(path) };
    placed.map_err(|error| cannot_write(error.error))?;
    let reply = json!({ "exported": exported.receipts, "path": path.to_string_lossy() });
    cx.report(&reply, || format!("Wrote {} to {path:?}.", counted(exported.receipts, "receipt")))
}

fn verify(cx: &Context, path: &Path) -> Outcome {
    let cannot_read = |error| -> api::Error {
        ErrorKind::Input.because(format_args!("cannot read {path:?}: {error}"))
    };
    let mut file = BufReader::new(File::open(path).map_err(cannot_read)?);
    let (mut ids, mut total, mut bytes) =
        (std::collections::BTreeSet::new(), Credits::ZERO, Vec::new());
    for number in 1_u64.. {
        bytes.clear();
        if (&mut file).take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes).map_err(cannot_read)? == 0
        {
            break;
        }
        let invalid = |why: &dyn std::fmt::Display| {
            ErrorKind::Input
                .because(format_args!("line {number} of {path:?} is no valid receipt: {why}"))
        };
        let text = os::text::decode(&bytes).map_err(|error| invalid(&error))?;
        if text.trim().is_empty() {
            continue;
        }
        let receipt = receipts::verify(text.trim()).map_err(|flaw| invalid(&flaw))?;
        // Two sides' exports may have been put together.
        if ids.insert(receipt.receipt_id) {
            total = total + Credits::from_number(receipt.charged).unwrap_or_default();
        }
    }
    let reply = json!({ "valid": true, "verified": ids.len(), "charged": total.to_number() });
    cx.report(&reply, || {
        format!("Verified {}, for {total} credits in all.", counted(ids.len() as u64, "receipt"))
    })
}
