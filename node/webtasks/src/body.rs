//! A response's content, unpacked piece by piece and counted both before and after.

use std::io::{self, Write};
use std::mem;

use flate2::write::MultiGzDecoder;
use mime_guess::Mime;
use protocol::units::Bytes;
use reqwest::Response;
use reqwest::header::{CONTENT_ENCODING, CONTENT_TYPE};
use url::Url;

use super::error::{Cause, tame};

/// Gzip grows a thousandfold at most, so this much unpacks to about 1 MiB.
const STEP_BYTES: usize = 1 << 10;

pub struct Body {
    response: Response,
    gzip: Option<MultiGzDecoder<Vec<u8>>>,
    /// What has come and is not yet unpacked, from this offset.
    packed: (Vec<u8>, usize),
    limit: Bytes,
    received: Bytes,
    given: Bytes,
}

impl Body {
    pub fn new(response: Response, limit: Bytes) -> Result<Self, Cause> {
        if response.content_length().is_some_and(|length| length > limit.0) {
            return Err(Cause::TooLarge(limit));
        }
        let encoding = response.headers().get(CONTENT_ENCODING).map(|value| value.as_bytes());
        let gzip = match &*String::from_utf8_lossy(encoding.unwrap_or_default()).to_lowercase() {
            "" | "identity" => None,
            "gzip" | "x-gzip" => Some(MultiGzDecoder::new(Vec::new())),
            other => return Err(Cause::Encoding(tame(other))),
        };
        let (packed, received, given) = Default::default();
        Ok(Self { response, gzip, packed, limit, received, given })
    }

    /// Where it came from in the end.
    pub fn url(&self) -> &Url {
        self.response.url()
    }

    /// What the server says that it is.
    pub fn media_type(&self) -> Option<Mime> {
        self.response.headers().get(CONTENT_TYPE)?.to_str().ok()?.parse().ok()
    }

    /// The next `wanted` bytes or somewhat more; fewer only at the end.
    pub async fn take(&mut self, wanted: usize) -> Result<Vec<u8>, Cause> {
        let mut bytes = Vec::new();
        while bytes.len() < wanted
            && let Some(piece) = self.piece().await?
        {
            self.given = self.given + Bytes(piece.len() as u64);
            if self.given.max(self.received) > self.limit {
                return Err(Cause::TooLarge(self.limit));
            }
            bytes.extend(piece);
        }
        Ok(bytes)
    }

    async fn piece(&mut self) -> Result<Option<Vec<u8>>, Cause> {
        let damaged = |error: io::Error| Cause::Encoding(error.to_string());
        if self.packed.1 == self.packed.0.len() {
            let Some(chunk) = self.response.chunk().await? else {
                return self.gzip.take().map(MultiGzDecoder::finish).transpose().map_err(damaged);
            };
            self.received = self.received + Bytes(chunk.len() as u64);
            self.packed = (chunk.into(), 0);
        }
        let Some(gzip) = &mut self.gzip else { return Ok(Some(mem::take(&mut self.packed).0)) };
        let (packed, offset) = &mut self.packed;
        let end = packed.len().min(*offset + STEP_BYTES);
        gzip.write_all(&packed[mem::replace(offset, end)..end]).map_err(damaged)?;
        tokio::task::coop::consume_budget().await;
        Ok(Some(mem::take(gzip.get_mut())))
    }
}
