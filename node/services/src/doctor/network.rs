//! This computer's ports, and its links, clocks and releases beside the others'.

use std::net::SocketAddr;
use std::time::Duration;

use api::doctor::State::{Failed, Note, Ok, Warning};
use api::doctor::{Check, RESTART, Subject};
use api::node::Link;
use protocol::address::Reach;
use protocol::port_mapping::Status;
use protocol::text::counted;
use protocol::units::show_duration;

use crate::health::Remedy;

/// Jobs mind no clock. Invitations, daily budgets and registries' certificates do, by this much.
const CLOCK_TOLERANCE: Duration = Duration::from_mins(2);
pub(super) const SET_CLOCK: &str = if cfg!(windows) {
    "w32tm /resync"
} else if cfg!(target_os = "macos") {
    "sudo systemsetup -setusingnetworktime on"
} else {
    "sudo timedatectl set-ntp true"
};

/// What is known of this computer's place in the network.
#[derive(Debug, Clone, Default)]
pub struct Facts {
    /// Where it listens.
    pub listening: Vec<SocketAddr>,
    /// Why `network.listen` could not be bound, if it does not listen yet.
    pub listen_fault: Option<String>,
    /// Where HTTP is served, or why it is not, if it should be.
    pub http: Option<Result<SocketAddr, api::Error>>,
    /// How far the best of its addresses reaches.
    pub reach: Option<Reach>,
    /// What has come of asking the router for a port.
    pub mapping: Status,
    /// The keyring's other computers.
    pub own_peers: Vec<OwnPeer>,
    /// How many members' computers are linked, if it is in a community with others.
    pub members_linked: Option<usize>,
}

/// Another computer of the keyring.
#[derive(Debug, Clone)]
pub struct OwnPeer {
    /// Its name.
    pub name: String,
    /// How it is reached, if it is.
    pub link: Option<Link>,
    /// Why it answers and will not link.
    pub refusal: Option<String>,
    /// Its release, and by how many milliseconds its clock is ahead, if it said.
    pub answer: Option<(String, i64)>,
}

/// `release` is this computer's.
pub fn check(facts: &Facts, release: &str) -> Vec<Check> {
    let mut checks = ports(facts);
    checks.extend(facts.own_peers.iter().map(|own_peer| link(facts, own_peer)));
    checks.extend(members(facts).into_iter().chain([own_reach(facts)]));
    checks.extend(clocks(&facts.own_peers).into_iter().chain(versions(&facts.own_peers, release)));
    checks
}

fn ports(facts: &Facts) -> Vec<Check> {
    let peers = match (facts.listening.first(), &facts.listen_fault) {
        (Some(socket), _) => {
            Subject::Ports.is(Ok, format!("listening on TCP port {}", socket.port()))
        }
        (None, Some(fault)) => Subject::Ports
            .is(Failed, format!("`pair` and `join` will fail: {fault}"))
            .fix(format!("pitchin config unset network.listen && {RESTART}")),
        (None, None) => {
            Subject::Ports.is(Ok, "no port is open to the network until you pair or join")
        }
    };
    let http = facts.http.as_ref().map(|served| match served {
        Result::Ok(socket) => Subject::Ports.is(Ok, format!("HTTP is served on {socket}")),
        Err(why) => Subject::Ports
            .is(Failed, why)
            .fix(format!("pitchin config unset http.listen && {RESTART}")),
    });
    [peers].into_iter().chain(http).collect()
}

