//! The promises about workspaces, judged from what their users saw.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use protocol::ids::JobId;
use protocol::resources::Resources;
use protocol::units::Cpus;
use protocol::workspace::Kind;
use protocol::workspace::host::{AWAIT_LOST_HOLDER, Answer, Ask, Record, Ticket, Use};
use protocol::workspace::wire::{Holder, Summary};

use super::requests::kind_of;
use crate::check::{Checked, Rule, Tally, Violation};

#[derive(Default)]
pub(super) struct Referee {
    unanswered: BTreeMap<Ticket, (JobId, Ask)>,
    uses: BTreeMap<Ticket, (JobId, Use)>,
    /// The workspaces that only a request may delete, from the answer that made each.
    promised: BTreeSet<JobId>,
    /// Of each running temporary workspace that has been held: its holders, and how long each has
    /// had no stream.
    held: BTreeMap<JobId, BTreeMap<Holder, Duration>>,
    reserved: BTreeMap<JobId, Resources>,
    tally: Tally,
}

impl Referee {
    pub fn asked(&mut self, id: JobId, ticket: Ticket, ask: Ask) {
        self.unanswered.insert(ticket, (id, ask));
    }

    /// Returns the workspace in which this opens a stream.
    pub fn answered(
        &mut self,
        ticket: Ticket,
        answer: &Answer,
    ) -> Result<Option<JobId>, Violation> {
        let Some((id, ask)) = self.unanswered.remove(&ticket) else {
            return Err(
                Rule::RequestsAreAnswered.broken(format_args!("{ticket:?} awaits no answer"))
            );
        };
        if answer.is_err() {
            self.tally.count("refusals");
            return Ok(None);
        }
        self.tally.count(match ask {
            Ask::Adopt(_) => "adoptions",
            Ask::Enter(_) => "uses",
            Ask::Stop => "stops",
            Ask::Remove => "removals",
            Ask::Configure(_) => "changes of settings",
        });
        match ask {
            Ask::Adopt(_) if !is_cache(id) && !is_temporary(id) => _ = self.promised.insert(id),
            Ask::Remove => _ = self.promised.remove(&id),
            Ask::Enter(purpose) => {
                self.uses.insert(ticket, (id, purpose));
                if let Use::Hold(holder) = purpose
                    && is_temporary(id)
                {
                    self.held.entry(id).or_default().insert(holder, Duration::ZERO);
                }
                return Ok((purpose == Use::Stream).then_some(id));
            }
            _ => {}
        }
        Ok(None)
    }

    /// Those who have a use open, or wait for one.
    pub fn users(&self) -> Vec<(JobId, Ticket)> {
        let waiting = self.unanswered.iter().filter(|(_, (_, ask))| matches!(ask, Ask::Enter(_)));
        let open = self.uses.iter().map(|(ticket, (id, _))| (*id, *ticket));
        waiting.map(|(ticket, (id, _))| (*id, *ticket)).chain(open).collect()
    }

    pub fn left(&mut self, ticket: Ticket) {
        self.unanswered.remove(&ticket);
        self.uses.remove(&ticket);
    }

    pub fn holders(&self) -> Vec<(JobId, Holder)> {
        self.held.iter().flat_map(|(id, all)| all.keys().map(move |it| (*id, *it))).collect()
    }

    pub fn released(&mut self, id: JobId, holder: Holder) {
        self.tally.count("releases");
        self.held.entry(id).or_default().remove(&holder);
    }

    pub fn time_passed(&mut self, time: Duration) {
        for (id, holders) in &mut self.held {
            holders.retain(|holder, absence| {
                if !self.uses.values().any(|it| *it == (*id, Use::Hold(*holder))) {
                    *absence += time;
                }
                *absence < AWAIT_LOST_HOLDER
            });
        }
    }

    pub fn check_holders(&self, listed: &[Summary]) -> Checked {
        let is_deserted = |id: JobId| self.held.get(&id).is_some_and(BTreeMap::is_empty);
        let left = listed.iter().find(|it| it.is_running && is_deserted(it.id));
        Rule::TemporaryWorkspaceGoes
            .demand(left.is_none(), format_args!("{left:?} runs with no holder"))
    }

    pub fn starts(&self, id: JobId, has_sandbox: bool) -> Checked {
        Rule::WorkspacesAreUnique.demand(!has_sandbox, format_args!("{id} got a second sandbox"))
    }

