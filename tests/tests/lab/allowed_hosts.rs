//! `--allow-host`: real clients reach a listed mirror, and all else stays shut.

use pitchin_tests::lab::{Host, Lab, Node, Ran, Running, eventually};

/// The proxy takes these for public addresses. The lab has no way out, so they lead only to its
/// own hosts.
const MIRROR: &str = "11.0.0.1";
const DESK: &str = "11.0.0.2";

/// Makes a wheel, an npm package and a git repository, each of which holds a greeting.
const FILL_MIRROR: &str = r#"
set -e
mkdir -p www/simple/greeting www/npm wheel/greeting-1.dist-info package repository
cd wheel
echo 'print("from pip")' > greeting.py
printf 'Metadata-Version: 2.1\nName: greeting\nVersion: 1\n' > greeting-1.dist-info/METADATA
printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > greeting-1.dist-info/WHEEL
: > greeting-1.dist-info/RECORD
wheel=greeting-1-py3-none-any.whl
python3 -m zipfile -c ../www/simple/greeting/$wheel *
echo "<!DOCTYPE html><a href=\"$wheel\">$wheel</a>" > ../www/simple/greeting/index.html

cd ..
fields='"name": "greeting", "version": "1.0.0"'
echo "{$fields}" > package/package.json
echo 'console.log("from npm")' > package/index.js
tar -czf www/npm/greeting.tgz package
dist='"dist": {"tarball": "http://mirror.test:8080/npm/greeting.tgz"}'
echo "{\"name\": \"greeting\", \"versions\": {\"1.0.0\": {$fields, $dist}}}" > www/npm/greeting

cd repository
git init -q && echo 'from git' > greeting && git add greeting
git -c user.name=Ada -c user.email=ada@example.org commit -q -m Greet
git clone -q --bare . ../www/greeting.git && git -C ../www/greeting.git update-server-info
"#;

const FETCH_FROM_MIRROR: &str = r#"
set -e
mirror=http://mirror.test:8080
python3 -m pip install -q --disable-pip-version-check --retries 0 --target site \
    --trusted-host mirror.test --index-url $mirror/simple/ greeting
python3 site/greeting.py
npm install --loglevel error --no-audit --no-update-notifier --fetch-retries 0 \
    --registry $mirror/npm/ greeting >&2
node node_modules/greeting
git clone -q $mirror/greeting.git
cat greeting/greeting
"#;

/// A worker and a mirror, which each have a public address besides their private one.
fn desk_and_mirror() -> (Node, Host) {
    let lab = Lab::new();
    let (desk, mirror) = (lab.node("desk"), lab.host("mirror"));
    desk.sh(&format!("ip address add {DESK}/24 dev eth0")).ok();
    mirror.sh(&format!("ip address add {MIRROR}/24 dev eth0")).ok();
    let names = format!(
        "127.0.0.1 localhost\n{MIRROR} mirror.test unlisted.test\n{} private.test\n\
         {DESK} desk.test\n",
        mirror.ip()
    );
    desk.write("hosts", names);
    desk.sh("mount --bind hosts /etc/hosts").ok();
    desk.start();
    (desk, mirror)
}

/// Serves the folder `www` at port 8080 of all the addresses of `host`.
fn serve(host: &Host) -> Running {
    host.write("www/page", "reached");
    let server = Running::start(host.command("busybox").args("httpd -f -p 8080 -h www".split(' ')));
    eventually("the server listens", || host.sh("ss -ltn").text().contains(":8080"));
    server
}

#[track_caller]
fn run(desk: &Node, options: &[&str], script: &str) -> Ran {
    desk.run([&["run"][..], options, &["--", "sh", "-c", script]].concat())
}

#[test]
fn pip_npm_and_git_fetch_from_an_allowed_mirror() {
    let (desk, mirror) = desk_and_mirror();
    mirror.sh(FILL_MIRROR).ok();
    let _server = serve(&mirror);
    let fetched = run(&desk, &["--allow-host", "mirror.test"], FETCH_FROM_MIRROR).ok();
    assert_eq!(fetched.text(), "from pip\nfrom npm\nfrom git");
}

#[test]
fn each_probe_is_refused_and_succeeds_with_the_whole_network() {
    let (desk, mirror) = desk_and_mirror();
    let _servers = [serve(&mirror), serve(&desk)];
    let listed = ["mirror.test", "private.test", "desk.test", "localhost"];
    let guarded: Vec<_> = listed.into_iter().flat_map(|host| ["--allow-host", host]).collect();
    // An empty `--noproxy` sends even loopback to the proxy, `-p` asks for a tunnel, and `-i` shows
    // the proxy's answer to that.
    let [plain, tunnel, raw] = ["--noproxy ''", "--noproxy '' -p", "--noproxy '*'"];
    let curl = |how: &str, host: &str| format!("curl -sSi {how} http://{host}:8080/page");
    for how in [plain, tunnel] {
        run(&desk, &guarded, &curl(how, "mirror.test")).ok().prints("reached");
    }

    let private = format!("{}:8080 is not an allowed host", mirror.ip());
    let probes = [
        (plain, "unlisted.test", "blocked unlisted.test:8080"),
        (tunnel, "unlisted.test", "blocked unlisted.test:8080"),
        (tunnel, MIRROR, "not an allowed host"),
        (raw, MIRROR, "curl: (7)"),
        (raw, "127.0.0.1", "curl: (7)"),
        (plain, "127.0.0.1", "not an allowed host"),
        (tunnel, "localhost", "an address of this computer itself"),
        (plain, "desk.test", "an address of this computer itself"),
        (plain, "private.test", private.as_str()),
        (tunnel, "private.test", "a private address"),
    ];
    for (how, host, words) in probes {
        let probe = format!("{} 2>&1", curl(how, host));
        let refused = run(&desk, &guarded, &probe).prints(words);
        assert!(!refused.text().contains("reached"), "{probe}: {refused:?}");
        run(&desk, &["--network"], &probe).ok().prints("reached");
    }
    run(&desk, &guarded, &curl(plain, "unlisted.test")).says("--allow-host unlisted.test:8080");
    run(&desk, &guarded, &curl(plain, "private.test"))
        .says(&format!("--allow-host {}:8080", mirror.ip()));

    let address = mirror.ip().to_string();
    let literally = ["--allow-host", "private.test", "--allow-host", &address];
    run(&desk, &literally, &curl(plain, "private.test")).ok().prints("reached");
}
