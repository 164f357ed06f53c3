//! Which of a job's outputs an answer lists, and which it holds as text, base64 or pictures.

use api::files::{MAX_INLINE, Page, Read};
use api::record::{JobRecord, Output};
use protocol::ids::FileId;
use serde_json::{Value, json};

use super::caller::Caller;
use super::picture::{self, Picture};

const MAX_LISTED: usize = 50;
/// Of the first page of outputs, if they do not all fit on it anyway.
const SAMPLE_BYTES: usize = 3 << 10;
/// Of one output that is given inline, and of all.
const INLINE_BYTES: (u64, u64) = (16 << 10, 32 << 10);
const MAX_PICTURES: usize = 4;

/// How many of `outputs` to list, if `offset` others come before them.
pub fn count_to_list(outputs: &[Output], offset: usize) -> usize {
    if offset > 0 || outputs.len() <= MAX_LISTED {
        return outputs.len().min(MAX_LISTED);
    }
    let mut bytes = 0;
    let fitting = outputs.iter().take_while(|output| {
        bytes += json!(output).to_string().len();
        bytes <= SAMPLE_BYTES
    });
    fitting.count().max(1)
}

impl Caller {
    /// Adds to `listed` the content of `job`'s small outputs, and returns how many it added.
    pub async fn inline(&self, job: &JobRecord, listed: &mut Value) -> usize {
        let (mut room, mut count) = (INLINE_BYTES.1, 0);
        for (index, Output { path, size, file_id, .. }) in job.outputs.iter().enumerate() {
            let Some(id) = file_id.filter(|_| *size <= room.min(INLINE_BYTES.0)) else { continue };
            let Ok(Page { text, base64, .. }) = self.ask(whole(id)).await else { continue };
            // Base64 is of no use for a picture, or for a file that is in its folder already.
            let base64 =
                base64.filter(|_| job.output_path.is_none() && !picture::is_named_as_one(path));
            if text.is_some() || base64.is_some() {
                (listed[index]["text"], listed[index]["base64"]) = (json!(text), json!(base64));
                room -= size;
                count += 1;
            }
        }
        count
    }

    /// The first pictures among `outputs`, in `room` bytes together.
    pub async fn pictures(&self, outputs: &[Output], room: usize) -> Vec<Picture> {
        let ids: Vec<FileId> = outputs
            .iter()
            .filter(|it| it.size <= picture::MAX_FILE.0 && picture::is_named_as_one(&it.path))
            .filter_map(|output| output.file_id)
            .take(MAX_PICTURES)
            .collect();
        let (share, mut pictures) = (room / ids.len().max(1), Vec::new());
        for id in ids {
            pictures.extend(self.picture(whole(id), share).await);
        }
        pictures
    }

    /// All of the file that `read` names, as a picture in `room` bytes.
    pub async fn picture(&self, read: Read, room: usize) -> Option<Picture> {
        let (mut file, mut offset) = (Vec::new(), Some(0));
        while offset.is_some() {
            let next = Read { offset, length: Some(MAX_INLINE.0), ..read.clone() };
            let page = self.ask(next).await.ok()?;
            offset = page.next_offset;
            file.extend(bytes_of(&page)?);
            if file.len() as u64 > picture::MAX_FILE.0 {
                return None;
            }
        }
        Picture::fit(file, room).await
    }
}

pub fn bytes_of(page: &Page) -> Option<Vec<u8>> {
    match &page.base64 {
        Some(base64) => data_encoding::BASE64.decode(base64.as_bytes()).ok(),
        None => page.text.clone().map(String::into_bytes),
    }
}

fn whole(file_id: FileId) -> Read {
    Read { file_id, offset: None, length: Some(MAX_INLINE.0) }
}
