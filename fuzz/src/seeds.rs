//! Inputs to start from. Those in binary are the golden bytes that pin each format.

use data_encoding::HEXLOWER;
use protocol::codec::{self, Frame};
use protocol::community::invitation;
use protocol::pairing::Pass;

#[cfg(feature = "node")]
pub use self::node::*;
use crate::wire::split;

macro_rules! snapshots {
    ($($folder:literal $name:literal,)+) => {
        [$(include_str!(concat!(
            "../../protocol/src/", $folder, "/snapshots/pitchin_protocol__", $name, ".snap"
        )),)+]
    };
}

const GOLDEN: &[&str] = &snapshots![
    "." "reach__tests__the_bytes_are_frozen",
    "files" "files__bulk__tests__the_handshake_keeps_its_bytes",
    "files" "files__wire__tests__messages_keep_their_bytes",
    "golden" "golden__community__accounts",
    "golden" "golden__community__community",
    "golden" "golden__streams",
    "golden" "golden__to_submitter",
    "golden" "golden__to_worker",
    "image" "image__wire__tests__the_bytes_are_pinned",
    "keyring" "keyring__tests__the_bytes_are_frozen",
    "pairing" "pairing__tests__the_bytes_are_frozen",
];

/// Each word of `snapshots` that is one frame in hex.
fn frames_in(snapshots: &[&str]) -> impl Iterator<Item = Frame> {
    let words = snapshots.iter().flat_map(|snapshot| snapshot.split_whitespace());
    words.filter_map(|word| {
        let bytes = HEXLOWER.decode(word.as_bytes()).ok()?;
        split(&bytes).next().filter(|frame| frame.to_bytes() == bytes)
    })
}

fn texts(texts: &[&str]) -> Vec<Vec<u8>> {
    texts.iter().map(|text| text.as_bytes().into()).collect()
}

pub fn frames() -> Vec<Vec<u8>> {
    frames_in(GOLDEN).map(|frame| frame.to_bytes()).collect()
}

pub fn listings() -> Vec<Vec<u8>> {
    frames_in(GOLDEN).filter(|frame| frame.kind == 0x0401).map(|it| it.to_bytes()).collect()
}

pub fn tickets() -> Vec<Vec<u8>> {
    let phrase =
        "absurd amount doctor acoustic avoid letter advice cage absurd amount doctor adjust";
    let mut seeds = texts(&["4kq-7xm-p2d", phrase]);
    for word in GOLDEN.iter().flat_map(|snapshot| snapshot.split_whitespace()) {
        if let Ok(Pass::Ticket(ticket)) = word.parse() {
            seeds.extend([word.into(), codec::encode(&ticket)]);
        } else if let Some(Ok(ticket)) = invitation::Ticket::find(word) {
            seeds.extend([word.into(), codec::encode(&ticket)]);
        }
    }
    seeds
}

pub fn templates() -> Vec<Vec<u8>> {
    texts(&[
        "a b\0convert\0{}\0out/{name}.png\0{{name}}",
        "it's\0sh\0-c\0wc {} > \"out/{name}\" '{}' $'\\'{}' `echo {}` $(cat \"{}\") # {}",
        "12\0sh\0-c\0echo $(( {} + 1 )) ${name:-{}}; cat <<-EOF\n\t{name}\n\tEOF\n[[ {} ]]",
        "$(x)\0env\0/bin/bash\0-eo\0pipefail\0-c\0case {} in a) echo {name};; esac",
    ])
}

pub fn units() -> Vec<Vec<u8>> {
    texts(&[
        "1.5 GiB",
        "0.25",
        "1h 30m5.5s",
        "22:00-07:30",
        "[2001:db8::1]:4100",
        "home.example.org:4100",
        "10.0.0.0/8",
        "localhost:5000/team/app:1.2",
        &format!("app@sha256:{}", "ab".repeat(32)),
        &"cd".repeat(32),
    ])
}

#[cfg(feature = "node")]
mod node {
    use std::sync::LazyLock;

    use protocol::accounting::Record;
    use protocol::codec::Message;
    use protocol::community::Entry;
    use protocol::deal::Proof;
    use protocol::receipt::{Countersigned, Receipt};
    use protocol::signed::SecretKey;

    use super::*;

    fn golden<M: Message>() -> impl Iterator<Item = M> {
        frames_in(GOLDEN).filter_map(|frame| M::from_frame(&frame).ok()?)
    }

    pub static RECORDS: LazyLock<Vec<Record>> = LazyLock::new(|| golden().collect());
    pub static PROOF: LazyLock<Proof> = LazyLock::new(proof);

    /// The golden receipt, with a charge that its terms allow, signed again by its two parties.
    fn proof() -> Proof {
        let (mut charter, mut receipt, mut keyrings) = (None, None, Vec::new());
        for record in golden() {
            match record {
                Record::Charter(it) => charter = Some(it),
                Record::Receipt(filed) => receipt = filed.signed.bill.peek(),
                _ => {}
            }
        }
        for entry in golden() {
            if let Entry::Keyring(facts) = entry {
                keyrings.push(facts);
            }
        }
        let (charter, receipt) =
            charter.zip(receipt).expect("the golden accounting records hold both");
        let [payer, payee] = [0, 1].map(|seed| SecretKey::from_seed(&[seed; 32]));
        let bill = payee.sign(&Receipt { charge: receipt.terms.price.quote(), ..receipt });
        let signed = Countersigned::new(bill, &payer).expect("a bill that holds");
        Proof { signed, charter, lineages: keyrings.try_into().expect("a payer and a payee") }
    }

    pub fn blocks() -> Vec<Vec<u8>> {
        let file = |records: &[Record]| {
            records.chunks(2).flat_map(services::membership::encode_block).collect()
        };
        RECORDS.chunks(6).map(file).collect()
    }

    pub fn items() -> Vec<Vec<u8>> {
        let mut seeds = texts(&[
            "\u{feff}Sizes;;\r\n\r\nname;size;\r\nZoë;1;\r\n\"a; \"\"b\"\"\";2;\r\n",
            "name,size\na,1\n,\nb,\"2\n3\"\n",
            r#"[{"name": "a", "size": 1}, {"other": [null]}]"#,
            "{\"name\": 1.5}\n{\"name\": \"b\"}\n",
            r#"["a", 2]"#,
        ]);
        seeds
            .push("\u{feff}name\tsize\nZoë\t1".encode_utf16().flat_map(u16::to_le_bytes).collect());
        seeds
    }

    pub fn manifests() -> Vec<Vec<u8>> {
        let snapshot = include_str!(
            "../../node/content/src/transfer/tests/snapshots/pitchin_content__transfer__tests__stored_records_keep_their_bytes.snap"
        );
        vec![frames_in(&[snapshot]).take(3).flat_map(|frame| frame.to_bytes()).collect()]
    }

    pub fn receipts() -> Vec<Vec<u8>> {
        let line = api::receipts::line(&PROOF).expect("a proof that holds");
        vec![line.into(), codec::encode(&*PROOF)]
    }
}
