//! Calls to a node that runs in the caller's own process.

use std::sync::Arc;

use futures::future::BoxFuture;

use super::socket::Handler;
use super::{Call, Error, Updates};

type Answer = BoxFuture<'static, Result<Vec<u8>, Error>>;

/// A cheap handle to a node in this process, for front ends that know nothing of its services.
#[derive(Clone)]
pub struct LocalNode(Arc<dyn Fn(&'static str, Vec<u8>, Updates) -> Answer + Send + Sync>);

impl LocalNode {
    /// The node whose calls `handler` answers.
    pub fn new(handler: impl Handler) -> Self {
        Self(Arc::new(move |name, request, updates| {
            let handler = handler.clone();
            Box::pin(async move { handler.handle(name, &request, updates).await })
        }))
    }

    /// Makes the call.
    pub async fn ask<C: Call>(&self, call: C, updates: Updates) -> Result<C::Reply, Error> {
        let request = serde_json::to_vec(&call).map_err(Error::mismatch)?;
        let reply = self.0(C::NAME, request, updates).await?;
        serde_json::from_slice(&reply).map_err(Error::mismatch)
    }
}
