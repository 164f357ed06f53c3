//! Serves the connections that one sandbox makes to its HTTP proxy.

use std::convert::Infallible;

use os::frames::Stream;
use protocol::job::AllowedHost;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use super::Entry;
use crate::egress;

/// The most connections that are served at once. Further ones wait.
const MAX_CONNECTIONS: usize = 256;

/// A value for [`sandbox::Job::proxy`], and the future that serves it. Dropping that closes every
/// connection. A change to `hosts` also applies to those that are open.
pub fn proxy(
    entry: Entry,
    hosts: watch::Receiver<Vec<AllowedHost>>,
) -> (mpsc::Sender<Stream>, impl Future<Output = Infallible>) {
    proxy_reporting_to(move |host: String| entry.report_refusal(&host), hosts)
}

/// As [`proxy`], for a sandbox with no [`Entry`]. `refused` gets the `HOST:PORT` of each refusal.
pub fn proxy_reporting_to(
    refused: impl Fn(String) + Clone + Send + 'static,
    hosts: watch::Receiver<Vec<AllowedHost>>,
) -> (mpsc::Sender<Stream>, impl Future<Output = Infallible>) {
    let (sender, mut incoming) = mpsc::channel(1);
    let serving = async move {
        let mut open = JoinSet::new();
        loop {
            tokio::select! {
                Some(stream) = incoming.recv(), if open.len() < MAX_CONNECTIONS => {
                    open.spawn(egress::serve(stream, hosts.clone(), refused.clone()));
                }
                Some(_) = open.join_next() => {}
                else => break,
            }
        }
        std::future::pending().await
    };
    (sender, serving)
}
