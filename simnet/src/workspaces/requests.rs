//! What people ask of their workspaces.

use protocol::ids::{Blake3, JobId};
use protocol::image::ImageRef;
use protocol::job::JobSpec;
use protocol::units::Bytes;
use protocol::workspace::host::{Ask, Event, Record, Use};
use protocol::workspace::{Kind, Settings, WorkspaceSpec};

use super::World;
use crate::check::Checked;

/// Few ids and fewer names, so that requests collide.
const IDS: u32 = 5;
const NAMES: [&str; 4] = ["a", "b", "c", "d"];

impl World {
    pub(super) fn request(&mut self) -> Checked {
        let id = JobId([self.dice.number(0..IDS) as u8; 6]);
        let ask = match self.dice.number(0..100) {
            0..25 => Ask::Adopt(Box::new(self.record(id))),
            25..55 => Ask::Enter(Use::Command),
            55..75 => Ask::Enter(Use::Stream),
            75..85 => Ask::Configure(Box::new(self.settings())),
            85..95 => Ask::Stop,
            _ => Ask::Remove,
        };
        let ticket = self.next_ticket();
        self.referee.asked(id, ticket, ask.clone());
        self.tell(Event::Ask(id, ticket, ask))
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
        _ => project(),
    }
}

pub(super) fn project() -> Kind {
    Kind::Project { path: "/project".into(), key: Blake3([0; 32]) }
}
