//! What a person types or pastes.

use std::fmt::Display;
use std::str::FromStr;

use protocol::address::Address;
use protocol::community::invitation;
use protocol::ids::{AccountId, JobId};
use protocol::keyring::Phrase;
use protocol::lending::Hours;
use protocol::pairing::{self, Pass};
use protocol::template::{self, Command, Text};
use protocol::units::{self, Bytes, Cpus};
use protocol::{codec, image, web};

/// Codes, tickets, invitations and recovery phrases. Each is read again from its own spelling.
pub fn tickets(bytes: &[u8]) -> bool {
    // No fuzzer gets past a checksum, but whoever forges a ticket can write the right one.
    let forged = [
        codec::decode::<pairing::Ticket>(bytes).map(|ticket| ticket.to_string()),
        codec::decode::<invitation::Ticket>(bytes).map(|ticket| ticket.to_string()),
    ];
    let texts = forged.into_iter().flatten().chain([String::from_utf8_lossy(bytes).into()]);
    texts.filter(|text| pass(text) | invitation(text) | phrase(text)).count() > 0
}

fn pass(text: &str) -> bool {
    let Ok(pass) = text.parse::<Pass>() else { return false };
    let spelt = match &pass {
        Pass::Code(code) => code.to_string(),
        Pass::Ticket(ticket) => ticket.to_string(),
    };
    assert!(spelt.parse() == Ok(pass), "{spelt}");
    true
}

fn invitation(text: &str) -> bool {
    let Some(Ok(ticket)) = invitation::Ticket::find(text) else { return false };
    assert!(invitation::Ticket::find(&ticket.to_string()) == Some(Ok(ticket)));
    true
}

fn phrase(text: &str) -> bool {
    let Ok(phrase) = text.parse::<Phrase>() else { return false };
    assert!(phrase.words().parse::<Phrase>().is_ok_and(|again| again.0 == phrase.0));
    true
}

/// A value, then the words of a command, with a NUL between each two. A value never makes a further
/// word, and in a script it stands only in the assignments at the start.
pub fn templates(bytes: &[u8]) -> bool {
    let mut words =
        bytes.split(|byte| *byte == 0).map(|it| String::from_utf8_lossy(it).into_owned());
    let (value, words) = (words.next().unwrap_or_default(), Vec::from_iter(words));
    let names = ["", "name"].map(String::from);
    words.iter().flat_map(|word| template::candidates(word)).for_each(drop);
    let Ok(command) = Command::new(&words, &names) else { return false };
    let render = |value: &str| command.render(&[value.into(), value.into()]);
    let (Ok(rendered), Ok(plain)) = (render(&value), render("7")) else { return false };
    assert_eq!(rendered.len(), words.len());
    if let [shell, option, script, ..] = &words[..]
        && (shell.as_str(), option.as_str()) == ("sh", "-c")
    {
        let (mut rest, mut plain) = (rendered[2].as_str(), plain[2].as_str());
        let mut used = Vec::from_iter(Text::new(script, &names).uses());
        used.sort_unstable();
        used.dedup();
        for _ in used {
            let (assignment, after) = plain.split_once("7'; ").expect("an assignment");
            let expected = format!("{assignment}{}'; ", value.replace('\'', r"'\''"));
            (rest, plain) = (rest.strip_prefix(&expected).expect("a quoted value"), after);
        }
        assert_eq!(rest, plain);
    }
    command.uses().next().is_some()
}

/// Sizes, cores, durations, hours, ids, addresses and the names of images.
pub fn units(bytes: &[u8]) -> bool {
    let text = &*String::from_utf8_lossy(bytes);
    let address = Address::parse(text, 4100).inspect(|address| {
        assert_eq!(Address::parse(&address.to_string(), 1).as_ref(), Some(address));
    });
    let readings = [
        // These two are rounded when they are shown.
        text.parse::<Bytes>().map(|size| size.to_string()).is_ok(),
        units::parse_duration(text).map(units::show_duration).is_ok(),
        address.is_some(),
        exact::<AccountId>(text),
        exact::<Cpus>(text),
        exact::<Hours>(text),
        exact::<JobId>(text),
        exact::<image::Name>(text),
        exact::<web::Exception>(text),
    ];
    readings.contains(&true)
}

/// What is shown reads as the same value.
fn exact<T: FromStr + Display + PartialEq>(text: &str) -> bool {
    let Ok(value) = text.parse::<T>() else { return false };
    let shown = value.to_string();
    assert!(shown.parse::<T>().is_ok_and(|again| again == value), "{text:?} is shown as {shown:?}");
    true
}
