//! What this release does with the messages and records of a later one.

use ciborium::Value;

use super::samples;
use super::unknown_fields::with_unknown_fields;
use crate::advert::Advert;
use crate::codec::{Message, cbor};
use crate::fixtures::{advert, profile, spec};
use crate::hint;
use crate::hint::Advice;
use crate::image::{ImageMessage, ImageRefusal};
use crate::job::JobSpec;
use crate::placement::{self, Obstacle, Refusal};
use crate::signed::{SecretKey, Statement};
use crate::wire::{AttemptState, Offer, ToWorker};

#[test]
fn a_deal_holds_for_a_worker_that_does_not_know_every_field() {
    let (attempt, spec) = (samples::ATTEMPT, samples::spec());
    let terms = samples::due().deal.terms;
    let parties = (terms.payer, terms.payee);
    let deal = crate::deal::Deal::new(terms.community, parties, (attempt, &spec), terms.job);
    let mut frame = ToWorker::Offer(Box::new(Offer { attempt, spec, deal: Some(deal) })).to_frame();
    let later = with_unknown_fields(&frame.body).unwrap();
    assert!(later.len() > frame.body.len());
    frame.body = later;

    let Ok(Some(ToWorker::Offer(offer))) = ToWorker::from_frame(&frame) else { unreachable!() };
    assert!(deal.is_for(terms.payer.computer, attempt, &offer.spec));
    let other = JobSpec { command: vec!["other".into()], ..offer.spec };
    assert!(!deal.is_for(terms.payer.computer, attempt, &other));
}

#[test]
fn the_signed_body_of_an_advert_can_gain_and_omit_fields() {
    // The first has every field, and the second leaves out those that are empty.
    for advert in [samples::advert(), advert(2)] {
        assert_eq!(SecretKey::from_seed(&[7; 32]).sign(&advert).verify().as_ref(), Ok(&advert));
        let later = with_unknown_fields(&advert.to_body()).unwrap();
        assert_eq!(Advert::from_body(&later), Ok(advert));
    }
}

#[test]
fn a_worker_without_a_required_feature_is_passed_over_with_the_reason() {
    let job = JobSpec { requires: ["checkpoints".into()].into(), ..spec(1) };
    let mut worker = profile(2);
    let obstacle = placement::admit(&job, &worker, &worker.capacity).unwrap_err();
    assert_eq!(obstacle, Obstacle::NoFeature("checkpoints".into()));
    assert!(obstacle.is_lasting(), "{obstacle}");
    assert_eq!(obstacle.hint(), Some(hint!["upgrade that computer"]));

    worker.features.insert("checkpoints".into());
    assert!(placement::admit(&job, &worker, &worker.capacity).is_ok());
}

#[test]
fn a_refusal_that_a_later_release_added_is_still_a_refusal() {
    let variant = |name: &str, facts| Value::Map(vec![(name.into(), facts)]);
    let later = variant("OnHoliday", variant("until", 7.into()));
    for reason in ["Asleep".into(), later.clone(), variant("Obstacle", later)] {
        let state = cbor::decode(&cbor::encode(&variant("Refused", reason.clone())));
        assert_eq!(state, Ok(AttemptState::Refused(Refusal::Unknown)));

        let unknown = ImageMessage::Refused(cbor::OrDefault(ImageRefusal::Unknown));
        let mut frame = unknown.to_frame();
        frame.body = cbor::encode(&reason);
        assert_eq!(ImageMessage::from_frame(&frame), Ok(Some(unknown)));
    }
}
