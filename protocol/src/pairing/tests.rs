use std::time::Duration;

use data_encoding::HEXLOWER;
use proptest::prelude::*;

use super::wire::{Offer, PairMessage, Refusal, Reply};
use super::*;
use crate::address::Address;
use crate::golden::checked_frame;
use crate::ids::ComputerId;
use crate::keyring::{Keyring, Name, Phrase};
use crate::signed::SecretKey;
use crate::time::Instant;

const ISSUER: ComputerId = ComputerId([1; 32]);
const JOINER: ComputerId = ComputerId([2; 32]);
const NOW: Instant = Instant::START;

fn issue(invitations: &mut Invitations, random: u8) -> (Pass, Pass) {
    let addresses = [Address::parse("192.168.1.20:4100", 0).unwrap()];
    let (code, ticket) =
        invitations.issue(NOW, Duration::MAX, &addresses, crate::role::Role::Full, [random; 23]);
    (Pass::Code(code), Pass::Ticket(ticket))
}

fn invited() -> (Invitations, Pass, Pass) {
    let mut invitations = Invitations::new(ISSUER);
    let (code, ticket) = issue(&mut invitations, 9);
    (invitations, code, ticket)
}

fn prove(invitations: &mut Invitations, now: Instant, pass: &Pass) -> Result<Pending, Refusal> {
    let (joining, request) = PendingJoin::start(pass, JOINER, ISSUER, [3; 32]);
    let (challenge, mut pending) = invitations.challenge(now, JOINER, &request, [4; 32])?;
    invitations.verify(&mut pending, &joining.answer(&challenge).ok_or(Refusal::Wrong)?)?;
    Ok(pending)
}

fn join(invitations: &mut Invitations, now: Instant, pass: &Pass) -> Result<(), Refusal> {
    let pending = prove(invitations, now, pass)?;
    invitations.spend(now, pending)
}

fn text(pass: &Pass) -> String {
    match pass {
        Pass::Code(code) => code.to_string(),
        Pass::Ticket(ticket) => ticket.to_string(),
    }
}

#[test]
fn an_invitation_is_good_once_in_either_spelling() {
    for first in 0..2 {
        let (mut invitations, code, ticket) = invited();
        let passes = [code, ticket];
        assert_eq!(join(&mut invitations, NOW, &passes[first]), Ok(()));
        for pass in &passes {
            assert_eq!(join(&mut invitations, NOW, pass), Err(Refusal::Used));
        }
    }
}

#[test]
fn of_two_that_prove_an_invitation_at_once_one_gets_in() {
    let (mut invitations, code, ticket) = invited();
    let both = [code, ticket].map(|pass| prove(&mut invitations, NOW, &pass).unwrap());
    assert_eq!(both.map(|it| invitations.spend(NOW, it)), [Ok(()), Err(Refusal::Used)]);
}

#[test]
fn an_invitation_lasts_ten_minutes_at_most() {
    let (mut invitations, code, ticket) = invited();
    let after = |seconds| NOW + Duration::from_secs(seconds);
    assert_eq!(join(&mut invitations, after(600), &ticket), Err(Refusal::Expired));
    let in_time = prove(&mut invitations, after(599), &code).unwrap();
    assert_eq!(invitations.spend(after(600), in_time), Err(Refusal::Expired));
}

#[test]
fn a_slip_anywhere_kills_the_code_and_spares_the_ticket() {
    for place in 0..9 {
        let (mut invitations, code, ticket) = invited();
        let Pass::Code(mut wrong) = code.clone() else { panic!() };
        wrong.0[place] ^= 1;
        assert_eq!(join(&mut invitations, NOW, &Pass::Code(wrong)), Err(Refusal::Wrong));
        assert_eq!(join(&mut invitations, NOW, &code), Err(Refusal::Guessed));
        assert_eq!(join(&mut invitations, NOW, &ticket), Ok(()));
    }
}

#[test]
fn a_wrong_ticket_spends_nothing_and_a_declined_offer_neither() {
    let (mut invitations, code, ticket) = invited();
    let Pass::Ticket(mut wrong) = ticket else { panic!() };
    wrong.secret[15] ^= 1;
    assert_eq!(join(&mut invitations, NOW, &Pass::Ticket(wrong)), Err(Refusal::Wrong));
    prove(&mut invitations, NOW, &code).unwrap();
    assert_eq!(join(&mut invitations, NOW, &code), Ok(()));
}

#[test]
fn invitations_do_not_disturb_each_other() {
    let (mut invitations, first, _) = invited();
    let (second, _) = issue(&mut invitations, 10);
    assert_eq!(join(&mut invitations, NOW, &first), Ok(()));
    assert_eq!(join(&mut invitations, NOW, &first), Err(Refusal::Used));
    assert_eq!(join(&mut invitations, NOW, &second), Ok(()));
}

#[test]
fn a_computer_in_the_middle_gets_nothing() {
    let (mut invitations, code, _) = invited();
    let middle = ComputerId([6; 32]);
    let (joining, request) = PendingJoin::start(&code, JOINER, middle, [3; 32]);
    let (challenge, mut pending) = invitations.challenge(NOW, middle, &request, [4; 32]).unwrap();
    assert_eq!(joining.answer(&challenge), None);
    assert_eq!(invitations.verify(&mut pending, &challenge.proof), Err(Refusal::Wrong));
    assert_eq!(invitations.spend(NOW, pending), Err(Refusal::Wrong));
}

