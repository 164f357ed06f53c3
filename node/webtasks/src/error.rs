//! Why a URL brought nothing.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use api::ErrorKind;
use content::files::FileError;
use protocol::units::Bytes;
use protocol::web::Closed;
use reqwest::StatusCode;
use url::Url;

/// A cause, with the URL that was asked for.
#[derive(Debug, thiserror::Error)]
#[error("cannot get {0}: {1}")]
pub struct WebError(pub String, pub Cause);

#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error(transparent)]
    Refused(#[from] Refused),
    #[error("{0}")]
    Unreachable(String),
    #[error("the server answered {0}")]
    Status(StatusCode),
    #[error("it redirects to a URL that cannot be used: {0}")]
    BadRedirect(BadUrl),
    #[error("it redirects more than {0} times")]
    Redirects(usize),
    #[error("it is larger than {0}, the most that this task takes")]
    TooLarge(Bytes),
    #[error("it took too long; try again later")]
    Slow,
    #[error("its content is encoded in a way that cannot be read: {0}")]
    Encoding(String),
    #[error("it is {0}, not a page; `fetch` takes any file")]
    NotAPage(String),
    #[error("its HTML is too tangled to read; `fetch` takes it as it is")]
    Tangled,
    #[error("the site's robots.txt forbids it")]
    Forbidden,
    #[error("the site's robots.txt cannot be read, so nothing there may be crawled: {0}")]
    Robots(String),
    #[error("it leads to another site")]
    OffSite,
    #[error("it leads to a page that was met before")]
    Repeated,
    #[error(transparent)]
    Store(#[from] FileError),
}

/// Why a URL may not be requested.
#[derive(Debug, thiserror::Error)]
pub enum BadUrl {
    #[error(transparent)]
    Syntax(#[from] url::ParseError),
    #[error("it is not http or https")]
    Scheme,
    #[error("it holds a user name or a password")]
    Credentials,
    #[error("it is longer than {0} bytes")]
    TooLong(usize),
}

/// Why a task does not take its inputs.
#[derive(Debug, thiserror::Error)]
pub enum BadInput {
    #[error("{}", tame(&.0.to_string()))]
    Shape(#[from] serde_json::Error),
    #[error("cannot use \"{}\": {}; write a URL like https://example.org/page", tame(.0), .1)]
    Url(String, BadUrl),
    #[error("{name} is {value}, and must be {} to {}", range.start(), range.end())]
    OutOfRange { name: &'static str, value: usize, range: RangeInclusive<usize> },
}

/// An address that may not be dialled.
#[derive(Debug, Clone, thiserror::Error)]
#[error(
    "it leads to {ip}, {why}; only the person can allow that, by adding {host} to \
     the setting web.allow"
)]
pub struct Refused {
    pub host: String,
    pub ip: IpAddr,
    pub why: Closed,
}

impl Cause {
    pub fn at(self, url: &Url) -> WebError {
        WebError(url.to_string(), self)
    }
}

impl From<reqwest::Error> for Cause {
    fn from(error: reqwest::Error) -> Self {
        let mut root: &dyn std::error::Error = &error;
        while let Some(source) = root.source() {
            root = source;
        }
        match root.downcast_ref::<Refused>() {
            Some(refused) => refused.clone().into(),
            None if error.is_timeout() => Self::Slow,
            None => Self::Unreachable(tame(&root.to_string())),
        }
    }
}

impl From<WebError> for api::Error {
    fn from(error: WebError) -> Self {
        match error.1 {
            Cause::Refused(_) => ErrorKind::NotAllowed.because(error),
            Cause::Store(error) => error.into(),
            _ => ErrorKind::Web.because(error),
        }
    }
}

/// A server's text, short and safe to show.
pub fn tame(text: &str) -> String {
    protocol::text::printable(super::start_of(text, 300))
}
