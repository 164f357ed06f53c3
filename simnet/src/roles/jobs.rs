//! An honest computer places a job, while every other one advertises free cores.

use std::collections::BTreeMap;
use std::time::Duration;

use protocol::advert::Advert;
use protocol::ids::{ComputerId, JobId};
use protocol::image::ImageRef;
use protocol::job::privacy::Secret;
use protocol::job::{JobSpec, Placement};
use protocol::role::Role;
use protocol::submitter::{Event, Job, Request, Submitter};
use protocol::time::Instant;

use super::{Account, PAIRED_AS};
use crate::bug::Bug;
use crate::check::{Checked, Rule};
use crate::scenario::Computer;

const JOB: JobId = JobId([1; 6]);

impl Account {
    pub(super) fn submit(&mut self, from: usize) -> Checked {
        let keyring = &self.keyrings[from];
        let roles: BTreeMap<_, _> =
            keyring.members().keys().filter_map(|&id| Some((id, keyring.role_of(id)?))).collect();
        let mut submitter = self.submitter(self.id(from), &roles);

        let mut request = Request::at_home(JobSpec::new(ImageRef::Host, vec!["work".into()]));
        let [is_auto, has_secret, has_network] = [70, 20, 20].map(|it| self.dice.chance(it));
        request.placement = if is_auto { Placement::Auto } else { Placement::Mine };
        request.privacy.declared = has_secret.then(|| Secret::File(".env".into()));
        request.spec.network = has_network;
        let named = self.dice.index(PAIRED_AS.len());
        let on = self.dice.chance(30).then_some(self.id(named));
        request.on = on;
        submitter.handle(Instant::START, Event::Submit(Box::new(Job::new(JOB, 0, request))));

        let Some(attempt) = submitter.job(JOB).and_then(|job| job.open.first()) else {
            return Ok(());
        };
        let role = roles.get(&attempt.worker).copied();
        let may_leave = is_auto && !has_secret && !has_network;
        let is_allowed = match role {
            Some(Role::Full) => true,
            Some(Role::Worker) => {
                self.tally.count("jobs on workers");
                may_leave || on == Some(attempt.worker)
            }
            Some(Role::Relay) | None => false,
        };
        Rule::JobsFollowRoles.demand(is_allowed, format_args!("a job went to a {role:?} computer"))
    }

    fn submitter(&mut self, me: ComputerId, roles: &BTreeMap<ComputerId, Role>) -> Submitter {
        let mut events = Vec::new();
        if !self.has(Bug::IgnoreRoles) {
            events.push(Event::Roles(roles.clone()));
        }
        events.push(Event::Members(roles.keys().map(|id| (*id, id.peer_id())).collect()));
        for &id in roles.keys().filter(|id| **id != me) {
            let profile = Computer::new(&mut self.dice).profile;
            let advert = Advert {
                sequence: 1,
                valid_for: Duration::from_mins(1),
                free: profile.capacity,
                profile,
                busy_caches: Default::default(),
                claimed_by: None,
                prefetch: Default::default(),
                availability: Default::default(),
                used_memory: Default::default(),
            };
            events.extend([Event::Connected(id), Event::Advert(id, Box::new(advert))]);
        }
        let mut submitter = Submitter::new(me, Vec::new(), Vec::new());
        for event in events {
            submitter.handle(Instant::START, event);
        }
        submitter
    }
}
