//! What people ask of their workspaces.

use protocol::ids::{Blake3, JobId};
use protocol::image::ImageRef;
use protocol::job::JobSpec;
use protocol::units::Bytes;
use protocol::workspace::host::{Ask, Event, Record, Use};
use protocol::workspace::wire::Holder;
use protocol::workspace::{Kind, Settings, WorkspaceSpec};

use super::World;
use crate::bug::Bug;
use crate::check::Checked;

/// Few ids and fewer names, so that requests collide.
const IDS: u32 = 6;
const NAMES: [&str; 5] = ["a", "b", "c", "d", "e"];

impl World {
    pub(super) fn request(&mut self) -> Checked {
        let id = JobId([self.dice.number(0..IDS) as u8; 6]);
        let ask = match self.dice.number(0..100) {
            0..25 => Ask::Adopt(Box::new(self.record(id))),
            25..55 => Ask::Enter(Use::Command),
            55..65 => Ask::Enter(Use::Stream),
            65..75 => Ask::Enter(Use::Hold(self.holder())),
            75..85 => Ask::Configure(Box::new(self.settings())),
            85..95 => Ask::Stop,
            _ => Ask::Remove,
        };
        let ticket = self.next_ticket();
        self.referee.asked(id, ticket, ask.clone());
        self.tell(Event::Ask(id, ticket, ask))
    }

    pub(super) fn release(&mut self) -> Checked {
        let Some((id, holder)) = self.dice.draw(&mut self.referee.holders(), 1).pop() else {
            return Ok(());
        };
        self.referee.released(id, holder);
        if self.bug == Some(Bug::ForgetRelease) {
            return Ok(());
        }
        self.tell(Event::Release(id, holder))
    }

    fn holder(&mut self) -> Holder {
        Holder([self.dice.number(0..2) as u8; 16])
    }

    fn record(&mut self, id: JobId) -> Record {
        let name = self.dice.pick(&NAMES).into();
        let workspace = Some(WorkspaceSpec { name, kind: kind_of(id), idle: None });
        let spec = JobSpec { workspace, ..JobSpec::new(ImageRef::Host, Vec::new()) };
        Record::new(self.settings().apply_to(spec), Bytes::mib(1))
    }

    fn settings(&mut self) -> Settings {
        let mut settings = Settings { network: self.dice.chance(20), ..Settings::default() };
        settings.env.insert("MODE".into(), self.dice.number(0..2).to_string());
        settings.wants.memory = self.dice.chance(30).then_some(Bytes::gib(1));
        settings
    }
}

/// An id always stands for the same kind, as it does when a job's attempt is repeated.
pub(super) fn kind_of(id: JobId) -> Kind {
    match id.0[0] {
        0 | 1 => Kind::Named,
        2 => Kind::Debug,
        5 => Kind::Temporary,
        _ => project(),
    }
}

pub(super) fn project() -> Kind {
    Kind::Project { path: "/project".into(), key: Blake3([0; 32]) }
}
