//! Why this computer cannot be dialled from outside, and the one command to try next.

use api::doctor::RESTART;
use protocol::address::{Address, Reach};
use protocol::port_mapping::Status;

/// The next step towards an open port.
pub(crate) struct Remedy {
    /// A clause that says what is in the way, and what the command does about it.
    pub advice: String,
    pub command: Option<String>,
}

impl Remedy {
    /// `port` is the one that this computer listens on.
    pub fn new(mapping: Status, port: u16) -> Self {
        let by_hand = |obstacle: &str| Self {
            advice: format!("{obstacle}, so forward TCP port {port} by hand and name its address"),
            command: Some(format!("pitchin config set network.announce HOST:{port} && {RESTART}")),
        };
        match mapping {
            Status::Off => Self {
                advice: "pitchin can ask the router to open a port".into(),
                command: Some(format!("pitchin config set network.upnp true && {RESTART}")),
            },
            Status::Asking => Self {
                advice: "the router has not answered the request for a port yet".into(),
                command: Some("pitchin doctor".into()),
            },
            Status::NoRouter => by_hand("there is no router to ask for a port"),
            Status::Refused => by_hand("the router opens no port by PCP, NAT-PMP or UPnP"),
            Status::DoubleNat => Self {
                advice: "no port can be opened, since the router is itself behind another; use a \
                         server as a relay, or an overlay network such as WireGuard"
                    .into(),
                command: None,
            },
            Status::Mapped { method, external } => Self {
                advice: format!(
                    "the router forwards {external} by {method}, so check that this computer's \
                     firewall lets TCP port {port} through"
                ),
                command: cfg!(target_os = "linux").then(|| format!("sudo ufw allow {port}/tcp")),
            },
        }
    }
}

/// What to say about a ticket with these addresses, unless it works from everywhere.
pub(crate) fn reach_note(addresses: &[Address], mapping: Status) -> Option<String> {
    match addresses.iter().map(Address::reach).max().unwrap_or(Reach::Computer) {
        Reach::Computer => Some(
            "The ticket works only on this computer, which listens on no network. Connect it \
             to one, and see that `network.listen` is not a loopback address."
                .into(),
        ),
        Reach::Lan => {
            // Announced addresses come first, and may have another port.
            let port = addresses.iter().rev().find_map(|address| match address {
                Address::Ip(socket) => Some(socket.port()),
                _ => None,
            });
            let Remedy { advice, command } = Remedy::new(mapping, port.unwrap_or_default());
            let step = command.map(|it| format!(" Run `{it}`, and then make a new ticket."));
            Some(format!(
                "The ticket works only on this LAN or VPN. For a computer elsewhere, {advice}.{}",
                step.unwrap_or_default()
            ))
        }
        Reach::Internet => None,
    }
}
