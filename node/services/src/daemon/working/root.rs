//! An attempt's root file system: its image, with its set-up step and its packages on top.

use std::sync::Arc;

use futures::FutureExt;
use parking_lot::Mutex;
use protocol::image::{BuildStep, ImageRef, SetupFiles, recipe_key};
use protocol::job::{Ending, Install, RefusedHosts};
use protocol::units::Bytes;
use protocol::wire::{Opening, Step};
use sandbox::SetupStep;
use sandbox::image::{Image, Root};
use tokio::sync::watch;
use tokio_util::task::TaskTracker;

use super::attempt::{Attempt, Unstarted};
use crate::daemon::RETRY;
use crate::daemon::workspaces::proxy_reporting_to;
use crate::images::{ObtainError, Whose, WithOwnPeers};
use crate::{images, runtimes};

/// The step that an attempt is at, with the bytes done and in all.
pub(super) type News = watch::Sender<(Step, Bytes, Bytes)>;

impl Attempt {
    pub(super) fn whose(&self) -> Whose {
        self.grant.deal.as_ref().map_or(Whose::Own, |deal| Whose::Member {
            account: deal.terms.payer.account,
            registries: self.working.context.deps.settings.read().lend.registries.clone(),
        })
    }

    /// The root, and a note if it is not the one that was asked for. If this future is dropped, a
    /// set-up step is still being cleaned up until `steps` is empty.
    pub(super) async fn obtain_root(
        &self,
        news: &News,
        steps: &TaskTracker,
    ) -> Result<(Root, Option<String>), Unstarted> {
        let (stores, whose) = (self.working.context.deps.sandbox.stores(), self.whose());
        // Held so that what has arrived from a member outlasts a broken link.
        let _store = match self.spec.image {
            ImageRef::Host => None,
            _ => images::store_for(stores, &self.spec, &whose).await.ok(),
        };
        loop {
            match self.try_for_root(&whose, news, steps).await {
                Ok(found) => return Ok(found),
                Err(ObtainError::Link(_)) => tokio::time::sleep(RETRY).await,
                Err(ObtainError::Image(why)) => {
                    return Err(Unstarted(Ending::Image(why.text), why.hint));
                }
                Err(ObtainError::Fault(why)) => return Err(Ending::Fault(why).into()),
            }
        }
    }

    async fn try_for_root(
        &self,
        whose: &Whose,
        news: &News,
        steps: &TaskTracker,
    ) -> Result<(Root, Option<String>), ObtainError> {
        let (context, key, spec) = (&self.working.context, self.key, &self.spec);
        let sandbox = &context.deps.sandbox;
        let open = || {
            let context = context.clone();
            async move { context.transport.open(key.submitter, Opening::Image(key.attempt)).await }
                .boxed()
        };
        let open = WithOwnPeers(open, context.own_peers_for(key.submitter));
        let progress = |done, total| {
            news.send_replace((Step::Image, Bytes(done), Bytes(total)));
        };
        let host_will_do = spec.code.is_some_and(|code| code.host_will_do)
            && spec.install.is_none()
            && *whose == Whose::Own
            && sandbox.abilities().borrow().runs_in_builtin(spec.wants.gpus.unwrap_or_default())
            && sandbox.abilities().borrow().host_image;
        let deps =
            images::obtain(sandbox, spec, whose, &open, |_, done, total| progress(done, total));
        let root = match (deps.await, &spec.setup) {
            (Err(ObtainError::Image(cause)), _) if host_will_do => {
                return Ok((Root::Host, Some(runtimes::fallback_note(spec, &cause.text))));
            }
            (Ok(Root::Image(deps)), Some(setup)) => {
                let key = recipe_key(deps.id(), setup, &spec.setup_files);
                let files = spec.setup_files.clone();
                let step = SetupStep { command: setup.clone(), files, key, proxy: None };
                let build = self.set_up(deps.clone(), step, news, steps);
                let (recipe, many_users) =
                    ((BuildStep::Setup, key), self.has_many_users(whose).await);
                Root::Image(
                    images::built(&deps, recipe, many_users, &open, &progress, build).await?,
                )
            }
            (root, _) => root?,
        };
        let (Root::Image(base), Some(install)) = (&root, &spec.install) else {
            return Ok((root, None));
        };
        let recipe = (BuildStep::Install, install.key(base.id()));
        let many_users = self.has_many_users(whose).await;
        let build = Box::pin(self.install(base.clone(), install, news, steps));
        let built = images::built(base, recipe, many_users, &open, &progress, build);
        Ok((Root::Image(built.await?), None))
    }

    async fn has_many_users(&self, whose: &Whose) -> bool {
        let sandbox = &self.working.context.deps.sandbox;
        match whose {
            Whose::Own => sandbox.has_many_users().await,
            // A member's job is not moved to the engine to get more user ids.
            Whose::Member { .. } => sandbox.abilities().borrow().single_user.is_none(),
        }
    }

    /// Runs `install` on `base`, behind the proxy if it is limited to some hosts.
    async fn install(
        &self,
        base: Image,
        install: &Install,
        news: &News,
        steps: &TaskTracker,
    ) -> Result<Image, ObtainError> {
        let refused = Arc::new(Mutex::new(RefusedHosts::default()));
        let record = {
            let refused = Arc::clone(&refused);
            move |target: String| refused.lock().add(&target)
        };
        let (connections, proxying) =
            proxy_reporting_to(record, watch::channel(install.hosts.clone().unwrap_or_default()).1);
        let step = SetupStep {
            command: install.command.clone(),
            files: SetupFiles::new(),
            key: install.key(base.id()),
            proxy: install.hosts.is_some().then_some(connections),
        };
        let built = tokio::select! {
            built = self.set_up(base, step, news, steps) => built,
            never = proxying => match never {},
        };
        built.map_err(|error| match error {
            ObtainError::Image(why) => {
                ObtainError::Image(install.failure(&why.text, &refused.lock()))
            }
            error => error,
        })
    }

    async fn set_up(
        &self,
        deps: Image,
        step: SetupStep,
        news: &News,
        steps: &TaskTracker,
    ) -> Result<Image, ObtainError> {
        news.send_replace((Step::Setup, Bytes::ZERO, Bytes::ZERO));
        let (sandbox, job) = (self.working.context.deps.sandbox.clone(), self.job());
        let stop = self.held.stop.clone();
        let step = async move { sandbox.set_up(&job, &deps, &step, &stop).await };
        match steps.spawn(step).await {
            Ok(Ok(image)) => Ok(image),
            Ok(Err(Ending::Image(why))) => Err(ObtainError::Image(why.into())),
            Ok(Err(Ending::Fault(why))) => Err(ObtainError::Fault(why)),
            // Whoever cancelled the attempt is about to drop this future.
            Ok(Err(Ending::Cancelled)) => std::future::pending().await,
            Ok(Err(_)) | Err(_) => Err(ObtainError::Fault("the set-up step broke off".into())),
        }
    }
}