fn link(facts: &Facts, OwnPeer { name, link, refusal, .. }: &OwnPeer) -> Check {
    match (link, refusal) {
        (Some(Link::Direct), _) => Subject::Reach.is(Ok, format!("{name} is linked directly")),
        (Some(Link::Relayed), _) => {
            let found = format!("{name} is linked through a relay, which is slower");
            way_in(facts, Subject::Reach.is(Warning, found))
        }
        (None, Some(why)) => Subject::Reach.is(Failed, format!("{name} answers, but {why}")),
        (None, None) => {
            let port = facts.listening.first().map_or(0, SocketAddr::port);
            let found = format!(
                "{name} does not answer; run `pitchin up` there. If it is up, let TCP port {port} \
                 through this computer's firewall"
            );
            let fix = cfg!(target_os = "linux").then(|| format!("sudo ufw allow {port}/tcp"));
            Check { fix, ..Subject::Reach.is(Warning, found) }
        }
    }
}

fn members(facts: &Facts) -> Option<Check> {
    Some(match facts.members_linked? {
        0 => way_in(facts, Subject::Reach.is(Warning, "no computer of another member is linked")),
        count => Subject::Reach
            .is(Ok, format!("linked to {} of members", counted(count as u64, "computer"))),
    })
}

fn own_reach(facts: &Facts) -> Check {
    match facts.reach {
        None if facts.listening.is_empty() => {
            Subject::Reach.is(Note, "there is no other computer yet").fix("pitchin pair")
        }
        None | Some(Reach::Computer) => Subject::Reach
            .is(Warning, "no other computer can dial this one, which has only a loopback address")
            .fix(format!("pitchin config unset network.listen && {RESTART}")),
        Some(Reach::Lan) => way_in(
            facts,
            Subject::Reach.is(Note, "this computer can be dialled only from its own network"),
        ),
        Some(Reach::Internet) => match facts.mapping {
            Status::Mapped { method, external } => {
                Subject::Reach.is(Ok, format!("the router forwards {external} by {method}"))
            }
            _ => Subject::Reach.is(Ok, "this computer has an address that works from afar"),
        },
    }
}

/// Adds the next thing to try so that this computer can be dialled from afar.
fn way_in(facts: &Facts, check: Check) -> Check {
    let port = facts.listening.first().map_or(0, SocketAddr::port);
    let Remedy { advice, command } = Remedy::new(facts.mapping, port);
    let message = format!("{}; {advice}", check.message.text);
    Check { message: message.into(), fix: command, ..check }
}

fn clocks(own_peers: &[OwnPeer]) -> Vec<Check> {
    let offsets: Vec<_> =
        own_peers.iter().filter_map(|it| Some((&it.name, it.answer.as_ref()?.1))).collect();
    let wrong = offsets.iter().filter_map(|(name, ahead_ms)| {
        let gap = Duration::from_millis(ahead_ms.unsigned_abs());
        let way = if *ahead_ms > 0 { "ahead of" } else { "behind" };
        let found = format!(
            "the clock of {name} is {} {way} this one. Jobs do not mind, but invitations expire by \
             it; fix the one that is wrong",
            show_duration(gap)
        );
        (gap > CLOCK_TOLERANCE).then(|| Subject::Clocks.is(Warning, found).fix(SET_CLOCK))
    });
    let mut checks: Vec<_> = wrong.collect();
    if checks.is_empty() && !offsets.is_empty() {
        checks.push(Subject::Clocks.is(Ok, "the linked computers' clocks agree"));
    }
    checks
}

fn versions(own_peers: &[OwnPeer], ours: &str) -> Vec<Check> {
    let linked = own_peers.iter().filter(|it| it.link.is_some());
    let others = linked.filter_map(|OwnPeer { name, answer, .. }| match answer {
        Some((theirs, _)) if theirs == ours => None,
        Some((theirs, _)) => {
            let found =
                format!("{name} runs {theirs}, and this computer {ours}; upgrade the older");
            Some(Subject::Versions.is(Note, found + ", then restart its node").fix(RESTART))
        }
        None => Some(Subject::Versions.is(Note, format!("{name} did not say what it runs"))),
    });
    let mut checks: Vec<_> = others.collect();
    if checks.is_empty() {
        checks.push(
            Subject::Versions.is(Ok, format!("pitchin {ours}, and no linked computer differs")),
        );
    }
    checks
}
