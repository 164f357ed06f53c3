//! Lists and deletes kept inputs.

use protocol::units::Bytes;

use super::Api;
use crate::api::cache::{Cache, Caches, List, Remove, Removed};
use crate::api::{Error, ErrorKind, Updates};
use crate::blocking;
use crate::transfer::KeptInput;

impl Api {
    pub(super) async fn list_caches(&self, _: List, _: &Updates) -> Result<Caches, Error> {
        let shelf = self.daemon().shelf();
        let record = |KeptInput { name, size, used }| Cache {
            name,
            size_bytes: size.0,
            last_used_at: used.try_into().unwrap_or_default(),
        };
        let caches = blocking::run(move || shelf.list()).await.into_iter().map(record).collect();
        Ok(Caches { caches, limit_bytes: self.base.kept.bound().0 })
    }

    pub(super) async fn remove_cache(&self, call: Remove, _: &Updates) -> Result<Removed, Error> {
        let (shelf, name) = (self.daemon().shelf(), call.name.clone());
        match (blocking::run(move || shelf.remove(name.as_deref())).await, call.name) {
            (Bytes::ZERO, Some(name)) => Err(ErrorKind::NotFound.because(format_args!(
                "nothing called {name:?} is kept on this computer; `pitchin cache ls` lists what is"
            ))),
            (freed, _) => Ok(Removed { freed_bytes: freed.0 }),
        }
    }
}
