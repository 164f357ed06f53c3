use api::jobs::Out;
use protocol::batch;
use protocol::batch::{Run, State};
use protocol::credits::Credits;
use protocol::image::ImageRef;
use protocol::job::{JobSpec, Status};
use protocol::submitter::{Job, Request, Verdict};
use store::{Header, Local, Sources};
use tempfile::TempDir;

use super::*;

/// What each job and each batch has in logs.
const LOGS: Bytes = Bytes(10);

/// A real home and store. Each job or batch is known by a number, which is also its order.
struct History {
    home: Home,
    store: Store,
    _folder: TempDir,
}

fn id(number: u8) -> JobId {
    JobId([number; 6])
}

fn age(path: &Path) {
    fs::File::open(path).unwrap().set_modified(SystemTime::now() - 2 * ORPHAN_AGE).unwrap();
}

impl History {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let home = Home::open(folder.path()).unwrap();
        Self { store: Store::open(&home.store()).unwrap(), home, _folder: folder }
    }

    fn folder(&self, number: u8) -> JobFolder {
        JobFolder::of(&self.home, id(number))
    }

    async fn add_job(&self, number: u8, status: Status, batch: Option<JobId>) {
        let spec = JobSpec::new(ImageRef::Host, vec!["true".into()]);
        let verdict = Verdict { status, error: None, source: None, verified: false };
        let job = Job::new(id(number), number.into(), Request::at_home(spec));
        let job = Job { verdict: status.is_final().then_some(verdict), ..job };
        let local = Local::new(None, Sources::default(), Out::Folder("out".into()), false);
        fs::create_dir(self.folder(number).path()).unwrap();
        self.store.save(&job, &Local { batch, ..local }, LOGS).await;
    }

    /// A batch whose two items are the jobs of the next two numbers.
    async fn add_batch(&self, number: u8, status: Status) {
        for position in 0..2 {
            let job = number + 1 + position;
            self.add_job(job, Status::Succeeded, Some(id(number))).await;
            let run = Run { jobs: vec![id(job)], kept: Bytes(LOGS.0 / 2), ..Run::default() };
            self.store.save_run(id(number), position.into(), &run);
        }
        let (bounds, free) = (batch::Bounds::default(), Credits::ZERO);
        let header = Header {
            id: id(number),
            order: number.into(),
            created_at: Timestamp::UNIX_EPOCH,
            tag: None,
            work: Vec::new(),
            key: None,
            keyed: Keyed::No,
            bounds,
            max_rows: None,
            terms: Default::default(),
            overwrite: false,
            round: 0,
            shared: id(number),
            cancelled: false,
            status,
            counts: [State::Succeeded; 2].into_iter().collect(),
            charged: free,
        };
        fs::create_dir(self.folder(number).path()).unwrap();
        self.store.save_batch(&header, LOGS).await;
    }

    /// From the oldest: a job that still waits, one that has ended, a batch, and two more jobs.
    async fn mixed() -> Self {
        let history = Self::new();
        history.add_job(1, Status::Queued, None).await;
        history.add_job(2, Status::Failed, None).await;
        history.add_batch(3, Status::Succeeded).await;
        history.add_job(6, Status::Succeeded, None).await;
        history.add_job(7, Status::Succeeded, None).await;
        history
    }

    /// The numbers that the store knows after a trim, and those that still have a folder.
    async fn trimmed_to(&self, jobs: u64, logs: u64) -> (Vec<u8>, Vec<u8>) {
        let (home, store) = (self.home.clone(), self.store.clone());
        let most = Bounds { jobs, keyed: 100, logs: Bytes(logs) };
        blocking::run(move || trim(&home, &store, &OpenBatches::default(), most, Timestamp::now()))
            .await
            .unwrap();
        self.store.flush().await;
        let known = self.store.ids_between(id(0), id(9), 9).unwrap();
        let known = (0..9).filter(|&number| known.contains(&id(number))).collect();
        (known, (0..9).filter(|&number| self.folder(number).path().exists()).collect())
    }

    /// The history's lines, the newest first, each with the size of its logs.
    fn lines(&self) -> Vec<(u64, u64)> {
        let mut lines = Vec::new();
        let note = |summary: Summary| {
            lines.push((summary.order, summary.kept.0));
            ControlFlow::Continue(())
        };
        self.store.history(note).unwrap();
        lines
    }
}

#[tokio::test]
async fn the_oldest_jobs_are_forgotten_but_no_unfinished_one_and_no_part_of_a_batch() {
    let history = History::mixed().await;
    for (most, left) in
        [(5, vec![1, 2, 3, 4, 5, 6, 7]), (4, vec![1, 3, 4, 5, 6, 7]), (2, vec![1, 6, 7])]
    {
        assert_eq!(history.trimmed_to(most, 100).await, (left.clone(), left), "at most {most}");
    }
    assert_eq!(history.lines(), [(7, 10), (6, 10), (1, 10)]);
}

