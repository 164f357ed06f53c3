use super::*;

fn reserve(worker: &mut Worker, id: u8, needs: Resources) {
    worker.handle(at(0), Event::WorkspaceNeeds(job_id(id), needs));
}

#[test]
fn jobs_wait_for_a_workspaces_cores_and_never_the_reverse() {
    let mut worker = worker(2);
    assert!(offer(&mut worker, 0, key(1, 1), spec(2)).is_some());
    assert!(worker.admit_workspace(job_id(9), &spec(2)).is_ok());
    reserve(&mut worker, 9, Resources { cpus: Cpus::cores(2), ..Resources::default() });
    end(&mut worker, 0, key(1, 1));
    assert!(offer(&mut worker, 0, key(1, 2), spec(1)).is_none());
    reserve(&mut worker, 9, Resources::default());
    assert!(offer(&mut worker, 0, key(1, 3), spec(2)).is_some());
}

#[test]
fn a_gpu_is_never_shared() {
    let mut two_gpus = profile(8);
    two_gpus.abilities.backends.push(crate::job::Backend::Engine);
    two_gpus.capacity.gpus = 2;
    let (mut worker, mut job) = (worker_with(two_gpus), spec(1));
    job.wants.gpus = Some(1);
    let start = |worker: &mut Worker, id| {
        reserve(worker, id, Resources { gpus: 1, ..Resources::default() });
        worker.admit_workspace(job_id(id), &job).ok().map(|grant| grant.gpus)
    };
    assert_eq!(start(&mut worker, 8), Some(vec![0]));
    assert_eq!(offer(&mut worker, 0, key(1, 1), job.clone()).unwrap().gpus, [1]);
    assert_eq!(start(&mut worker, 9), None);
    assert_eq!(start(&mut worker, 8), Some(vec![0]));
}

#[test]
fn a_workspace_is_granted_its_stated_disk_limit() {
    let mut job = spec(1);
    job.wants.disk = Some(Bytes::mib(100));
    assert_eq!(worker(1).admit_workspace(job_id(1), &job).unwrap().limits.disk, Bytes::mib(100));
}
