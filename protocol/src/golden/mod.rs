//! The bytes of each job message and stored record. A released line only ever gains
//! optional fields.
//!
//! Every field of a sample has a value of its own and every variant appears, so that moving either
//! one shows.

mod community;
mod evolution;
mod samples;
mod unknown_fields;

use std::fmt::Debug;
use std::time::Duration;

use data_encoding::HEXLOWER;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_bytes::ByteBuf;

use self::samples::*;
use self::unknown_fields::{checked_record, with_unknown_fields};
use crate::batch::{Bounds, Counts, State};
use crate::codec::{Frame, Message, cbor};
use crate::credits::Credits;
use crate::fixtures::computer;
use crate::handover::Handing;
use crate::ids::Blake3;
use crate::image::ImageRef;
use crate::job::{Backend, Ending, ErrorCode, Isolation, Limit, MountError, Placement, Status};
use crate::placement::Refusal;
use crate::signed::SecretKey;
use crate::submitter::Stage;
use crate::units::Bytes;
use crate::wire::{
    AttemptState, Checkup, Claim, HostImage, Log, Matches, Offer, Opening, Preparation, Report,
    Search, Step, ToSubmitter, ToWorker,
};
use crate::worker::Key;

/// The name of a value's type or variant, then `bytes`.
fn line(value: &impl Debug, bytes: &[u8]) -> String {
    let name: String = format!("{value:?}").chars().take_while(char::is_ascii_alphabetic).collect();
    format!("{name}: {}\n", HEXLOWER.encode(bytes))
}

/// The frame of `message`, which must be read back the same with and without unknown fields.
pub fn checked_frame<M: Message + Debug + PartialEq>(message: &M) -> Frame {
    let frame = message.to_frame();
    assert_eq!(M::from_frame(&frame).unwrap().as_ref(), Some(message));
    if let Some(body) = with_unknown_fields(&frame.body) {
        let later = Frame { body, ..frame };
        assert_eq!(M::from_frame(&later).unwrap().as_ref(), Some(message));
    }
    frame
}

pub fn frames<M: Message + Debug + PartialEq>(messages: &[M]) -> String {
    messages.iter().map(|message| line(message, &checked_frame(message).to_bytes())).collect()
}

fn values<T: Serialize + DeserializeOwned + Debug + PartialEq>(values: &[T]) -> String {
    values.iter().map(|value| line(value, &checked_record(value))).collect()
}

#[test]
fn to_worker() {
    let claim = Claim { job: ATTEMPT.job, needs: RESOURCES, waited: Duration::from_millis(3500) };
    insta::assert_snapshot!(frames(&[
        ToWorker::Offer(Box::new(Offer { attempt: ATTEMPT, spec: spec(), deal: Some(due().deal) })),
        ToWorker::Ask(ATTEMPT),
        ToWorker::Cancel(ATTEMPT),
        ToWorker::Release(ATTEMPT),
        ToWorker::Claim(Some(claim)),
        ToWorker::Claim(None),
        ToWorker::Unshare(ATTEMPT.job),
    ]));
}

#[test]
fn to_submitter() {
    let report = |state| ToSubmitter::Report(Report { attempt: ATTEMPT, state });
    insta::assert_snapshot!(frames(&[
        ToSubmitter::Advert(SecretKey::from_seed(&[7; 32]).sign(&advert())),
        report(AttemptState::Refused(Refusal::NoCredit {
            quote: Credits::ZERO,
            available: Credits::ZERO
        })),
        report(AttemptState::Preparing),
        report(AttemptState::Running),
        report(AttemptState::Finished(outcome())),
        report(AttemptState::Unknown),
        ToSubmitter::Preparation(Preparation {
            attempt: ATTEMPT,
            step: Step::Setup,
            done: Bytes(70),
            total: Bytes(71)
        }),
        report(AttemptState::HandedBack),
    ]));
}

#[test]
fn a_prefetched_offer_differs_from_another_only_in_its_kind() {
    let offer = Box::new(Offer { attempt: ATTEMPT, spec: spec(), deal: None });
    let plain = ToWorker::Offer(offer.clone()).to_frame();
    assert_eq!(checked_frame(&ToWorker::Prefetch(offer)), Frame { kind: 0x0207, ..plain });
}

