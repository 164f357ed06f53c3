//! What to do about an error, as data.
//!
//! A hint names options and actions by their meaning. Each front end spells them its own way, so
//! the same hint says `--memory` in a terminal and `memoryMb` to an assistant.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use crate::codec::cbor;

/// Makes a [`Hint`] from text, [`Param`]s and [`Action`]s: `hint!["raise ", Param::Memory]`.
#[macro_export]
macro_rules! hint {
    ($($part:expr),+ $(,)?) => {
        $crate::hint::Hint { parts: vec![$($crate::hint::Part::from($part)),+] }
    };
}

/// The next step after an error. It has no `Display`, because only a front end can word it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hint {
    /// In reading order. Empty if a later release sent a part that this one does not know.
    #[serde(rename = "hint_parts", deserialize_with = "cbor::or_default")]
    pub parts: Vec<Part>,
}

/// A piece of a [`Hint`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Part {
    /// Words that are the same in every front end.
    Text(String),
    /// An option of a request.
    Param(Param),
    /// Something to do, and what to do it to.
    Action(Action, Option<String>),
    /// An action that an assistant may not take on this subject, though it has the tool.
    PersonOnly(Action, String),
}

/// An error type whose message says only what failed, and that gives the next step apart.
pub trait Advice: Display {
    /// What to do about it.
    fn hint(&self) -> Option<Hint>;
}

/// A warning or a note, with its hint. Without a hint it is stored and sent as a plain string.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "NoticeForm", into = "NoticeForm")]
pub struct Notice {
    /// What happened, in words that suit every front end.
    pub text: String,
    /// What to do about it.
    pub hint: Option<Hint>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum NoticeForm {
    Plain(String),
    Hinted { notice: String, hint: Hint },
}

impl Notice {
    /// `text`, followed by `hint`.
    pub fn new(text: impl Into<String>, hint: impl Into<Option<Hint>>) -> Self {
        Self { text: text.into(), hint: hint.into() }
    }

    /// The message and the hint of `error`.
    pub fn of(error: &impl Advice) -> Self {
        Self::new(error.to_string(), error.hint())
    }

    /// The same notice with `prefix` and a colon before its text.
    #[must_use]
    pub fn about(self, prefix: impl Display) -> Self {
        Self { text: format!("{prefix}: {}", self.text), ..self }
    }
}

impl From<String> for Notice {
    fn from(text: String) -> Self {
        Self::new(text, None)
    }
}

impl From<&str> for Notice {
    fn from(text: &str) -> Self {
        Self::new(text, None)
    }
}

impl From<NoticeForm> for Notice {
    fn from(form: NoticeForm) -> Self {
        match form {
            NoticeForm::Plain(text) => text.into(),
            NoticeForm::Hinted { notice, hint } => Self::new(notice, hint),
        }
    }
}

impl From<Notice> for NoticeForm {
    fn from(Notice { text, hint }: Notice) -> Self {
        match hint {
            Some(hint) => Self::Hinted { notice: text, hint },
            None => Self::Plain(text),
        }
    }
}

macro_rules! listed {
    ($(#[$meta:meta])* $name:ident { $($variant:ident),+ $(,)? }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
        pub enum $name { $($variant),+ }

        impl $name {
            /// Every variant.
            pub const ALL: &[Self] = &[$(Self::$variant),+];
        }
    };
}

listed! {
    /// An option of a request.
    Param {
        Command, Env, File, FileAt, Exclude, Get, Keep, Overwrite, Key, Again,
        Memory, Disk, Timeout, MaxCost, Concurrency,
        OwnComputers, AnyComputer, Deterministic, On, Via, DryRun, Items,
        Home, Leave, Community, Line, ImageName,
        AllowHost, Include,
    }
}

listed! {
    /// Something that a caller can ask for.
    Action {
        Run, ListJobs, ShowJob, Logs, Wait, Cancel, Retry, Save, Remove,
        Status, Doctor, Down, Drain, Set, ListSettings,
        Allow, ListAllowed, ListFiles, UploadFile, DeleteFile, ListCaches,
        ListImages, ImportImage, RemoveImage,
        Pair, Join, ListKeyring, BackUpKeyring, RecoverKeyring,
        CreateCommunity, ListCommunities, ListMembers, InviteBack, Revoke,
        AddSteward, RemoveSteward, SetLine, GiveCredits,
        Credits, StopLending, Reclaim,
        ListWorkspaces, StopWorkspace, RemoveWorkspace, Exec, Trust,
    }
}

impl Action {
    /// This action on `subject`, such as a job's id or a setting with its value.
    pub fn on(self, subject: impl ToString) -> Part {
        Part::Action(self, Some(subject.to_string()))
    }
}

impl From<Action> for Part {
    fn from(action: Action) -> Self {
        Self::Action(action, None)
    }
}

impl From<Param> for Part {
    fn from(param: Param) -> Self {
        Self::Param(param)
    }
}

impl From<String> for Part {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&str> for Part {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}
