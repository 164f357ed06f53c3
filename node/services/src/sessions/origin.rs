//! The origin's side: it gives a caller one unbroken stream, and redials the worker behind it.

use std::future::pending;
use std::time::Duration;

use os::frames;
use os::frames::Stream;
use protocol::codec::Message;
use protocol::job::Ending;
use protocol::units::show_duration;
use protocol::workspace::exec::{Input, Output};
use protocol::workspace::session::{Channel, Item, Liveness, MAX_ABSENCE, Violation};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::watch;
use tokio::time::{Interval, sleep};

use super::endpoint::{Endpoint, ticks};

/// The pause between a link that failed and the next dial.
const REDIAL_AFTER: Duration = Duration::from_millis(200);

/// What came of asking the worker for a new link.
pub(crate) enum Resumed {
    Linked(Stream),
    Unreachable,
    /// The worker does not know the session.
    Unknown,
}

/// Why a link is no longer served.
enum Loss {
    Link,
    Session,
    Violation(Violation),
}

/// Carries a command's frames between `caller` and the computer called `worker`, starting on
/// `link`. The caller always gets an [`Output::Ended`]. If it leaves first, the command is hung up.
pub(crate) async fn relay<F: Future<Output = Resumed>>(
    caller: Stream,
    link: Stream,
    worker: &str,
    resume: impl Fn() -> F,
) {
    let endpoint = Endpoint::default();
    let (from_caller, to_caller) = tokio::io::split(caller);
    let (is_linked, link_changes) = watch::channel(true);
    let input = async {
        read_input(&endpoint, BufReader::new(from_caller)).await;
        pending::<()>().await;
    };
    let links = async {
        if let Err(why) = stay_linked(&endpoint, link, worker, &is_linked, resume).await {
            endpoint.update(|channel| channel.give_up(Ending::Fault(why)));
        }
    };
    tokio::select! {
        () = input => {}
        _ = futures::future::join(links, write_output(&endpoint, to_caller, link_changes)) => {}
    }
}

/// Queues the caller's frames, and then the end of its stream.
async fn read_input(endpoint: &Endpoint, mut input: impl AsyncRead + Unpin) {
    while let Ok((message, frame)) = endpoint.read::<Input>(&mut input).await {
        endpoint.update(|channel| match message {
            Input::Signal(_) => channel.push_urgent(frame),
            _ => channel.push(frame),
        });
    }
    endpoint.update(|channel| channel.end(Ending::Cancelled));
}

/// Passes the command's output on up to its end, and discards it if the caller has gone.
async fn write_output(
    endpoint: &Endpoint,
    mut output: impl AsyncWrite + Unpin,
    mut link_changes: watch::Receiver<bool>,
) {
    let (mut reported_linked, mut has_ended) = (true, false);
    while !has_ended {
        let frame = tokio::select! {
            biased;
            Ok(()) = link_changes.changed() => {
                let is_linked = *link_changes.borrow_and_update();
                if std::mem::replace(&mut reported_linked, is_linked) == is_linked {
                    continue;
                }
                Output::Linked(is_linked).to_frame()
            }
            item = endpoint.when(Channel::pop) => match item {
                Item::Frame(frame) => frame,
                Item::End(ending) => {
                    has_ended = true;
                    Output::Ended(ending).to_frame()
                }
            },
        };
        if frames::write(&mut output, &frame).await.is_err() || output.flush().await.is_err() {
            endpoint.update(|channel| channel.end(Ending::Cancelled));
        }
    }
    output.shutdown().await.ok();
}

/// Serves one link after another, until one closes after the command's end has arrived. The error
/// says why that end will never arrive.
async fn stay_linked<F: Future<Output = Resumed>>(
    endpoint: &Endpoint,
    first: Stream,
    worker: &str,
    is_linked: &watch::Sender<bool>,
    resume: impl Fn() -> F,
) -> Result<(), String> {
    let (mut liveness, mut ticks, mut first) = (Liveness::default(), ticks(), Some(first));
    let limit = show_duration(MAX_ABSENCE);
    while !liveness.is_peer_gone() {
        let serve = async {
            let link = match first.take() {
                Some(link) => link,
                None => {
                    sleep(REDIAL_AFTER).await;
                    match resume().await {
                        Resumed::Linked(link) => link,
                        Resumed::Unreachable => return Loss::Link,
                        Resumed::Unknown => return Loss::Session,
                    }
                }
            };
            is_linked.send_replace(true);
            endpoint.serve(link).await.map_or_else(Loss::Violation, |()| Loss::Link)
        };
        let loss = tokio::select! {
            loss = serve => loss,
            () = await_silence(endpoint, &mut liveness, &mut ticks) => Loss::Link,
        };
        match loss {
            Loss::Link if endpoint.update(|channel| channel.has_peer_ended()) => return Ok(()),
            Loss::Link => {
                is_linked.send_replace(false);
                liveness.redial();
            }
            Loss::Session => {
                return Err(format!(
                    "the command was lost, because pitchin on {worker} restarted or did not hear \
                     from this computer for {limit}"
                ));
            }
            Loss::Violation(violation) => {
                return Err(format!("{worker} broke the session's protocol: {violation}"));
            }
        }
    }
    Err(format!("the command was lost, because {worker} was out of reach for {limit}"))
}

/// Sends heartbeats until the link, or the attempt to open it, counts as dead.
async fn await_silence(endpoint: &Endpoint, liveness: &mut Liveness, ticks: &mut Interval) {
    while !liveness.is_link_dead() {
        ticks.tick().await;
        liveness.tick(endpoint.heartbeat());
    }
}
