//! Which jobs the own computers with a limited role may get, and how far their results are trusted.

use std::collections::BTreeMap;

use super::lifecycle::{Context, Lifecycle};
use super::privacy::Search;
use super::{Request, Submitter};
use crate::deal::MEMBER_DISK;
use crate::ids::ComputerId;
use crate::job::workspace::Kind;
use crate::job::{Outcome, Placement};
use crate::placement::Obstacle;
use crate::role::Role;
use crate::time::Instant;

impl Request {
    /// Why the own computer `id` may not run it with this role, under this `jobs.placement`.
    fn check_role(&self, id: ComputerId, role: Role, setting: Placement) -> Result<(), Obstacle> {
        let is_temporary = self.spec.workspace.iter().any(|it| it.kind == Kind::Temporary);
        // A worker is sent the whole job, with a set-up step that a member would not see.
        let may_leave = || {
            !self.spec.is_for_own_computers()
                && self.privacy.is_allowed_by(setting)
                && self.for_members().is_some()
        };
        match role {
            Role::Full => Ok(()),
            Role::Worker if is_temporary => Err(Obstacle::NotFull(role)),
            Role::Worker if self.on == Some(id) || may_leave() => Ok(()),
            Role::Worker => Err(Obstacle::NotForWorker),
            Role::Relay => Err(Obstacle::NotFull(role)),
        }
    }
}

impl Submitter {
    pub(super) fn set_roles(&mut self, now: Instant, mut roles: BTreeMap<ComputerId, Role>) {
        self.role = roles.remove(&self.me).unwrap_or_default();
        for (id, role) in roles {
            self.fleet.entry(id).or_default().role = role;
        }
        let (me, role) = (self.me, self.role);
        self.update_all(now, |lifecycle, cx| lifecycle.drop_forbidden(cx, me, role));
    }

    /// Why the roles keep the job from `worker`, which has this `role`.
    pub(super) fn check_roles(
        &self,
        lifecycle: &Lifecycle,
        worker: ComputerId,
        role: Role,
    ) -> Result<(), Obstacle> {
        if self.role != Role::Full && worker != self.me {
            return Err(Obstacle::MayNotSubmit(self.role));
        }
        let job = &lifecycle.job;
        job.request.check_role(worker, role, self.market.placement)?;
        match role {
            Role::Full => Ok(()),
            // Asking it what it has would tell it about jobs that it may not get.
            _ if !job.needs.is_empty() => Err(Obstacle::NotFull(role)),
            // It cannot vouch for a member's result.
            _ if job.results().next().is_some() => Err(Obstacle::NotFull(role)),
            _ if lifecycle.search == Search::Running => Err(Obstacle::Searching),
            _ => Ok(()),
        }
    }
}

impl Context<'_> {
    /// Whether `worker` is an own computer whose word is taken.
    pub fn trusts(&self, worker: ComputerId) -> bool {
        self.own.contains(&worker) && !self.is_limited(worker)
    }

    pub fn is_limited(&self, worker: ComputerId) -> bool {
        self.fleet.get(&worker).is_some_and(|computer| computer.role != Role::Full)
    }
}

impl Lifecycle {
    /// Whether `worker` is a limited computer that the person has not chosen for this job.
    pub fn is_like_a_members(&self, cx: &Context<'_>, worker: ComputerId) -> bool {
        cx.is_limited(worker) && self.job.request.on != Some(worker)
    }

    /// Whether such a computer offers more outputs than a member's may.
    pub fn offers_too_much(&self, cx: &Context<'_>, worker: ComputerId, outcome: &Outcome) -> bool {
        let spec = &self.job.request.spec;
        let most = spec.wants.disk.unwrap_or(MEMBER_DISK) + spec.work_size();
        self.is_like_a_members(cx, worker) && outcome.output_size > most
    }

    /// Ends the attempts on own peers that the present roles do not allow.
    fn drop_forbidden(&mut self, cx: &mut Context<'_>, me: ComputerId, my_role: Role) {
        for attempt in self.job.open.clone() {
            let (id, worker) = (attempt.id, attempt.worker);
            let role = cx.fleet.get(&worker).map_or(Role::Full, |computer| computer.role);
            let is_allowed = worker == me
                || my_role == Role::Full
                    && self.job.request.check_role(worker, role, Placement::Auto).is_ok();
            let is_under_way = attempt.hire.is_none() && attempt.digest().is_none();
            if !is_allowed && is_under_way && self.job.verdict.is_none() {
                self.lose(cx, id, "may no longer run it, since a role was lowered");
                self.decide(cx);
            }
        }
    }
}
