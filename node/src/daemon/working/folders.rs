//! The mounts and caches of one attempt.

use protocol::job::Ending;
use sandbox::Attached;

use super::attempt::Attempt;
use crate::attached::{Lease, mounts};
use crate::blocking;

impl Attempt {
    /// The folders to mount, and the rights to write those that are caches.
    pub(super) async fn attach(&self) -> Result<(Vec<Attached>, Vec<Lease>), Ending> {
        let (base, mounts, caches) =
            (self.working.parts.base.clone(), self.spec.mounts.clone(), self.spec.caches.clone());
        if mounts.is_empty() && caches.is_empty() {
            return Ok(Default::default());
        }
        blocking::run(move || {
            let (mut folders, mut leases) = (Vec::new(), Vec::new());
            for mount in mounts {
                let offered = base.settings.read().mounts.get(&mount.name).cloned();
                let source = offered
                    .ok_or_else(|| "it is no longer set".into())
                    .and_then(|it| mounts::resolve(&it, &base.home));
                let source =
                    source.map_err(|why| Ending::Fault(format!("mounts.{}: {why}", mount.name)))?;
                folders.push(Attached { source: source.into(), path: mount.path, writable: false });
            }
            for cache in caches {
                let lease = base.caches.lease(&cache.name);
                let lease = lease.map_err(|why| {
                    Ending::Fault(format!("cannot open the cache {}: {why}", cache.name))
                })?;
                folders.push(Attached {
                    source: lease.path().into(),
                    path: cache.path,
                    writable: true,
                });
                leases.push(lease);
            }
            Ok((folders, leases))
        })
        .await
    }

    /// Gives the caches back once the job has ended, with a note on any that is not kept.
    pub(super) async fn detach(&self, leases: Vec<Lease>) -> Vec<String> {
        if leases.is_empty() {
            return Vec::new();
        }
        let (caches, bound) = (
            self.working.parts.base.caches.clone(),
            self.working.parts.base.settings.read().cache.size,
        );
        let trimming = blocking::run(move || {
            let sizes: Vec<_> = leases.into_iter().map(Lease::end).collect();
            caches.trim(bound);
            sizes
        });
        let too_large =
            self.spec.caches.iter().zip(trimming.await).filter(|(_, size)| *size > bound);
        self.working.measure();
        let note = |(cache, size): (&protocol::job::Attachment, _)| {
            format!(
                "the cache {} grew to {size}, past the worker's cache.size of {bound}, and was not kept",
                cache.name
            )
        };
        too_large.map(note).collect()
    }
}
