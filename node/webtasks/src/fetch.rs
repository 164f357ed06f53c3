//! `fetch` and `batch_fetch`: files as they are, streamed into the store.

use std::sync::atomic::{AtomicU64, Ordering};

use api::files::FileInfo;
use content::files::Name;
use futures::{StreamExt, stream};
use os::blocking;
use serde_json::{Value, json};
use tokio::time::Instant;
use url::Url;

use super::body::Body;
use super::error::{Cause, WebError};
use super::{Browser, WebResult, start_of, within};

const AT_ONCE: usize = 4;
const WRITE_BYTES: usize = 1 << 20;
/// How much of a text the rows of one task show, in all and at most for each.
const SHOWN_BYTES: (usize, usize) = (32 << 10, 4 << 10);

struct Download {
    final_url: Url,
    file: FileInfo,
    /// Its start, if that is UTF-8 text.
    text: Option<String>,
}

impl Browser {
    /// Gives a row for each URL, and fails only if every one does.
    pub(super) async fn fetch(
        &self,
        urls: Vec<Url>,
        deadline: Instant,
    ) -> Result<WebResult, WebError> {
        let (total, shown) = (&AtomicU64::new(0), (SHOWN_BYTES.0 / urls.len()).min(SHOWN_BYTES.1));
        let downloads = stream::iter(urls).map(|url| async move {
            let left = deadline.saturating_duration_since(Instant::now());
            let download = within(left, self.download(&url, total)).await;
            (url, download)
        });
        let (mut harvest, mut first_error) = (WebResult::default(), None);
        for (url, download) in downloads.buffered(AT_ONCE).collect::<Vec<_>>().await {
            match download {
                Ok(download) => {
                    harvest.row(row(&url, &download, shown));
                    harvest.file(&download.file);
                }
                Err(cause) => {
                    harvest.row(json!({ "url": url.as_str(), "error": cause.to_string() }));
                    first_error.get_or_insert(cause.at(&url));
                }
            }
        }
        first_error.filter(|_| harvest.files.is_empty()).map_or(Ok(harvest), Err)
    }

    async fn download(&self, url: &Url, total: &AtomicU64) -> Result<Download, Cause> {
        let limit = self.limits.download;
        let mut body = Body::new(self.http.get(url).await?, limit)?;
        let (final_url, name, files) = (body.url().clone(), name(&body), self.files.clone());
        let mut draft = blocking::run(move || files.draft()).await?;
        let mut bytes = body.take(WRITE_BYTES).await?;
        let text = as_text(&bytes);
        while !bytes.is_empty() {
            let length = bytes.len() as u64;
            if total.fetch_add(length, Ordering::Relaxed) + length > limit.0 {
                return Err(Cause::TooLarge(limit));
            }
            draft = blocking::run(move || draft.write(&bytes).map(|()| draft)).await?;
            bytes = body.take(WRITE_BYTES).await?;
        }
        Ok(Download { final_url, file: blocking::run(move || draft.commit(name)).await?, text })
    }
}

fn row(url: &Url, Download { final_url, file, text }: &Download, shown: usize) -> Value {
    let text = text.as_deref().map(|text| start_of(text, shown));
    json!({
        "url": url.as_str(),
        "final_url": final_url.as_str(),
        "file_id": file.file_id,
        "name": file.name,
        "media_type": file.media_type,
        "size": file.size,
        "text": text,
        "truncated": text.map(|text| (text.len() as u64) < file.size),
    })
}

/// The last part of the path, or for a folder's page, the host.
pub fn last_part(url: &Url) -> String {
    let part = url.path().rsplit('/').find(|part| !part.is_empty()).or(url.host_str());
    percent_encoding::percent_decode_str(part.unwrap_or_default()).decode_utf8_lossy().into()
}

fn name(body: &Body) -> Name {
    let (part, stated) = (last_part(body.url()), body.media_type());
    match stated.as_ref().map(|stated| stated.essence_str()) {
        None | Some("application/octet-stream") => Name::from_any(&part),
        Some("text/html") if !part.ends_with(".html") => Name::from_any(&(part + ".html")),
        Some(stated) => Name::from_any(&part).of_type(stated),
    }
}

fn as_text(bytes: &[u8]) -> Option<String> {
    // One character more than is shown, since the cut may fall inside it.
    let start = &bytes[..bytes.len().min(SHOWN_BYTES.1 + 4)];
    let text = start.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    (text.len() >= start.len().min(SHOWN_BYTES.1) && !text.contains('\0')).then(|| text.into())
}
