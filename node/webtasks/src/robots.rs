//! What a site's robots.txt lets a crawler have, and how fast, as RFC 9309 reads it.

use std::collections::BTreeMap;
use std::time::Duration;

use os::blocking;
use protocol::units::Bytes;
use reqwest::StatusCode;
use texting_robots::Robot;
use url::Url;

use super::body::Body;
use super::error::{Cause, tame};
use super::http::{AGENT, Http};

/// What comes after this is not read.
const MAX_BYTES: usize = 512 << 10;

/// The rules of each origin that one crawl has met. `None` forbids nothing.
#[derive(Default)]
pub struct Robots(BTreeMap<String, Option<Robot>>);

impl Robots {
    /// Fails unless `url` may be crawled, and gives the pause that its site asks for after that.
    pub async fn check(&mut self, http: &Http, url: &Url) -> Result<Duration, Cause> {
        let origin = url.origin().ascii_serialization();
        if !self.0.contains_key(&origin) {
            let rules = read(http, url).await.map_err(|cause| match cause {
                Cause::Refused(_) | Cause::Unreachable(_) => cause,
                other => Cause::Robots(other.to_string()),
            })?;
            self.0.insert(origin.clone(), rules);
        }
        match &self.0[&origin] {
            Some(rules) if !rules.allowed(url.as_str()) => Err(Cause::Forbidden),
            rules => {
                let seconds = rules.as_ref().and_then(|rules| rules.delay).unwrap_or(0.0);
                Ok(Duration::try_from_secs_f32(seconds.clamp(0.0, 86_400.0)).unwrap_or_default())
            }
        }
    }
}

async fn read(http: &Http, url: &Url) -> Result<Option<Robot>, Cause> {
    let mut file = url.clone();
    file.set_path("/robots.txt");
    file.set_query(None);
    let response = match http.get(&file).await {
        Err(Cause::Status(status))
            if status.is_client_error() && status != StatusCode::TOO_MANY_REQUESTS =>
        {
            return Ok(None);
        }
        response => response?,
    };
    let mut text = Body::new(response, Bytes::mib(64))?.take(MAX_BYTES).await?;
    text.truncate(MAX_BYTES);
    let rules = blocking::run(move || Robot::new(AGENT, &text)).await;
    rules.map(Some).map_err(|error| Cause::Encoding(tame(&error.to_string())))
}
