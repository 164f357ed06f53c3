//! Records as release 0.1.0 wrote them, with every field set, and proof that each still converts.

use data_encoding::HEXLOWER;
use protocol::codec::cbor;
use protocol::ids::{Blake3, ComputerId};
use protocol::job::Status;
use protocol::units::Bytes;
use serde::de::DeserializeOwned;

use super::convert_record;

/// The bytes of the record called `name`.
pub fn sample(name: &str) -> Vec<u8> {
    let lines = include_str!("samples.txt").lines().filter_map(|line| line.split_once(": "));
    let (_, hex) = lines.into_iter().find(|(found, _)| *found == name).unwrap();
    HEXLOWER.decode(hex.as_bytes()).unwrap()
}

fn converted<T: DeserializeOwned>(table: u8, parts: &[&[u8]]) -> T {
    cbor::decode(&convert_record(&[table], &parts.concat()).unwrap()).unwrap()
}

#[test]
fn a_job_converts_whole() {
    let job: protocol::submitter::Job = converted(b'j', &[&sample("Job")]);
    assert_eq!((job.order, job.handed_back, job.dues.len()), (60, 85, 1));
    assert_eq!(job.open[0].hire.as_ref().unwrap().name, "bob/desk");
    let outcome = job.verdict.as_ref().unwrap().outcome().unwrap();
    assert!(outcome.bill.as_ref().unwrap().verify().is_ok());
    assert_eq!(outcome.output_size, Bytes(33));

    let local: crate::Local = converted(b'l', &[&sample("Local")]);
    assert_eq!((local.sources.files.len(), local.reuse.work), (3, Some(Blake3([9; 32]))));
    let summary: crate::Summary = converted(b'h', &[&sample("Summary")]);
    assert_eq!((summary.status, summary.items), (Status::Failed, 13));
}

#[test]
fn a_batch_and_a_profile_convert_whole() {
    let header: crate::Header = converted(b'b', &[&sample("Header")]);
    assert_eq!((header.round, header.max_rows), (3, Some(10)));
    let (position, run): (usize, protocol::batch::Run) = converted(b'r', &[&[7], &sample("Run")]);
    assert_eq!((position, run.error.unwrap().message.as_str()), (7, "m"));
    let (_, profile): (ComputerId, protocol::advert::Profile) =
        converted(b'p', &[&[1; 32], &sample("Profile")]);
    assert_eq!((profile.speed, profile.folders.caches.len()), (41, 1));
}

/// Release 0.1.0 hashed the whole job, without what does not affect its result.
#[test]
fn a_job_keeps_its_result_key() {
    let inputs = [Some(Blake3([1; 32])), None];
    let mut old: super::Job = protocol::codec::fixed::decode(&sample("Job")).unwrap();
    let spec = &mut old.request.spec;
    spec.wants = super::Wants { cpus: None, memory: None, disk: None, gpus: None, timeout: None };
    spec.shared = None;
    spec.keep = false;
    if let protocol::image::ImageRef::Held { name, .. } = &mut spec.image {
        name.clear();
    }
    let then = Blake3::of(&protocol::codec::fixed::encode(&(spec, inputs.as_slice())));

    let job: protocol::submitter::Job = converted(b'j', &[&sample("Job")]);
    assert_eq!(job.request.spec.result_key(inputs), then);
}
