//! The JSON Schemas of the types that a front end gives as text.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use crate::hint::{Hint, Notice};
use crate::ids::{AccountId, Blake3, CommunityId, FileId, JobId};
use crate::job::{Backend, ErrorCode, Limit, Status};

macro_rules! schemas {
    ($($name:ident => $schema:expr,)+) => {
        $(impl JsonSchema for $name {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                $schema
            }
        })+
    };
}

schemas! {
    AccountId => hex(size_of::<AccountId>()),
    Blake3 => hex(size_of::<Blake3>()),
    CommunityId => hex(size_of::<CommunityId>()),
    FileId => hex(size_of::<FileId>()),
    JobId => hex(size_of::<JobId>()),
    Backend => words(Backend::ALL.iter().map(|it| it.as_str()).collect()),
    ErrorCode => words(ErrorCode::ALL.iter().map(|it| it.as_str()).collect()),
    Limit => words(Limit::ALL.iter().map(|it| it.as_str()).collect()),
    Status => words(Status::ALL.iter().map(|it| it.as_str()).collect()),
    // Each front end words these two before it shows them.
    Hint => json_schema!({ "type": "string" }),
    Notice => json_schema!({ "type": "string" }),
}

fn hex(bytes: usize) -> Schema {
    let pattern = format!("^[0-9a-f]{{{}}}$", 2 * bytes);
    json_schema!({ "type": "string", "pattern": pattern })
}

fn words(all: Vec<&str>) -> Schema {
    json_schema!({ "type": "string", "enum": all })
}