#[test]
fn short_logs() {
    let (stdout, stderr) = (ByteBuf::from(*b"out"), ByteBuf::from([0xff]));
    let logs = crate::wire::ShortLogs { attempt: ATTEMPT, stdout, stderr };
    assert_eq!(
        frames(&[ToSubmitter::ShortLogs(logs)]),
        "ShortLogs: 000000310214a367617474656d7074a2636a6f6286010203040506666e756d62657207667374646f7574436f75746673746465727241ff\n"
    );
}

#[test]
fn streams() {
    let openings = frames(&[
        Opening::Image(ATTEMPT),
        Opening::Inputs(ATTEMPT),
        Opening::Logs((ATTEMPT, outcome().logs)),
        Opening::Outputs(ATTEMPT),
        Opening::SharedInputs(ATTEMPT),
    ]);
    let logs = frames(&[
        Log::Stdout(ByteBuf::from(*b"out")),
        Log::Stderr(ByteBuf::from([0xff])),
        Log::End(()),
    ]);
    let search = frames(&[Search::Mount(("data".into(), "*.csv".into()))])
        + &frames(&[
            Matches::Some(vec!["a.csv".into()]),
            Matches::End(()),
            Matches::Failed(cbor::OrDefault(MountError::NotOffered)),
        ]);
    let checkup = frames(&[Checkup::Ask(()), Checkup::Answer(("0.1.0".into(), 72))]);
    let (hash, time) = (Blake3([1; 32]), Duration::from_secs(1));
    let host = frames(&[HostImage::Ask(time), HostImage::Fingerprint((hash, time))]);
    insta::assert_snapshot!(openings + &logs + &search + &checkup + &host);
}

#[test]
fn handing() {
    let calls = frames(&[
        Handing::Call(()),
        Handing::Inputs(ATTEMPT.job),
        Handing::Image((ATTEMPT.job, "debian".into())),
        Handing::Outputs(ATTEMPT.job),
    ]);
    insta::assert_snapshot!(calls);
}

#[test]
fn records() {
    let key = Key { submitter: computer(1), attempt: ATTEMPT };
    let records = [values(&[job()]), values(&[outcome()]), values(&[profile()]), values(&[key])];
    insta::assert_snapshot!(records.concat());
}

#[test]
fn batches() {
    use State::*;
    let states =
        [Queued, Preparing, Running, Collecting, Succeeded, Failed, Cancelled, Refused, NotStarted];
    let items = states.iter().zip(1..).flat_map(|(&state, count)| vec![state; count]);
    let bounds = Bounds { concurrency: 80.try_into().ok(), max_cost: Credits::from_number(81.0) };
    let counts: Counts = items.collect();
    insta::assert_snapshot!([values(&states), values(&[bounds]), values(&[counts])].concat());
}

#[test]
fn variants() {
    let why = || "why".to_string();
    let endings = [
        Ending::Exited(3),
        Ending::Timeout,
        Ending::OutOfMemory,
        Ending::DiskLimit,
        Ending::CommandNotFound(why()),
        Ending::Cancelled,
        Ending::Image(why()),
        Ending::Input(why()),
        Ending::Output(why()),
        Ending::Fault(why()),
        Ending::Evicted,
        Ending::DiskFull,
        Ending::Interrupted,
        Ending::CancelledByOwner,
    ];
    let enums = [
        values(&endings),
        values(&[
            Stage::Offered,
            Stage::Preparing,
            Stage::Running,
            Stage::Finished(outcome()),
            Stage::Aside(outcome(), due().deal.salt),
        ]),
        values(&[ImageRef::Host, spec().image, ImageRef::Registry { name: "debian".into() }]),
        values(&[Isolation::Container, Isolation::Vm]),
        values(&[Placement::Auto, Placement::Mine]),
        values(Status::ALL),
        values(ErrorCode::ALL),
        values(Backend::ALL),
        values(Limit::ALL),
        values(&[Step::Image, Step::Setup, Step::Inputs]),
    ];
    insta::assert_snapshot!(enums.join("\n"));
}
