//! One computer: its network, mounts, user and working folder, and the faults of its cable.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::net::Ipv4Addr;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU8, Ordering};

use super::cgroups::Cgroups;
use super::{Lab, Ran, binary, process};

/// Ordinary users are this plus their host's number: ids that no account has.
const FIRST_USER: u32 = 64_000;
const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// A computer in a [`Lab`]. Its commands get a clean environment, with `pitchin` on the `PATH`.
#[derive(Debug)]
pub struct Host {
    name: String,
    number: u8,
    last_octet: AtomicU8,
    user: u32,
    folder: PathBuf,
    env: Mutex<BTreeMap<String, OsString>>,
    holder: Child,
    /// For the node that [`super::Node::start`] starts, which must have one to itself.
    pub(super) service: Cgroups,
    /// For all that the user runs.
    pub(super) session: Cgroups,
    lab: Lab,
}

impl Host {
    pub(super) fn new(lab: Lab, name: &str, number: u8, ordinary: bool) -> Self {
        let user = if ordinary { FIRST_USER + u32::from(number) } else { 0 };
        let folder = lab.folder().join(format!("host{number}"));
        for path in ["", "bin", "user", "work"].map(|name| folder.join(name)) {
            fs::create_dir(&path).expect("a folder for the host");
            fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).expect("its mode");
            chown(path, Some(user), Some(user)).expect("its owner");
        }
        let cgroup = |role| lab.0.cgroups.child(&format!("{role}{number}")).create().clone();
        let (service, session) = (cgroup("service"), cgroup("session"));
        service.delegate(user);

        let mut holder = cgroup("holder").command("unshare");
        holder.args([
            "--net",
            "--mount",
            "--uts",
            "sh",
            "-c",
            include_str!("host.sh"),
            "host",
            name,
        ]);
        holder.args([number.to_string(), lab.0.janitor.id().to_string()]).args([binary(), &folder]);
        let holder = process::start_holder(holder, "a host's namespaces");

