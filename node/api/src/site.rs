//! Where the node serves HTTP on loopback, and the URLs that follow from that.

use std::net::SocketAddr;

use data_encoding::HEXLOWER;
use protocol::ids::JobId;
use serde::{Deserialize, Serialize};

/// Where the site is, and the secrets that let a caller in. It is the home's `web.json`.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    /// On loopback.
    pub socket: SocketAddr,
    /// Gives all that MCP can do.
    pub token: String,
    /// Gives all that the dashboard can do. That is more than an assistant may, so it does not
    /// follow from the token.
    #[serde(default)]
    pub dashboard_key: String,
    /// Gives all that the HTTP API can do, which is what the person can. No other secret follows
    /// from it, nor it from them.
    #[serde(default)]
    pub api_token: String,
}

impl Address {
    /// The URL of `path`, which starts with a slash.
    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.socket)
    }

    /// The dashboard. Its key is in the path, since a cookie would go to every port of loopback.
    pub fn dashboard_url(&self) -> String {
        self.url(&format!("/dashboard/{}/", self.dashboard_key))
    }

    /// The page of a batch's results. With `/POSITION` it is an item's, and with `.csv` the CSV.
    pub fn results_url(&self, batch: JobId) -> String {
        self.url(&format!("/results/{}/{batch}", self.results_key(batch)))
    }

    /// Lets a browser read one batch's results, and nothing else.
    pub fn results_key(&self, batch: JobId) -> String {
        let material = format!("{} {batch}", self.token);
        HEXLOWER.encode(&blake3::derive_key("pitchin results page", material.as_bytes())[..16])
    }
}
