//! The table of settings. A new one is a field of [`Settings`] and a row here.

use std::net::SocketAddr;
use std::str::FromStr;

use protocol::job::Placement;
use protocol::keyring::Name;
use protocol::text::steers;
use protocol::units::{Bytes, Cpus};
use protocol::web::Exception;
use sandbox::{BackendChoice, VmChoice};
use serde_json::{Value, json};

use super::{KeyError, Settings};

/// One setting.
#[derive(Debug)]
pub struct Key {
    /// With dots, as it is typed.
    pub name: &'static str,
    /// What it does, and what holds if it is not stated.
    pub about: &'static str,
    /// Whether a running node takes it up, without a restart.
    pub live: bool,
    /// Takes a value as it is typed, or says what would do. A list has commas between its items.
    read: fn(&mut Settings, &str) -> Result<(), String>,
    show: fn(&Settings) -> Value,
}

/// Every setting.
pub const KEYS: &[Key] = &[
    Key {
        name: "name",
        about: "What this computer is called",
        live: true,
        read: |to, text| name(text).map(|name| to.name = name),
        show: |from| json!(from.name),
    },
    Key {
        name: "capacity.cpus",
        about: "Cores given to jobs; 0 only submits",
        live: true,
        read: |to, text| parsed(text).map(|cpus| to.capacity.cpus = Some(cpus)),
        show: |from| from.capacity.cpus.map_or(Value::Null, cores),
    },
    Key {
        name: "capacity.memory",
        about: "Memory given to jobs",
        live: true,
        read: |to, text| size(text).map(|size| to.capacity.memory = Some(size)),
        show: |from| json!(from.capacity.memory.map(exact_size)),
    },
    Key {
        name: "capacity.disk",
        about: "Disk space given to jobs",
        live: true,
        read: |to, text| size(text).map(|size| to.capacity.disk = Some(size)),
        show: |from| json!(from.capacity.disk.map(exact_size)),
    },
    Key {
        name: "images.cache",
        about: "Disk space for images that can be had again",
        live: false,
        read: |to, text| size(text).map(|size| to.images.cache = size),
        show: |from| json!(exact_size(from.images.cache)),
    },
    Key {
        name: "jobs.placement",
        about: "Whose computers jobs may use: auto or mine",
        live: true,
        read: |to, text| choice(PLACEMENTS, text).map(|choice| to.jobs.placement = choice),
        show: |from| word(PLACEMENTS, from.jobs.placement),
    },
    Key {
        name: "network.listen",
        about: "The IP:PORT to listen on",
        live: false,
        read: |to, text| address(text).map(|address| to.network.listen = Some(address)),
        show: |from| json!(from.network.listen),
    },
    Key {
        name: "network.announce",
        about: "Further HOST:PORT addresses to give out",
        live: false,
        read: |to, text| hosts(text).map(|hosts| to.network.announce = hosts),
        show: |from| json!(from.network.announce),
    },
    Key {
        name: "network.mdns",
        about: "Find computers on the local network",
        live: false,
        read: |to, text| switch(text).map(|on| to.network.mdns = on),
        show: |from| json!(from.network.mdns),
    },
    Key {
        name: "network.upnp",
        about: "Ask the router to forward a port",
        live: false,
        read: |to, text| switch(text).map(|on| to.network.upnp = on),
        show: |from| json!(from.network.upnp),
    },
    Key {
        name: "network.relay",
        about: "Relay for your communities too",
        live: false,
        read: |to, text| switch(text).map(|on| to.network.relay = on),
        show: |from| json!(from.network.relay),
    },
    Key {
        name: "sandbox.backend",
        about: "What runs jobs: auto, builtin or engine",
        live: false,
        read: |to, text| choice(BACKENDS, text).map(|choice| to.sandbox.backend = choice),
        show: |from| word(BACKENDS, from.sandbox.backend),
    },
    Key {
        name: "sandbox.engine",
        about: "The socket of Docker or Podman",
        live: false,
        read: |to, text| engine(text).map(|address| to.sandbox.engine = Some(address)),
        show: |from| json!(from.sandbox.engine),
    },
    Key {
        name: "sandbox.runtime",
        about: "The engine's OCI runtime, such as runsc",
        live: false,
        read: |to, text| name(text).map(|name| to.sandbox.runtime = Some(name)),
        show: |from| json!(from.sandbox.runtime),
    },
    Key {
        name: "sandbox.vm",
        about: "Virtual machines: auto, off or emulated",
        live: false,
        read: |to, text| choice(VMS, text).map(|choice| to.sandbox.vm = choice),
        show: |from| word(VMS, from.sandbox.vm),
    },
    Key {
        name: "runtimes.python",
        about: "A ready image for `pitchin code python`",
        live: false,
        read: |to, text| image(text).map(|image| to.runtimes.python = Some(image)),
        show: |from| json!(from.runtimes.python),
    },
    Key {
        name: "runtimes.node",
        about: "A ready image for `pitchin code node`",
        live: false,
        read: |to, text| image(text).map(|image| to.runtimes.node = Some(image)),
        show: |from| json!(from.runtimes.node),
    },
    Key {
        name: "http.listen",
        about: "The loopback IP:PORT of MCP over HTTP, and of pages",
        live: false,
        read: |to, text| loopback(text).map(|address| to.http_listen = Some(address)),
        show: |from| json!(from.http_listen),
    },
    Key {
        name: "web.enabled",
        about: "Let web tasks such as fetch and crawl run",
        live: true,
        read: |to, text| switch(text).map(|on| to.web.enabled = on),
        show: |from| json!(from.web.enabled),
    },
    Key {
        name: "web.allow",
        about: "Private hosts and networks that web tasks may reach",
        live: true,
        read: |to, text| exceptions(text).map(|exceptions| to.web.allow = exceptions),
        show: |from| from.web.allow.iter().map(ToString::to_string).collect(),
    },
];

