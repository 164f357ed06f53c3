//! `--each` over files that lie in a mount, and so are not sent.

use std::path::Path;

use api::ErrorKind;
use api::batches::{SearchMount, Table};
use api::jobs::Submit;
use protocol::hint;
use protocol::job::Attachment;

use super::{ItemsArgs, check_count};
use crate::Context;

impl ItemsArgs {
    /// The items, if they are paths in the mounts of `job`. Each is named by its whole path there.
    pub async fn in_mounts(&self, cx: &Context, job: &Submit) -> Result<Option<Table>, api::Error> {
        let search = |typed: &Path| {
            let path = Attachment::locate(typed.to_str()?);
            let is_absolute = typed.has_root();
            let inside =
                |mount| Some((mount, Attachment::rest_of(mount, &path)?.to_owned(), is_absolute));
            job.mounts.iter().find_map(inside)
        };
        let searches: Vec<_> = self.each.iter().filter_map(|typed| search(typed)).collect();
        if searches.is_empty() {
            return Ok(None);
        }
        if searches.len() < self.each.len() {
            let why = "--each names both files here and files in a mount";
            return Err(ErrorKind::Usage.because(why).with_hint(hint!["make two batches"]));
        }
        let mut table = Table::of_files();
        for (mount, pattern, is_absolute) in searches {
            let (name, on) = (mount.name.clone(), job.terms.on.clone());
            for found in cx.call(SearchMount { name, pattern, on }).await? {
                let path = format!("{}/{found}", mount.path);
                let stem = Path::new(&path).file_stem().unwrap_or_default().to_string_lossy();
                table.rows.push(vec![path.as_str().into(), stem.into()]);
                let relative = path.strip_prefix("/work/").filter(|_| !is_absolute);
                table.paths.push(relative.unwrap_or(&path).into());
            }
            check_count(table.rows.len())?;
        }
        Ok(Some(table))
    }
}
