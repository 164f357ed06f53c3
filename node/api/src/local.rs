//! Calls to a node that runs in the caller's own process.

use std::sync::Arc;

use futures::future::BoxFuture;
use os::frames::Stream;

use super::socket::{Answer, Handler};
use super::{Call, Error, StreamCall, Updates};

type Answering = BoxFuture<'static, Result<Answer, Error>>;

/// A cheap handle to a node in this process, for front ends that know nothing of its services.
#[derive(Clone)]
pub struct LocalNode(Arc<dyn Fn(&'static str, Vec<u8>, Updates) -> Answering + Send + Sync>);

impl LocalNode {
    /// The node whose calls `handler` answers.
    pub fn new(handler: impl Handler) -> Self {
        Self(Arc::new(move |name, request, updates| {
            let handler = handler.clone();
            Box::pin(async move { handler.handle_connection(name, &request, updates).await })
        }))
    }

    /// Makes the call.
    pub async fn ask<C: Call>(&self, call: C, updates: Updates) -> Result<C::Reply, Error> {
        let request = call.request_json().map_err(Error::mismatch)?;
        let answer = self.0(C::NAME, request, updates).await?;
        C::read_reply(&answer.reply).map_err(Error::mismatch)
    }

    /// Makes the call, and returns its stream too.
    pub async fn open<C: StreamCall>(
        &self,
        call: C,
        updates: Updates,
    ) -> Result<(C::Reply, Stream), Error> {
        let request = call.request_json().map_err(Error::mismatch)?;
        let Answer { reply, stream } = self.0(C::NAME, request, updates).await?;
        let stream = stream.ok_or_else(|| Error::mismatch("it gave no stream"))?;
        Ok((C::read_reply(&reply).map_err(Error::mismatch)?, stream))
    }
}