type Choices<T> = &'static [(&'static str, T)];

const PLACEMENTS: Choices<Placement> = &[("auto", Placement::Auto), ("mine", Placement::Mine)];
const BACKENDS: Choices<BackendChoice> = &[
    ("auto", BackendChoice::Auto),
    ("builtin", BackendChoice::Builtin),
    ("engine", BackendChoice::Engine),
];
const VMS: Choices<VmChoice> =
    &[("auto", VmChoice::Auto), ("off", VmChoice::Off), ("emulated", VmChoice::Emulated)];

const MOST_ANNOUNCED: usize = 8;
const MOST_EXCEPTIONS: usize = 64;

impl Key {
    /// The setting of this name.
    pub fn named(name: &str) -> Result<&'static Self, KeyError> {
        if let Some(key) = KEYS.iter().find(|key| key.name == name) {
            return Ok(key);
        }
        // A key under the wrong heading, or under none, is as common as a slip of the finger.
        let last = |name: &str| name.rsplit('.').next().unwrap_or_default().to_lowercase();
        let likeness = |key: &Self| {
            let whole = strsim::normalized_damerau_levenshtein(key.name, name);
            whole.max(strsim::normalized_damerau_levenshtein(&last(key.name), &last(name)))
        };
        let nearest = KEYS.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
        Err(match nearest.filter(|key| likeness(key) >= 0.7) {
            Some(key) => KeyError::Misspelt(name.into(), key.name),
            None => KeyError::Unknown(name.into()),
        })
    }

    /// Its value in `settings`: null where the node works one out.
    pub fn get(&self, settings: &Settings) -> Value {
        (self.show)(settings)
    }

    /// Gives it the value that `text` spells.
    pub fn put(&self, settings: &mut Settings, text: &str) -> Result<(), KeyError> {
        (self.read)(settings, text.trim()).map_err(|problem| KeyError::Value(self.name, problem))
    }
}

/// The name of a computer whose host name is `host`.
pub(super) fn name_from_host(host: &str) -> String {
    let label = host.split('.').next().unwrap_or_default();
    name(label).unwrap_or_else(|_| "computer".into())
}

fn name(text: &str) -> Result<String, String> {
    let name = Name::try_from(text.to_owned());
    name.map(|name| name.to_string()).map_err(|error| format!("{text:?} is not a name: {error}"))
}

