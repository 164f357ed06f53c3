//! Both sides together, over links in memory.

use std::sync::Arc;

use os::frames;
use os::frames::Stream;
use parking_lot::Mutex;
use protocol::ids::ComputerId;
use protocol::job::Ending;
use protocol::workspace::exec::{Input, Output, Signal};
use protocol::workspace::wire::SessionId;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::*;

const ORIGIN: ComputerId = ComputerId([1; 32]);
const SESSION: SessionId = SessionId([2; 16]);

fn pipe() -> (Stream, Stream) {
    let (near, far) = tokio::io::duplex(4096);
    (Box::new(near), Box::new(far))
}

#[derive(Clone, Default)]
struct Network {
    sessions: Sessions,
    /// Copies the bytes of the current link.
    cable: Arc<Mutex<Option<JoinHandle<()>>>>,
}

impl Network {
    async fn dial(self) -> Resumed {
        if !self.sessions.contains(ORIGIN, SESSION) {
            return Resumed::Unknown;
        }
        let ((origin, mut left), (mut right, worker)) = (pipe(), pipe());
        *self.cable.lock() = Some(tokio::spawn(async move {
            tokio::io::copy_bidirectional(&mut left, &mut right).await.ok();
        }));
        self.sessions.attach(ORIGIN, SESSION, worker).await;
        Resumed::Linked(origin)
    }

    fn cut(&self) {
        self.cable.lock().take().unwrap().abort();
    }
}

struct Rig {
    network: Network,
    caller: Stream,
    command: Stream,
    /// Closes when the session drops what it holds for the command.
    released: oneshot::Receiver<()>,
    worker: JoinHandle<()>,
    origin: JoinHandle<()>,
}

impl Rig {
    async fn start() -> Self {
        let network = Network::default();
        let ((caller, to_caller), (command, to_command)) = (pipe(), pipe());
        let (held, released) = oneshot::channel();
        let worker = tokio::spawn(network.sessions.start(ORIGIN, SESSION, to_command, held));
        let Resumed::Linked(link) = network.clone().dial().await else { panic!("no session") };
        let dialler = network.clone();
        let origin = tokio::spawn(relay(to_caller, link, "desk", move || dialler.clone().dial()));
        Self { network, caller, command, released, worker, origin }
    }

    async fn output(&mut self) -> Output {
        frames::receive(&mut self.caller).await.unwrap()
    }

    async fn emit(&mut self, output: Output) {
        frames::send(&mut self.command, &output).await.unwrap();
    }
}

#[tokio::test]
async fn a_command_outlasts_a_cut_link() {
    let mut rig = Rig::start().await;
    rig.emit(Output::Took(1)).await;
    assert_eq!(rig.output().await, Output::Took(1));

    rig.network.cut();
    rig.emit(Output::Took(2)).await;
    frames::send(&mut rig.caller, &Input::CloseStdin(())).await.unwrap();
    for expected in [Output::Linked(false), Output::Linked(true), Output::Took(2)] {
        assert_eq!(rig.output().await, expected);
    }
    assert_eq!(frames::receive::<Input>(&mut rig.command).await.unwrap(), Input::CloseStdin(()));

    rig.emit(Output::Linked(false)).await;
    rig.emit(Output::Ended(Ending::Exited(7))).await;
    assert_eq!(rig.output().await, Output::Ended(Ending::Exited(7)));
    assert!(rig.released.await.is_err());
    rig.worker.await.unwrap();
    rig.origin.await.unwrap();
    assert!(!rig.network.sessions.contains(ORIGIN, SESSION));
}

#[tokio::test]
async fn a_signal_gets_past_output_that_nobody_reads() {
    let mut rig = Rig::start().await;
    for _ in 0..8 {
        rig.emit(Output::Stdout(vec![0; 4096].into())).await;
    }
    let interrupt = Input::Signal(Signal::Interrupt);
    frames::send(&mut rig.caller, &interrupt).await.unwrap();
    assert_eq!(frames::receive::<Input>(&mut rig.command).await.unwrap(), interrupt);
}

#[tokio::test]
async fn a_caller_that_leaves_closes_the_command() {
    let Rig { caller, mut command, worker, origin, .. } = Rig::start().await;
    drop(caller);
    assert_eq!(frames::read(&mut command, 0).await.unwrap(), None);
    worker.await.unwrap();
    origin.await.unwrap();
}

#[tokio::test]
async fn a_worker_that_restarted_is_a_fault() {
    let mut rig = Rig::start().await;
    rig.worker.abort();
    assert_eq!(rig.output().await, Output::Linked(false));
    let last = rig.output().await;
    assert!(matches!(last, Output::Ended(Ending::Fault(why)) if why.contains("desk restarted")));
}

#[tokio::test]
async fn a_sandbox_that_stops_is_a_fault() {
    let Rig { mut caller, command, .. } = Rig::start().await;
    drop(command);
    let last: Output = frames::receive(&mut caller).await.unwrap();
    assert!(matches!(last, Output::Ended(Ending::Fault(why)) if why.contains("sandbox stopped")));
}