#[test]
fn a_code_is_read_as_people_type_it() {
    let code = Pass::Code(Code([0, 1, 10, 11, 12, 31, 2, 3, 4]));
    assert_eq!(text(&code), "01a-bcz-234");
    for typed in ["01A BCZ 234\r\n", "\u{201c}Olabcz234\u{201d}", "pitchin join 01a\u{2013}bcz-234"]
    {
        assert!(typed.parse() == Ok(code.clone()), "{typed}");
    }
    assert_eq!("01a-bcz-23".parse::<Pass>().err(), Some(PassError::Unrecognised));
}

#[test]
fn a_spoilt_ticket_says_how() {
    let (_, _, Pass::Ticket(ticket)) = invited() else { panic!() };
    let (whole, error) = (ticket.to_string(), |text: &str| text.parse::<Pass>().err());
    for length in ticket::PREFIX.len()..whole.len() {
        assert_eq!(error(&whole[..length]), Some(PassError::Truncated));
        let mut changed = whole.clone();
        changed.replace_range(
            length..=length,
            if whole[length..].starts_with('a') { "b" } else { "a" },
        );
        assert!(matches!(error(&changed), Some(PassError::Damaged | PassError::Truncated)));
    }
    assert_eq!(error(&ticket_text::encode(ticket::PREFIX, 2, &ticket)), Some(PassError::Newer));
}

#[test]
fn a_joiner_weighs_what_it_would_lose() {
    let (key, name) = (SecretKey::from_seed(&[1; 32]), Name::nearest("host"));
    let (me, phrase) = (ComputerId(key.public()), Phrase([1; 16]));
    let mut mine = Keyring::found(&phrase, me, name.clone());
    let foreign = Offer::new(&Keyring::found(&Phrase([2; 16]), ISSUER, name.clone()), me);
    assert!(!mine.is_worth_keeping(me, true));

    mine.add(&key, JOINER, &name).unwrap();
    assert!(mine.is_worth_keeping(me, false));
    assert_eq!(foreign.weigh(&mine, me, ISSUER, true), Reply::WouldLeave);
    assert_eq!(foreign.weigh(&mine, me, ISSUER, false), Reply::Accept);

    let (old, recovered) = (mine.clone(), mine.recover(&phrase, ISSUER, name, 5));
    assert_eq!(Offer::new(&recovered, me).weigh(&old, me, ISSUER, true), Reply::Accept);
    assert!(recovered.is_worth_keeping(ISSUER, false));
    assert!(recovered.is_worth_keeping(me, true) && !recovered.is_worth_keeping(me, false));
    assert_eq!(Offer::new(&old, ISSUER).weigh(&recovered, ISSUER, me, true), Reply::IssuerIsOut);

    mine.remove(&key, JOINER).unwrap();
    assert_eq!(Offer::new(&mine, JOINER).weigh(&old, JOINER, me, false), Reply::NewKey);
    assert_eq!(Offer::new(&old, me).weigh(&mine, me, JOINER, true), Reply::IssuerIsOut);
}

#[test]
fn the_bytes_are_frozen() {
    let (mut invitations, code, ticket) = invited();
    let (joining, request) = PendingJoin::start(&code, JOINER, ISSUER, [3; 32]);
    let (challenge, _) = invitations.challenge(NOW, JOINER, &request, [4; 32]).unwrap();
    let proof = joining.answer(&challenge).unwrap();
    let keyring = Keyring::found(&Phrase([1; 16]), ISSUER, Name::nearest("laptop"));
    let refusals = {
        use Refusal::*;
        [Unknown, Used, Expired, Guessed, Wrong, Unable].map(PairMessage::Refused)
    };
    let messages = [
        PairMessage::JoinRequest(request),
        PairMessage::Challenge(challenge),
        PairMessage::Proof(proof),
        PairMessage::Offer(Offer::new(&keyring, JOINER)),
        PairMessage::Accept(Name::nearest("desk")),
        PairMessage::Welcome(keyring.facts()),
        PairMessage::KeepJobsHome(()),
    ];
    let frames =
        messages.iter().chain(&refusals).map(|it| HEXLOWER.encode(&checked_frame(it).to_bytes()));
    let lines: Vec<_> = [text(&code), text(&ticket)].into_iter().chain(frames).collect();
    insta::assert_snapshot!(lines.join("\n"));
}

proptest! {
    #[test]
    fn a_ticket_survives_a_chat_program(
        width in 1..90_usize,
        wrap in "\r?\n(> )?|-\n|\u{200b}| ",
        before in "(Your pitchin ticket: |pitchin join )?[\"`<]?",
        after in "[\"`>.]?( see you)?",
    ) {
        let (_, _, ticket) = invited();
        let letters: Vec<_> = text(&ticket).chars().collect();
        let lines: Vec<String> = letters.chunks(width).map(|line| line.iter().collect()).collect();
        let sent = format!("{before}{}{after}", lines.join(&wrap));
        prop_assert!(sent.parse() == Ok(ticket.clone()));
        prop_assert!(sent.to_uppercase().parse() == Ok(ticket));
    }

    #[test]
    fn no_other_text_is_a_ticket(text in "(pitchin-ticket-(aeaa)?)?[a-z2-7]{0,40}.{0,9}") {
        prop_assert!(!matches!(text.parse(), Ok(Pass::Ticket(_))));
    }
}