    pub fn stops(&mut self, id: JobId, is_busy: bool) -> Checked {
        if self.awaits(id, |ask| matches!(ask, Ask::Stop | Ask::Remove)) {
            return Ok(());
        }
        if is_temporary(id) {
            self.tally.count("unheld stops");
            let is_held = self.held.get(&id).is_some_and(|holders| !holders.is_empty());
            return Rule::UseIsSafe.demand(!is_held, format_args!("{id} was stopped while held"));
        }
        let is_restart = self.awaits(id, |ask| matches!(ask, Ask::Configure(_)));
        self.tally.count(if is_restart { "restarts" } else { "idle stops" });
        let is_in_use = self.uses.values().any(|(of, _)| *of == id) || is_busy && !is_restart;
        Rule::UseIsSafe.demand(!is_in_use, format_args!("{id} was stopped while in use"))
    }

    pub fn ended(&mut self, id: JobId, by_itself: bool) {
        self.uses.retain(|_, (of, _)| *of != id);
        self.held.remove(&id);
        if by_itself {
            self.tally.count("deaths");
        }
    }

    pub fn erases(&mut self, id: JobId, has_sandbox: bool) -> Checked {
        Rule::UseIsSafe.demand(!has_sandbox, format_args!("{id} was erased while it ran"))?;
        if self.awaits(id, |ask| *ask == Ask::Remove) {
            return Ok(());
        }
        if is_cache(id) {
            self.tally.count("evictions");
        }
        let is_promised = self.promised.contains(&id);
        Rule::NamedWorkspaceStays.demand(!is_promised, format_args!("{id} was erased unasked"))
    }

    pub fn offers_for_eviction(&self, id: JobId) -> Checked {
        Rule::NamedWorkspaceStays.demand(is_cache(id), format_args!("{id} counts as a cache"))
    }

    pub fn reserves(&mut self, id: JobId, needs: Resources) {
        self.reserved.insert(id, needs);
    }

    pub fn check_cores(&self) -> Checked {
        let reserving = self.reserved.iter().filter(|(_, needs)| needs.cpus > Cpus::ZERO);
        let reserving: BTreeSet<_> = reserving.map(|(id, _)| *id).collect();
        let commands = self.uses.values().filter(|(_, purpose)| *purpose == Use::Command);
        let working: BTreeSet<_> = commands.map(|(id, _)| *id).collect();
        Rule::CoresFollowCommands.demand(
            reserving == working,
            format_args!("{reserving:?} reserve cores, and commands run in {working:?}"),
        )
    }

    pub fn check_names<'a>(&self, on_disk: impl Iterator<Item = &'a Record>) -> Checked {
        let mut names = BTreeSet::new();
        let mut all = on_disk.filter_map(|record| record.spec.workspace.as_ref());
        let repeated = all.find(|it| !names.insert(it.name.clone()));
        Rule::WorkspacesAreUnique
            .demand(repeated.is_none(), format_args!("the name of {repeated:?} is taken"))
    }

    /// A crash ends every use and request. A removal that was cut off may have taken effect.
    pub fn restarted(&mut self, listed: &[Summary]) -> Checked {
        self.tally.count("crashes");
        let is_listed = |id: &JobId| listed.iter().any(|it| it.id == *id && !it.is_running);
        for (id, ask) in std::mem::take(&mut self.unanswered).into_values() {
            if ask == Ask::Remove && !is_listed(&id) {
                self.promised.remove(&id);
            }
        }
        self.uses.clear();
        self.held.clear();
        self.reserved.clear();
        let left = listed.iter().find(|it| is_temporary(it.id));
        Rule::TemporaryWorkspaceGoes
            .demand(left.is_none(), format_args!("{left:?} survived a crash"))?;
        let lost = self.promised.iter().find(|id| !is_listed(id));
        Rule::NamedWorkspaceStays.demand(lost.is_none(), format_args!("a crash lost {lost:?}"))
    }

    pub fn settled(self) -> Result<Tally, Violation> {
        let waiting: Vec<_> = self.unanswered.keys().collect();
        Rule::RequestsAreAnswered
            .demand(waiting.is_empty(), format_args!("{waiting:?} got no answer"))?;
        Ok(self.tally)
    }

    fn awaits(&self, id: JobId, is_wanted: impl Fn(&Ask) -> bool) -> bool {
        self.unanswered.values().any(|(of, ask)| *of == id && is_wanted(ask))
    }
}

fn is_cache(id: JobId) -> bool {
    matches!(kind_of(id), Kind::Project { .. })
}

fn is_temporary(id: JobId) -> bool {
    kind_of(id) == Kind::Temporary
}
