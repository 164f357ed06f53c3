//! The table of settings. A new one is a field of [`Settings`] and a row here.

use protocol::credits::Credits;
use protocol::job::{AllowedHost, Isolation, Placement};
use sandbox::{BackendChoice, VmChoice};
use serde_json::{Value, json};

use super::values::*;
use super::{KeyError, MAX_MOUNTS, Settings};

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
    read: fn(&mut Settings, &str) -> Result<(), BadValue>,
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
        name: "cache.size",
        about: "Disk space for inputs that --keep leaves here",
        live: false,
        read: |to, text| size(text).map(|size| to.cache.size = size),
        show: |from| json!(exact_size(from.cache.size)),
    },
    Key {
        name: "cache.total",
        about: "Disk space for all caches together, images included",
        live: true,
        read: |to, text| size(text).map(|size| to.cache.total = Some(size)),
        show: |from| json!(from.cache.total.map(exact_size)),
    },
    Key {
        name: "jobs.placement",
        about: "Whose computers jobs may use: auto or mine",
        live: true,
        read: |to, text| choice(PLACEMENTS, text).map(|choice| to.jobs.placement = choice),
        show: |from| word(PLACEMENTS, from.jobs.placement),
    },
    Key {
        name: "jobs.lenders",
        about: "The only members who may get your jobs; auto is all",
        live: true,
        read: |to, text| members(text).map(|all| to.jobs.lenders = Some(all)),
        show: |from| json!(from.jobs.lenders),
    },
    Key {
        name: "history.jobs",
        about: "How many ended jobs are remembered",
        live: true,
        read: |to, text| count(text, 100..=1_000_000).map(|jobs| to.history_jobs = jobs),
        show: |from| json!(from.history_jobs),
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
        name: "sandbox.spares",
        about: "Whether Docker keeps a container ready for the next job",
        live: false,
        read: |to, text| switch(text).map(|on| to.sandbox.spares = on),
        show: |from| json!(from.sandbox.spares),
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
        name: "power.stay_awake",
        about: "Keep this computer awake while it runs or feeds jobs",
        live: true,
        read: |to, text| switch(text).map(|on| to.stay_awake = on),
        show: |from| json!(from.stay_awake),
    },
    Key {
        name: "lend.enabled",
        about: "Take members' jobs; `pitchin lend on` sets it",
        live: true,
        read: |to, text| switch(text).map(|on| to.lend.enabled = on),
        show: |from| json!(from.lend.enabled),
    },
    Key {
        name: "lend.cpus",
        about: "The most cores lent; auto is half",
        live: true,
        read: |to, text| parsed(text).map(|cpus| to.lend.cpus = Some(cpus)),
        show: |from| from.lend.cpus.map_or(Value::Null, cores),
    },
    Key {
        name: "lend.memory",
        about: "The most memory lent; auto is half",
        live: true,
        read: |to, text| size(text).map(|size| to.lend.memory = Some(size)),
        show: |from| json!(from.lend.memory.map(exact_size)),
    },
    Key {
        name: "lend.disk",
        about: "The most disk space lent; auto is up to 50 GiB",
        live: true,
        read: |to, text| size(text).map(|size| to.lend.disk = Some(size)),
        show: |from| json!(from.lend.disk.map(exact_size)),
    },
    Key {
        name: "lend.gpus",
        about: "The most GPUs lent, or all",
        live: true,
        read: |to, text| gpus(text).map(|gpus| to.lend.gpus = gpus),
        show: |from| if from.lend.gpus == ALL_GPUS { json!("all") } else { json!(from.lend.gpus) },
    },
    Key {
        name: "lend.hours",
        about: "When members' jobs may run, as mon-fri 18:00-08:00; auto is always",
        live: true,
        read: |to, text| parsed(text).map(|hours| to.lend.hours = Some(hours)),
        show: |from| json!(from.lend.hours.as_ref().map(ToString::to_string)),
    },
    Key {
        name: "lend.on_battery",
        about: "Lend on battery too",
        live: true,
        read: |to, text| switch(text).map(|on| to.lend.on_battery = on),
        show: |from| json!(from.lend.on_battery),
    },
    Key {
        name: "lend.max_load",
        about: "Pause while your own load is over this percentage",
        live: true,
        read: |to, text| percent(text).map(|load| to.lend.max_load = load),
        show: |from| json!(from.lend.max_load),
    },
    Key {
        name: "lend.isolation",
        about: "The least that walls in members' jobs: container or vm",
        live: true,
        read: |to, text| choice(ISOLATIONS, text).map(|choice| to.lend.isolation = choice),
        show: |from| word(ISOLATIONS, from.lend.isolation),
    },
    Key {
        name: "lend.soft_limits",
        about: "Lend even where the kernel enforces no limits",
        live: true,
        read: |to, text| switch(text).map(|on| to.lend.soft_limits = on),
        show: |from| json!(from.lend.soft_limits),
    },
    Key {
        name: "lend.host_image",
        about: "Let members' jobs read this computer's system folders",
        live: true,
        read: |to, text| switch(text).map(|on| to.lend.host_image = on),
        show: |from| json!(from.lend.host_image),
    },
    Key {
        name: "lend.registries",
        about: "Where members' images may be pulled from",
        live: true,
        read: |to, text| list(text, MOST_EXCEPTIONS, registry).map(|all| to.lend.registries = all),
        show: |from| json!(from.lend.registries),
    },
    Key {
        name: "lend.trust",
        about: "The most unpaid credits borne from one account; auto is its line",
        live: true,
        read: |to, text| credits(text).map(|trust| to.lend.trust = Some(trust)),
        show: |from| json!(from.lend.trust.map(Credits::to_number)),
    },
    Key {
        name: "lend.blocked",
        about: "Accounts that are refused; `pitchin lend block` adds one",
        live: true,
        read: |to, text| list(text, MOST_BLOCKED, parsed).map(|all| to.lend.blocked = all),
        show: |from| json!(from.lend.blocked),
    },
    Key {
        name: "mcp.daily_credits",
        about: "The most that an assistant may spend in a UTC day",
        live: true,
        read: |to, text| credits(text).map(|daily| to.daily_credits = daily),
        show: |from| json!(from.daily_credits.to_number()),
    },
    Key {
        name: "mcp.allow_hosts",
        about: "The hosts from which an assistant may install packages",
        live: true,
        read: |to, text| list(text, AllowedHost::MAX, parsed).map(|hosts| to.allow_hosts = hosts),
        show: |from| json!(from.allow_hosts),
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
        read: |to, text| {
            list(text, MOST_EXCEPTIONS, parsed).map(|exceptions| to.web.allow = exceptions)
        },
        show: |from| from.web.allow.iter().map(ToString::to_string).collect(),
    },
    Key {
        name: "writable_mounts",
        about: "The names of the mounts that your jobs may also write to",
        live: true,
        read: |to, text| list(text, MAX_MOUNTS, mount_name).map(|all| to.writable_mounts = all),
        show: |from| json!(from.writable_mounts),
    },
];

