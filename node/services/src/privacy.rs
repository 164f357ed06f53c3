//! Says when a job may leave the keyring.

use std::sync::Arc;

use api::Updates;
use api::jobs::Terms;
use parking_lot::RwLock;
use protocol::credits::Rate;
use protocol::deal::MEMBER_DISK;
use protocol::hint;
use protocol::hint::{Notice, Param};
use protocol::job::privacy::Privacy;
use protocol::job::{JobSpec, Placement};
use protocol::receipt::Price;
use protocol::submitter::Request;
use protocol::text::counted;
use protocol::units::{Cpus, show_duration};
use store::settings::Settings;

use crate::communities::CommunityService;
use crate::daemon::CurrentDaemon;
use crate::health::warn;

/// Says when work may leave the keyring.
#[derive(Clone)]
pub(crate) struct PrivacyService {
    pub settings: Arc<RwLock<Settings>>,
    pub daemon: CurrentDaemon,
    pub communities: Arc<CommunityService>,
}

impl PrivacyService {
    pub(crate) fn placement_setting(&self) -> Placement {
        self.settings.read().jobs.placement
    }

    /// The settings that travel with work that another own computer is to place.
    pub(crate) fn terms_for_handovers(&self) -> Terms {
        let jobs = self.settings.read().jobs.clone();
        let placement = (jobs.placement == Placement::Mine).then_some(Placement::Mine);
        let lenders =
            jobs.lenders.as_ref().map(|names| self.communities.accounts(|all| all.resolve(names)));
        Terms { placement, lenders, ..Terms::default() }
    }

    /// Says that `request` may run on a member's computer, and with which limits, if it may.
    pub(crate) fn placement_note(&self, request: &Request) -> Option<Notice> {
        let is_member = self.communities.accounts(|accounts| accounts.active().next().is_some());
        let may_leave = is_member && request.privacy.is_allowed_by(self.placement_setting());
        let spec = may_leave.then(|| request.for_members())??;
        let mut text = format!(
            "when no computer of yours is free, this work may run on a community member's \
             computer, whose owner can read it. A job there gets {}, for at most {} credits",
            limits(&spec),
            Price::of(&spec.wants).quote(),
        );
        if let Some(gpus) = spec.wants.gpus.filter(|gpus| *gpus > 0) {
            let (gpus, rate) = (counted(gpus.into(), "GPU"), Rate::GPU.to_number());
            text += &format!(", which includes {gpus} at {rate} credits a minute for each");
        }
        Some(Notice::new(text, hint![Param::OwnComputers, " keeps it on your own computers"]))
    }

    /// Says that `request` may leave, or that only a secret keeps it from leaving.
    pub(crate) fn placement_warning(&self, request: &Request) -> Option<Notice> {
        let Some(secret) = request.privacy.secret() else { return self.placement_note(request) };
        let without = Request { privacy: Privacy::default(), ..request.clone() };
        self.placement_note(&without).map(|_| Notice::of(secret))
    }

    /// Tells the caller, before `request` is queued, that it may leave or that a secret holds it
    /// back. A caller who stays is not told while an own computer can start it at once.
    pub(crate) async fn announce(&self, request: &Request, unattended: bool, updates: &Updates) {
        let Some(warning) = self.placement_warning(request) else { return };
        let submitting = self.daemon.get().submitting;
        let survey = submitting.inspect(|machine, now| machine.plan(now, request.clone()));
        let starts_at_home = survey.best.is_some_and(|best| best.community.is_none());
        let may_leave_unseen = unattended && request.privacy.secret().is_none();
        // A job that can run nowhere fails with each computer's reason instead.
        if !survey.is_hopeless() && (may_leave_unseen || !starts_at_home) {
            warn(updates, [warning]).await;
        }
    }
}

fn limits(JobSpec { wants, .. }: &JobSpec) -> String {
    let cpus = wants.cpus.unwrap_or_default();
    let cores = if cpus == Cpus::cores(1) { "core" } else { "cores" };
    let disk = wants.disk.map_or_else(|| format!("up to {MEMBER_DISK}"), |disk| disk.to_string());
    format!(
        "{cpus} {cores}, {} of memory, {disk} of disk and {}",
        wants.memory.unwrap_or_default(),
        show_duration(wants.timeout.unwrap_or_default())
    )
}