fn engine(text: &str) -> Result<String, String> {
    match text.split_once("://") {
        Some(("unix" | "npipe", _)) => Ok(text.into()),
        None if text.starts_with('/') => Ok(format!("unix://{text}")),
        _ => Err(format!("{text:?} is not a socket here; write one like unix:///run/docker.sock")),
    }
}

fn parsed<T: FromStr<Err: ToString>>(text: &str) -> Result<T, String> {
    text.parse().map_err(|error: T::Err| error.to_string())
}

fn cores(cpus: Cpus) -> Value {
    if cpus.0.is_multiple_of(1000) { json!(cpus.0 / 1000) } else { json!(cpus.as_cores()) }
}

fn size(text: &str) -> Result<Bytes, String> {
    match parsed(text)? {
        size if size != Bytes::ZERO && size < Bytes::mib(1) => {
            Err(format!("{size} is too little for any job; give a unit, as in 512m or 8GiB"))
        }
        size => Ok(size),
    }
}

/// `size` in a form that reads back as the same number.
fn exact_size(size: Bytes) -> String {
    let forms = [size.to_string(), format!("{} MiB", size.0 >> 20)];
    let exact = forms.into_iter().find(|form| form.parse() == Ok(size));
    exact.unwrap_or_else(|| format!("{} B", size.0))
}

fn choice<T: Copy>(choices: Choices<T>, text: &str) -> Result<T, String> {
    let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
    found.map(|&(_, choice)| choice).ok_or_else(|| {
        let words: Vec<_> = choices.iter().map(|&(word, _)| word).collect();
        format!("{text:?} is not one of {}", words.join(", "))
    })
}

fn word<T: PartialEq>(choices: Choices<T>, chosen: T) -> Value {
    json!(choices.iter().find(|(_, choice)| *choice == chosen).map(|(word, _)| word))
}

fn switch(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "on" | "yes" | "1" => Ok(true),
        "false" | "off" | "no" | "0" => Ok(false),
        _ => Err(format!("{text:?} is neither true nor false")),
    }
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let advice = "write it like 0.0.0.0:7400 or [::1]:7400";
    text.parse().map_err(|_| format!("{text:?} is not an IP address and a port; {advice}"))
}

fn loopback(text: &str) -> Result<SocketAddr, String> {
    let address = text.parse().ok().filter(|address: &SocketAddr| address.ip().is_loopback());
    address.ok_or_else(|| format!("{text:?} is not on loopback; write it like 127.0.0.1:7401"))
}

fn items(text: &str) -> impl Iterator<Item = &str> {
    // The list may be typed as it is written in the file: `["a:1", "b:2"]`.
    let inner = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    inner.split([',', ' ', '"', '\'']).filter(|item| !item.is_empty())
}

fn exceptions(text: &str) -> Result<Vec<Exception>, String> {
    match items(text).count() {
        ..=MOST_EXCEPTIONS => items(text).map(parsed).collect(),
        count => Err(format!("{count} items are too many; keep {MOST_EXCEPTIONS}")),
    }
}

fn hosts(text: &str) -> Result<Vec<String>, String> {
    let hosts = items(text).map(host).collect::<Result<Vec<_>, _>>()?;
    if hosts.len() > MOST_ANNOUNCED {
        return Err(format!("{} addresses are too many; keep {MOST_ANNOUNCED}", hosts.len()));
    }
    Ok(hosts)
}

fn host(text: &str) -> Result<String, String> {
    let label = |label: &str| {
        !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    let sound = text.len() <= 255
        && text.rsplit_once(':').is_some_and(|(host, port)| {
            port.parse::<u16>().is_ok_and(|port| port != 0)
                && (address(text).is_ok() || host.split('.').all(label))
        });
    let advice = "write it like 203.0.113.7:7400 or desk.example.org:7400";
    sound.then(|| text.into()).ok_or_else(|| format!("{text:?} is not a host and a port; {advice}"))
}

fn image(text: &str) -> Result<String, String> {
    if text.is_empty() || text.chars().any(|c| c.is_whitespace() || steers(c)) {
        return Err(format!("{text:?} does not name an image; write it like python:3.12-slim"));
    }
    Ok(text.into())
}