const PLACEMENTS: Choices<Placement> = &[("auto", Placement::Auto), ("mine", Placement::Mine)];
const ISOLATIONS: Choices<Isolation> =
    &[("container", Isolation::Container), ("vm", Isolation::Vm)];
const BACKENDS: Choices<BackendChoice> = &[
    ("auto", BackendChoice::Auto),
    ("builtin", BackendChoice::Builtin),
    ("engine", BackendChoice::Engine),
];
const VMS: Choices<VmChoice> =
    &[("auto", VmChoice::Auto), ("off", VmChoice::Off), ("emulated", VmChoice::Emulated)];

const MOST_EXCEPTIONS: usize = 64;
const MOST_BLOCKED: usize = 500;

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
        // Of two that are as near, the earlier is the more common.
        let nearest = KEYS.iter().rev().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
        Err(match nearest.filter(|key| likeness(key) >= 0.7) {
            Some(key) => KeyError::Misspelt(name.into(), key.name),
            None => KeyError::Unknown(name.into()),
        })
    }

    /// Its value in `settings`: null where the node works one out.
    pub fn get(&self, settings: &Settings) -> Value {
        (self.show)(settings)
    }

    /// Whether it takes a list. Its default does not always tell, because that may be null.
    pub(super) fn is_list(&self) -> bool {
        let mut emptied = Settings::default();
        self.put(&mut emptied, "").ok();
        self.get(&emptied).is_array()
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