        let env = [
            ("PATH", format!("{}/bin:{SYSTEM_PATH}", folder.display()).into()),
            ("HOME", folder.join("user").into()),
            ("PITCHIN_HOME", folder.join("home").into()),
            ("LANG", "C.UTF-8".into()),
            // No test may find the engine of the person who runs it.
            ("DOCKER_HOST", format!("unix://{}/none.sock", folder.display()).into()),
        ];
        let log = std::env::var_os("PITCHIN_LOG").map(|filter| ("PITCHIN_LOG", filter));
        let env = env.into_iter().chain(log).map(|(name, value)| (name.into(), value));
        let (env, last_octet) = (Mutex::new(env.collect()), number.into());
        Self {
            name: name.into(),
            number,
            last_octet,
            user,
            folder,
            env,
            holder,
            service,
            session,
            lab,
        }
    }

    /// Its host name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its address, on `eth0`.
    pub fn ip(&self) -> Ipv4Addr {
        Ipv4Addr::new(10, 77, 0, self.last_octet.load(Ordering::Relaxed))
    }

    /// The id of its user, and of that user's group.
    pub fn user(&self) -> u32 {
        self.user
    }

    /// The working folder of its commands.
    pub fn dir(&self) -> PathBuf {
        self.folder.join("work")
    }

    /// `PITCHIN_HOME`.
    pub fn home(&self) -> PathBuf {
        self.env.lock().expect("the environment")["PITCHIN_HOME"].clone().into()
    }

    /// `path`, absolute or from [`Self::dir`], as the test must name it to see this host's mounts.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        let absolute = self.dir().join(path);
        self.proc("root").join(absolute.strip_prefix("/").expect("an absolute path"))
    }

    /// Sets a variable for every later command, and for a node that is started later.
    pub fn env(&self, name: &str, value: impl AsRef<OsStr>) -> &Self {
        self.env.lock().expect("the environment").insert(name.into(), value.as_ref().into());
        self
    }

    /// Makes a file of the user's, and the folders above it.
    pub fn write(&self, path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
        let path = self.path(path);
        let new: Vec<_> = path.ancestors().take_while(|path| !path.exists()).collect();
        fs::create_dir_all(path.parent().expect("a folder")).expect("a folder");
        fs::write(&path, bytes).expect("a file");
        for path in new {
            chown(path, Some(self.user), Some(self.user)).expect("its owner");
        }
    }

    /// A file's text.
    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        match fs::read(self.path(&path)) {
            Ok(bytes) => String::from_utf8_lossy(&bytes).into(),
            Err(error) => panic!("{} has no {:?}: {error}", self.name, path.as_ref()),
        }
    }

    /// `program`, as the user, in the working folder, with no input.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        self.command_in(&self.session, self.user, program)
    }

    /// The same as root.
    pub fn root_command(&self, program: impl AsRef<OsStr>) -> Command {
        self.command_in(&self.session, 0, program)
    }

    /// Runs a bash script as the user.
    #[track_caller]
    pub fn sh(&self, script: &str) -> Ran {
        Ran::of(self.command("bash").args(["-c", script]))
    }

    /// Puts an empty disk of `size`, such as `8m`, at `folder`. Only [`Self::path`] leads there.
    pub fn mount_disk(&self, folder: impl AsRef<Path>, size: &str) {
        let options = format!("size={size},mode=755,uid={0},gid={0}", self.user);
        let script = r#"mkdir -p "$2" && mount -t tmpfs -o "$1" tmpfs "$2""#;
        Ran::of(self.root_command("sh").args(["-c", script, "sh", &options]).arg(folder.as_ref()))
            .ok();
    }

    /// Drops all of its packets in silence, until [`Self::plug`].
    pub fn unplug(&self) {
        self.at_switch("ip link set PORT nomaster");
    }

    /// Undoes [`Self::unplug`].
    pub fn plug(&self) {
        self.at_switch("ip link set PORT master br0");
    }

    /// Drops in silence all between this host and `other`, until [`Self::heal`].
    pub fn partition_from(&self, other: &Self) {
        // A packet that is dropped on its way out fails at once, so each end drops what arrives.
        for (host, from) in [(self, other), (other, self)] {
            let chain = format!("type filter hook input priority 0; ip saddr {} drop;", from.ip());
            host.as_root(&format!(
                "nft 'table ip from{} {{ chain input {{ {chain} }}; }}'",
                from.number
            ));
        }
    }

    /// Undoes [`Self::partition_from`].
    pub fn heal(&self, other: &Self) {
        for (host, from) in [(self, other), (other, self)] {
            host.as_root(&format!("nft delete table ip from{}", from.number));
        }
    }

    /// Drops at random this percentage of the packets that arrive on its cable, from now on.
    pub fn lose_packets(&self, percent: u8) {
        let rule = format!("iifname eth0 numgen random mod 100 < {percent} counter drop;");
        let chain = format!("type filter hook input priority 0; {rule}");
        self.as_root(&format!("nft 'table ip loss {{ chain input {{ {chain} }}; }}'"));
    }

    /// How many [`Self::lose_packets`] has dropped.
    pub fn packets_lost(&self) -> u64 {
        let table = Ran::of(self.root_command("nft").args(["list", "table", "ip", "loss"])).text();
        let count = table.split_whitespace().skip_while(|word| *word != "packets").nth(1);
        count.and_then(|count| count.parse().ok()).expect("a count")
    }

    /// Holds each direction of its cable to `rate`, such as `8mbit`.
    pub fn limit_rate(&self, rate: &str) {
        let limit = format!("root tbf rate {rate} burst 128kb latency 100ms");
        self.as_root(&format!("tc qdisc replace dev eth0 {limit}"));
        self.at_switch(&format!("tc qdisc replace dev PORT {limit}"));
    }

    /// Undoes [`Self::limit_rate`].
    pub fn unlimit_rate(&self) {
        self.as_root("tc qdisc delete dev eth0 root");
        self.at_switch("tc qdisc delete dev PORT root");
    }

    /// Delays each direction of its cable by `milliseconds`, for as long as the lab lasts. Not every
    /// kernel has netem, so the packets pass through VDE's `wirefilter`.
    pub fn delay(&self, milliseconds: u32) {
        self.at_switch(&format!(
            "for end in near far; do ip tuntap add dev PORT$end mode tap; done
            dpipe vde_plug tap://PORTnear = wirefilter -d {milliseconds} = vde_plug tap://PORTfar \
                </dev/null >/dev/null 2>&1 &
            ip link add name PORTslow up type bridge mcast_snooping 0
            ip link set dev PORTfar master br0 up
            ip link set dev PORTnear master PORTslow up
            ip link set dev PORT master PORTslow"
        ));
    }

    /// Gives it another address in place of its own.
    pub fn change_address(&self) {
        let old = self.ip();
        self.last_octet.fetch_xor(128, Ordering::Relaxed);
        let change = format!(
            "ip address delete {old}/24 dev eth0; ip address add {}/24 dev eth0",
            self.ip()
        );
        self.as_root(&format!("{change}; ip route replace 224.0.0.0/4 dev eth0"));
    }

    /// The bytes that it has put on its cable.
    pub fn bytes_sent(&self) -> u64 {
        let table = fs::read_to_string(self.proc("net/dev")).expect("the host's counters");
        let row = table.lines().find_map(|line| line.trim().strip_prefix("eth0:"));
        row.and_then(|row| row.split_whitespace().nth(8)?.parse().ok()).expect("a count")
    }

    pub(super) fn proc(&self, file: &str) -> PathBuf {
        format!("/proc/{}/{file}", self.holder.id()).into()
    }

    /// Each step replaces the last, so the child's id is that of `program`.
    pub(super) fn command_in(
        &self,
        cgroup: &Cgroups,
        user: u32,
        program: impl AsRef<OsStr>,
    ) -> Command {
        let mut command = cgroup.command("nsenter");
        command.args(["--net", "--mount", "--uts", "--target", &self.holder.id().to_string()]);
        command.args([format!("--setuid={user}"), format!("--setgid={user}")]);
        // A test that is run in the background of a script inherits a Ctrl-C that is ignored.
        command.args(["env", "--default-signal", "--chdir"]).arg(self.dir()).arg(program);
        command.env_clear().envs(&*self.env.lock().expect("the environment")).stdin(Stdio::null());
        command
    }

    pub(super) fn as_root(&self, script: &str) {
        Ran::of(self.root_command("sh").args(["-ec", script])).ok();
    }

    pub(super) fn at_switch(&self, script: &str) {
        let script = script.replace("PORT", &format!("port{}", self.number));
        Ran::of(self.lab.command("sh").args(["-ec", &script])).ok();
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.holder.wait().ok();
    }
}
