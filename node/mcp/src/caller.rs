//! One request's way to the node.

use std::sync::Arc;
use std::time::Instant;

use api::assistant::{GENERATED_KEY_PREFIX, Patience, Waited};
use api::socket::{CallError, Client};
use api::{Call, Error, LocalNode, Progress, Update};
use futures::future::BoxFuture;
use os::random;
use protocol::ids::FileId;
use tokio::sync::{mpsc, watch};

/// How many times a call is sent to a node that keeps going away.
const TRIES: u32 = 4;

/// Where calls are answered.
#[derive(Clone)]
pub enum Node {
    /// In this process.
    Here(LocalNode),
    /// In another process, which this reaches and starts if need be.
    Remote(Arc<dyn Fn() -> BoxFuture<'static, Result<Client, Error>> + Send + Sync>),
}

pub struct Caller {
    node: Node,
    /// Whether the client asked for progress.
    pub hears_progress: bool,
    progress: watch::Sender<Option<Progress>>,
    started: Instant,
}

impl Caller {
    pub fn new(node: Node, hears_progress: bool) -> Self {
        Self { node, hears_progress, progress: watch::Sender::new(None), started: Instant::now() }
    }

    /// The latest progress of its calls.
    pub fn progress(&self) -> watch::Receiver<Option<Progress>> {
        self.progress.subscribe()
    }

    /// Makes a call that is safe to repeat.
    pub async fn ask<C: Call + Clone>(&self, call: C) -> Result<C::Reply, Error> {
        self.send(TRIES, || call.clone()).await
    }

    /// Makes a call that is not.
    pub async fn ask_once<C: Call + Clone>(&self, call: C) -> Result<C::Reply, Error> {
        self.send(1, || call.clone()).await
    }

    /// Makes a call whose wait goes on across a restart of the node.
    pub async fn wait<C: Clone>(
        &self,
        call: C,
        patience: Patience,
    ) -> Result<<Waited<C> as Call>::Reply, Error>
    where
        Waited<C>: Call,
    {
        let ticket = format!("{}{}", GENERATED_KEY_PREFIX, FileId(random::bytes()));
        self.send(TRIES, || {
            let (call, waited) = (call.clone(), self.started.elapsed());
            Waited { call, patience, waited, ticket: ticket.clone() }
        })
        .await
    }

    async fn send<C: Call>(&self, mut tries: u32, call: impl Fn() -> C) -> Result<C::Reply, Error> {
        let hear = |update| {
            if let Update::Progress(progress) = update {
                self.progress.send_replace(Some(progress));
            }
            Ok(())
        };
        match &self.node {
            Node::Here(api) => {
                let (updates, mut news) = mpsc::channel(1);
                let mut answer = std::pin::pin!(api.ask(call(), updates));
                loop {
                    tokio::select! {
                        reply = &mut answer => return reply,
                        Some(update) = news.recv() => drop(hear(update)),
                    }
                }
            }
            Node::Remote(connect) => loop {
                match connect().await?.call(call(), hear).await {
                    Err(CallError::Lost(_)) if tries > 1 => tries -= 1,
                    reply => return Ok(reply?),
                }
            },
        }
    }
}
