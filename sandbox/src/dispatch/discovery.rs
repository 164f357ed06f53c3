//! Finds the back ends that take time to try, the engine and virtual machines, while the node runs.

use std::sync::Arc;
use std::time::Duration;

use protocol::job::Backend;
use protocol::time::Backoff;
use tokio_util::sync::CancellationToken;

use super::Sandbox;
use crate::BackendChoice;
use crate::engine::Engine;
use crate::native::Vm;
use crate::pool::Control;

/// How often a missing engine is looked for again: Docker Desktop often starts after the node.
/// The delay grows only for one that keeps failing its trial.
const ENGINE_RETRY: Backoff =
    Backoff { first: Duration::from_secs(15), max: Duration::from_mins(10) };

impl Sandbox {
    /// The first call boots a guest, which can take seconds, and later ones wait for that.
    pub(super) async fn vm(&self) -> Option<&Vm> {
        let probe = async || {
            let vm = Vm::probe(self.0.site.clone(), self.0.options.vm).await;
            self.0.abilities.send_modify(|abilities| match &vm {
                Ok(_) => abilities.backends.push(Backend::Vm),
                Err(why) => abilities.missing.push((Backend::Vm, why.to_string())),
            });
            vm.ok()
        };
        self.0.vm.get_or_init(probe).await.as_ref()
    }

    /// Looks in the background. Where no job could run without an engine, this waits until one is
    /// found or missed, though not for its trial.
    pub(super) async fn look_for_engine(&self) {
        if self.0.options.backend == BackendChoice::Builtin {
            return self.miss_engine(Some("sandbox.backend is set to \"builtin\"".into()));
        }
        let (weak, looked) = (Arc::downgrade(&self.0), CancellationToken::new());
        let first_look = looked.clone();
        tokio::spawn(async move {
            let _ended = looked.clone().drop_guard();
            let mut failed_trials = 0;
            while let Some(sandbox) = weak.upgrade().map(Self) {
                match Engine::open(&sandbox.0.options, sandbox.0.stores.clone()).await {
                    Ok(engine) => {
                        if failed_trials == 0 {
                            sandbox.miss_engine(None);
                        }
                        looked.cancel();
                        match engine.pass_trial().await {
                            Ok(engine) => return sandbox.adopt(engine),
                            Err(why) => sandbox.miss_engine(Some(why.to_string())),
                        }
                        failed_trials += 1;
                    }
                    Err(why) => {
                        sandbox.miss_engine(Some(why.to_string()));
                        looked.cancel();
                        failed_trials = 0;
                    }
                }
                drop(sandbox);
                tokio::time::sleep(ENGINE_RETRY.delay(failed_trials.max(1) - 1)).await;
            }
        });
        if self.0.builtin.is_none() {
            first_look.cancelled().await;
        }
    }

    /// Says why there is no engine, or with `None` that one is being tried.
    fn miss_engine(&self, why: Option<String>) {
        self.0.abilities.send_if_modified(|abilities| {
            let is_news = abilities.why_missing(Backend::Engine) != why.as_deref();
            abilities.missing.retain(|(backend, _)| *backend != Backend::Engine);
            abilities.missing.extend(why.map(|why| (Backend::Engine, why)));
            is_news
        });
    }

    /// The engine, once it has passed or failed the trial that may be under way. This gives up when
    /// the job of `control` is stopped.
    pub(super) async fn engine(&self, control: &Control) -> Option<&Arc<Engine>> {
        let mut abilities = self.abilities();
        let tried = async { abilities.wait_for(|it| !it.is_trying(Backend::Engine)).await.is_ok() };
        control.stop.run_until_cancelled(tried).await;
        self.0.engine.get()
    }

    fn adopt(&self, engine: Arc<Engine>) {
        let engine = self.0.engine.get_or_init(|| engine);
        let (weak, mut departures) = (Arc::downgrade(&self.0), self.0.stores.departures());
        tokio::spawn(async move {
            while let (Ok(()), Some(inner)) = (departures.changed().await, weak.upgrade()) {
                Self(inner).prune_engine().await;
            }
        });
        self.0.abilities.send_modify(|abilities| {
            abilities.missing.retain(|(backend, _)| *backend != Backend::Engine);
            abilities.backends.push(Backend::Engine);
            abilities.backends.sort();
            if !abilities.builtin_gpus {
                abilities.gpus = engine.gpus();
            }
            if self.0.builtin.is_none() {
                abilities.hard_limits.clone_from(&engine.hard_limits);
            } else if abilities.no_images.is_some() {
                abilities.hard_limits.retain(|limit| engine.hard_limits.contains(limit));
            }
        });
    }
}
