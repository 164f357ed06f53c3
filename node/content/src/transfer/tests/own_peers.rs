//! Kept inputs that come from other workers.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use futures::FutureExt;
use futures::future::join_all;
use protocol::ids::{AccountId, ComputerId};
use protocol::sharing::Taker;

use super::*;
use crate::own_peers::OwnPeers;

const SIZE: usize = 20 * MIB;

#[derive(Clone, Copy)]
enum Conduct {
    Honest,
    Lies,
    DiesAfter(usize),
    /// Reads the questions, and says nothing.
    Stalls,
}

#[derive(Clone)]
struct Worker {
    id: ComputerId,
    input_cache: InputCache,
    conduct: Conduct,
    given: Arc<AtomicUsize>,
}

/// A submitter with a large file and many small ones.
struct Laptop {
    scene: Scene,
    expect: Expect,
    uploads: Uploads,
}

impl Laptop {
    fn new() -> Self {
        let scene = Scene::new();
        scene.write("src/large", noise(0, SIZE - 3 * MIB));
        (1..=300).for_each(|n| scene.write(format!("src/small/{n}"), noise(n, MIB / 100)));
        Self { expect: exactly(&scene.list_src()), scene, uploads: Uploads::default() }
    }

    fn worker(&self, number: u8, conduct: Conduct) -> Worker {
        let kept = InputCaches::new(self.scene.path(format!("kept-{number}")), Bytes::mib(100));
        let (id, input_cache) = (ComputerId([number; 32]), kept.input_cache(AccountId([1; 32])));
        Worker { id, input_cache, conduct, given: Arc::default() }
    }

    /// Sends the inputs to `worker`, and gives how much of them came from this computer.
    async fn serve(&self, worker: &Worker, all: &[Worker]) -> usize {
        let ids = all.iter().map(|it| it.id).filter(|id| *id != worker.id).collect();
        let all = all.to_vec();
        let own_peers = OwnPeers::new(ids, move |id, _| {
            let stream = all.iter().find(|it| it.id == id).map(Worker::stream);
            async { Ok(stream.ok_or(std::io::ErrorKind::NotConnected)?) }.boxed()
        });
        let transfer = u64::from_le_bytes(os::random::bytes());
        let taker = Some((self.uploads.clone(), Taker { computer: worker.id, transfer }));
        let (scene, work) = (&self.scene, format!("work-{transfer}"));
        let ((near, far), sent, into) =
            (pipe(untouched), ByteCounter::default(), scene.path(&work));
        let sending =
            send_to_keep(near, &scene.manifest, SourceCache(scene.path("memo")), taker, &sent);
        let (origin, counter) =
            (Origin::Kept(far, worker.input_cache.clone(), own_peers), ByteCounter::default());
        tokio::try_join!(sending, receive(origin, &into, self.expect, &counter)).unwrap();
        assert_eq!(scene.tree(&work), scene.tree("src"));
        sent.moved().0 as usize
    }
}

impl Worker {
    fn stream(&self) -> Stream {
        let Self { input_cache, conduct, given, .. } = self.clone();
        let (mut near, far) = pipe(move |frame: &mut Frame| {
            let length = if frame.kind == DATA_KIND { frame.body.len() } else { 0 };
            match (conduct, given.fetch_add(length, SeqCst)) {
                (Conduct::DiesAfter(most), given) if given > most => return ControlFlow::Break(()),
                (Conduct::Lies, _) if length > 0 => frame.body[length - 1] ^= 1,
                _ => {}
            }
            ControlFlow::Continue(())
        });
        tokio::spawn(async move {
            match conduct {
                Conduct::Stalls => {
                    tokio::io::copy(&mut near, &mut tokio::io::sink()).await.map(drop)
                }
                _ => input_cache.give(near).await,
            }
        });
        far
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn workers_that_start_together_get_one_upload_between_them() {
    let laptop = Laptop::new();
    let all = [1, 2, 3].map(|number| laptop.worker(number, Conduct::Honest));
    // The last is a second job on the first computer.
    let sent = join_all([0, 1, 2, 0].map(|nth| laptop.serve(&all[nth], &all))).await;
    assert!(sent.iter().sum::<usize>() < SIZE * 11 / 10, "{sent:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_later_worker_takes_a_share_from_each_that_has_the_input() {
    let mut laptop = Laptop::new();
    let all = [1, 2, 3].map(|number| laptop.worker(number, Conduct::Honest));
    for worker in &all[..2] {
        laptop.serve(worker, &[]).await;
    }
    laptop.uploads = Uploads::default();
    assert!(laptop.serve(&all[2], &all).await < MIB / 10);
    assert!(all[..2].iter().all(|worker| worker.given.load(SeqCst) > SIZE / 4));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_own_peer_that_lies_dies_or_stalls_costs_only_time() {
    let laptop = Laptop::new();
    let holder = laptop.worker(1, Conduct::Honest);
    laptop.serve(&holder, &[]).await;
    let conducts = [Conduct::Lies, Conduct::DiesAfter(2 * MIB), Conduct::Stalls];
    let faulty = (2..).zip(conducts).map(|(number, conduct)| Worker {
        id: ComputerId([number; 32]),
        conduct,
        given: Arc::default(),
        ..holder.clone()
    });
    let faulty: Vec<_> = faulty.collect();
    assert!(laptop.serve(&laptop.worker(5, Conduct::Honest), &faulty).await > SIZE / 2);
    assert!(faulty[..2].iter().all(|worker| worker.given.load(SeqCst) > 0));
}