#[tokio::test]
async fn a_job_is_as_old_as_its_end_and_what_is_unfinished_pushes_nothing_out() {
    let history = History::mixed().await;
    let mut first = history.store.entry(id(1)).unwrap().unwrap();
    first.job.verdict = history.store.entry(id(2)).unwrap().unwrap().job.verdict;
    history.store.save(&first.job, &first.local, LOGS).await;
    history.add_job(8, Status::Queued, None).await;
    assert_eq!(history.trimmed_to(2, 100).await.0, [1, 7, 8]);
}

#[test]
fn neither_a_large_batch_nor_a_small_bound_costs_a_key() {
    let now = Timestamp::UNIX_EPOCH + SignedDuration::from_hours(100);
    let line = |hours_ago: u8, items, keyed| Summary {
        id: id(hours_ago),
        order: 0,
        status: Status::Succeeded,
        tag: None,
        kept: LOGS,
        items,
        saved_at: now - SignedDuration::from_hours(hours_ago.into()),
        keyed,
    };
    let ended = vec![
        line(1, 100_000, Keyed::No),
        line(2, 50, Keyed::No),
        line(3, 0, Keyed::No),
        line(23, 10, Keyed::ForADay),
        line(25, 10, Keyed::ForADay),
        line(98, 0, Keyed::ForGood),
        line(99, 500, Keyed::ForGood),
    ];
    let most = Bounds { jobs: 100, keyed: MOST_KEYED, logs: MOST_LOGS };
    let over = newest_first(ended, most, now).into_iter().filter(|(_, is_too_old)| *is_too_old);
    assert_eq!(over.map(|(summary, _)| summary.id).collect::<Vec<_>>(), [id(3), id(25)]);
}

#[tokio::test]
async fn the_oldest_logs_go_and_their_records_stay() {
    let (history, all) = (History::mixed().await, Vec::from_iter(1..=7));
    assert_eq!(history.trimmed_to(100, 30).await, (all.clone(), vec![1, 3, 4, 5, 6, 7]));
    assert_eq!(history.trimmed_to(100, 29).await, (all.clone(), vec![1, 3, 5, 6, 7]));
    assert_eq!(history.lines(), [(7, 10), (6, 10), (3, 5), (2, 0), (1, 10)]);
    // The batch's own folder says what was asked for, which a retry needs.
    assert_eq!(history.trimmed_to(100, 24).await, (all, vec![1, 3, 6, 7]));
    assert_eq!(history.lines(), [(7, 10), (6, 10), (3, 0), (2, 0), (1, 10)]);
}

#[tokio::test]
async fn a_pass_leaves_alone_what_is_retried_or_removed_meanwhile() {
    let history = History::mixed().await;
    let History { home, store, .. } = &history;
    let mut before = Vec::new();
    let note = |summary: Summary| {
        before.extend([summary].into_iter().filter(|it| [id(2), id(3)].contains(&it.id)));
        ControlFlow::Continue(())
    };
    store.history(note).unwrap();
    let mut eviction = Eviction::new(home, store, Bytes::ZERO, Timestamp::now());
    let items = eviction.items(&before[0]).unwrap();
    eviction.consider(before[0].clone(), items).unwrap();

    let retried = Header { status: Status::Running, ..store.batch(id(3)).unwrap().unwrap() };
    store.save_batch(&retried, LOGS).await;
    store.remove(&store.entry(id(2)).unwrap().unwrap()).await;
    assert_eq!(eviction.finish(), Bytes::ZERO);
    assert!(history.folder(4).path().exists());
    // A pass can also be overtaken between its last look and its write.
    before.into_iter().for_each(|stale| store.resize(stale, Bytes::ZERO));
    store.flush().await;
    assert_eq!(history.lines(), [(7, 10), (6, 10), (3, 10), (1, 10)]);
}

#[tokio::test]
async fn only_what_is_both_old_and_unclaimed_is_swept() {
    let history = History::new();
    let History { home, store, .. } = &history;
    history.add_job(1, Status::Succeeded, None).await;
    history.add_batch(2, Status::Running).await;
    let shared = |number| JobFolder::shared(home, id(number));
    let cases = [
        (history.folder(1), "old", "stays"),
        (history.folder(2), "old", "stays"),
        (history.folder(3), "old", "stays"),
        (shared(2), "old", "stays"),
        (history.folder(8), "new", "stays"),
        (shared(8), "new", "stays"),
        (history.folder(9), "old", "goes"),
        (shared(9), "old", "goes"),
    ];
    for (folder, since, _) in &cases {
        fs::create_dir_all(folder.inputs()).unwrap();
        if *since == "old" {
            age(folder.path());
        }
    }
    let spooled = ["old", "new"].map(|name| home.spool().join(name));
    spooled.iter().for_each(|path| fs::write(path, "").unwrap());
    age(&spooled[0]);

    sweep(home, store).unwrap();
    for (folder, _, fate) in cases {
        assert_eq!(folder.path().exists(), fate == "stays", "{folder:?}");
    }
    assert_eq!(spooled.map(|path| path.exists()), [false, true]);
}
