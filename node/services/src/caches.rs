//! Lists and deletes kept inputs and caches.

use std::time::SystemTime;

use api::cache::{Cache, Caches, Kind, List, Remove, Removed};
use api::{Error, ErrorKind, Updates};
use content::attached;
use content::transfer::{InputCaches, KeptInput};
use os::blocking;
use protocol::hint;
use protocol::hint::Action;
use protocol::units::Bytes;

use crate::daemon::CurrentDaemon;

/// Lists and deletes kept inputs and caches.
#[derive(Clone)]
pub(crate) struct CacheService {
    pub kept: InputCaches,
    pub caches: attached::Caches,
    pub daemon: CurrentDaemon,
}

impl CacheService {
    pub(crate) async fn list_caches(&self, _: List, _: &Updates) -> Result<Caches, Error> {
        let input_cache = self.daemon.get().input_cache();
        let record = |kind, name, size: Bytes, used: SystemTime| Cache {
            name,
            kind,
            size_bytes: size.0,
            last_used_at: used.try_into().unwrap_or_default(),
        };
        let inputs = blocking::run(move || input_cache.list()).await.into_iter();
        let inputs =
            inputs.map(|KeptInput { name, size, used }| record(Kind::Input, name, size, used));
        let folders = self.caches.list().into_iter();
        let mut caches: Vec<_> = inputs
            .chain(folders.map(|(name, size, used)| record(Kind::Cache, name, size, used)))
            .collect();
        caches.sort_by_key(|cache| std::cmp::Reverse(cache.last_used_at));
        Ok(Caches { caches, limit_bytes: self.kept.bound().0 })
    }

    pub(crate) async fn remove_cache(&self, call: Remove, _: &Updates) -> Result<Removed, Error> {
        let (input_cache, caches) = (self.daemon.get().input_cache(), self.caches.clone());
        blocking::run(move || {
            let folders = match &call.name {
                Some(name) => caches.remove(name).map_err(|it| ErrorKind::Conflict.because(it))?,
                None => Some(caches.names().iter().filter_map(|it| caches.remove(it).ok()?).sum()),
            };
            let inputs = input_cache.remove(call.name.as_deref()).map_err(|cause| {
                ErrorKind::Node.because(format_args!("cannot delete the kept inputs: {cause}"))
            })?;
            if let (Some(name), None, Bytes::ZERO) = (call.name, folders, inputs) {
                return Err(ErrorKind::NotFound
                    .because(format_args!("no kept input or cache is called {name:?}"))
                    .with_hint(hint![Action::ListCaches, " lists what is kept"]));
            }
            Ok(Removed { freed_bytes: (folders.unwrap_or_default() + inputs).0 })
        })
        .await
    }
}
