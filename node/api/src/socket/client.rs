//! The caller's end.

use std::io;
use std::path::Path;

use os::LocalStream;
use os::frames::Stream;
use protocol::hint;
use protocol::hint::Action;
use protocol::units::Bytes;
use tokio::io::BufReader;

use super::packet::{LARGEST_BYTES, Packet};
use crate::{Call, ErrorKind, StreamCall, Update};

/// A connection to a node, good for one call.
#[derive(Debug)]
pub struct Client(BufReader<LocalStream>);

/// Why a call gave no reply.
#[derive(Debug, thiserror::Error)]
pub enum CallError {
    /// The node said no.
    #[error(transparent)]
    Refused(#[from] crate::Error),
    /// The node went away.
    #[error("the node stopped before it answered")]
    Lost(#[source] io::Error),
    /// The caller could not take an update, and gave the call up.
    #[error("cannot write the output: {0}")]
    Abandoned(#[source] io::Error),
}

impl From<CallError> for crate::Error {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Refused(error) => error,
            CallError::Lost(_) => ErrorKind::Node.because(error).with_hint(hint!["try again"]),
            CallError::Abandoned(_) => ErrorKind::Output.because(error),
        }
    }
}

impl Client {
    /// Connects to the node of `home`, if one is ready. This never starts one.
    pub async fn connect(home: impl AsRef<Path>) -> io::Result<Self> {
        Ok(Self(BufReader::new(os::connect_local(home.as_ref()).await?)))
    }

    /// Makes the call. Dropping the future, or failing in `on_update`, ends it at the node too.
    pub async fn call<C: Call>(
        mut self,
        request: C,
        on_update: impl FnMut(Update) -> io::Result<()>,
    ) -> Result<C::Reply, CallError> {
        self.exchange(request, on_update).await
    }

    /// As [`Self::call`], and also returns the stream that follows the reply.
    pub async fn open<C: StreamCall>(
        mut self,
        request: C,
        on_update: impl FnMut(Update) -> io::Result<()>,
    ) -> Result<(C::Reply, Stream), CallError> {
        let reply = self.exchange(request, on_update).await?;
        // The buffer goes along, since it may already hold the start of the stream.
        Ok((reply, Box::new(self.0)))
    }

    async fn exchange<C: Call>(
        &mut self,
        request: C,
        mut on_update: impl FnMut(Update) -> io::Result<()>,
    ) -> Result<C::Reply, CallError> {
        let json = request.request_json().map_err(|error| ErrorKind::Usage.because(error))?;
        if C::NAME.len() + json.len() >= LARGEST_BYTES {
            let limit = Bytes(LARGEST_BYTES as u64);
            let error = ErrorKind::Usage.because(format!("the request is over {limit}"));
            Err(error.with_hint(hint!["name a folder rather than each of its files"]))?;
        }
        let request = Packet::Request { name: C::NAME.into(), json };
        request.send(&mut self.0).await.map_err(CallError::Lost)?;
        loop {
            match Packet::receive(&mut self.0).await.map_err(CallError::Lost)? {
                Packet::Update(update) => on_update(update).map_err(CallError::Abandoned)?,
                Packet::Answer(answer) => {
                    return Ok(C::read_reply(&answer?).map_err(other_release)?);
                }
                Packet::Request { .. } => {}
            }
        }
    }
}

fn other_release(error: serde_json::Error) -> crate::Error {
    ErrorKind::Node
        .because(format!("the running node is of another release ({error})"))
        .with_hint(hint!["stop it with ", Action::Down, ", and try again"])
}
