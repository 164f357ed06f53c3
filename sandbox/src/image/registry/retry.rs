//! When to repeat a request that a registry was too busy to answer.

use std::time::Duration;

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use protocol::time::Backoff;
use reqwest::header::RETRY_AFTER;
use reqwest::{Response, StatusCode};

const BACKOFF: Backoff = Backoff { first: Duration::from_millis(500), max: Duration::from_secs(4) };
const MAX_RETRIES: u32 = 4;
/// The most that one request waits in all. A registry that asks for more has no quota left.
const MAX_WAIT: Duration = Duration::from_mins(1);

/// The retries of one request so far.
#[derive(Default)]
pub(super) struct Retries {
    count: u32,
    waited: Duration,
}

impl Retries {
    /// How long to wait before the next try, or `None` to give up. `asked` is the registry's wish.
    pub fn next_delay(&mut self, asked: Option<Duration>) -> Option<Duration> {
        let delay = BACKOFF.delay(self.count).max(asked.unwrap_or_default());
        self.count += 1;
        self.waited = self.waited.saturating_add(delay);
        (self.count <= MAX_RETRIES && self.waited <= MAX_WAIT).then_some(delay)
    }
}

/// Whether the same request may succeed later.
pub(super) fn is_transient(status: StatusCode) -> bool {
    match status {
        StatusCode::NOT_IMPLEMENTED | StatusCode::HTTP_VERSION_NOT_SUPPORTED => false,
        _ => status == StatusCode::TOO_MANY_REQUESTS || status.is_server_error(),
    }
}

/// The wait that the `Retry-After` header of `response` asks for.
pub(super) fn retry_after(response: &Response) -> Option<Duration> {
    parse_delay(response.headers().get(RETRY_AFTER)?.to_str().ok()?, Timestamp::now())
}

/// It is a number of seconds, or a date.
fn parse_delay(text: &str, now: Timestamp) -> Option<Duration> {
    let until_date = || {
        let date = DateTimeParser::new().parse_timestamp(text).ok()?;
        u64::try_from(date.as_second() - now.as_second()).ok()
    };
    text.parse().ok().or_else(until_date).map(Duration::from_secs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_are_bounded_in_number_and_in_time() {
        let delays = |asked: Option<u64>| {
            let mut retries = Retries::default();
            let next = || retries.next_delay(asked.map(Duration::from_secs));
            std::iter::from_fn(next).map(|delay| delay.as_millis()).collect::<Vec<_>>()
        };
        assert_eq!(delays(None), [500, 1000, 2000, 4000]);
        assert_eq!(delays(Some(1)), [1000, 1000, 2000, 4000]);
        assert_eq!(delays(Some(25)), [25_000, 25_000]);
        assert!(delays(Some(u64::MAX)).is_empty());
    }

    #[test]
    fn retry_after_is_seconds_or_a_date_that_has_not_passed() {
        let now = "2015-10-21T07:28:00Z".parse().unwrap();
        let texts =
            ["7", "Wed, 21 Oct 2015 07:28:30 GMT", "Wed, 21 Oct 2015 07:00:00 GMT", "-1", "soon"];
        let seconds = texts.map(|text| parse_delay(text, now).map(|delay| delay.as_secs()));
        assert_eq!(seconds, [Some(7), Some(30), None, None, None]);
    }
}
