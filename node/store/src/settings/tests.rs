use std::fs;

use tempfile::TempDir;

use super::*;

const SAMPLE: &str = "\
# The big one.
name = \"büro\"

[capacity]
cpus = 1.5  # leave some for me
memory = \"8g\"
";

fn home_with(bytes: impl AsRef<[u8]>) -> (TempDir, Home) {
    let scratch = tempfile::tempdir().unwrap();
    fs::write(scratch.path().join("config.toml"), bytes).unwrap();
    let home = Home::open(scratch.path()).unwrap();
    (scratch, home)
}

fn read(bytes: impl AsRef<[u8]>) -> Result<Settings, String> {
    Settings::load(&home_with(bytes).1).map_err(|error| error.to_string())
}

fn put(home: &Home, name: &str, text: &str) {
    set(home, Key::named(name).unwrap(), text).unwrap();
}

#[test]
fn the_file_is_read_however_it_was_saved() {
    let clean = read(SAMPLE).unwrap();
    assert_eq!(clean.name, "büro");
    assert_eq!(
        (clean.capacity.cpus, clean.capacity.memory),
        (Some(Cpus(1500)), Some(Bytes::gib(8)))
    );
    let windows = format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n"));
    let forms = [
        windows.clone().into_bytes(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        SAMPLE.replace('\n', "\r").into_bytes(),
    ];
    for form in forms {
        assert_eq!(read(form).as_ref(), Ok(&clean));
    }
}

#[test]
fn each_refusal_names_its_line_and_cause() {
    let cases: [(&[u8], &str); 12] = [
        (
            b"\n[capacity]\ncpu = 2",
            r#"line 3: there is no setting "capacity.cpu"; did you mean capacity.cpus?"#,
        ),
        (b"[capacity]\nname = 'a'", "did you mean name?"),
        (b"[colours]", "line 1: there is no setting \"colours\""),
        (b"capacity.memory = 8", "capacity.memory: 8 B is too little"),
        (b"capacity.cpus = -1", "\"-1\" is not a number of cores"),
        (b"name = ['a', 'b']", "name: it takes no array"),
        (b"sandbox.vm = 'on'", "not one of auto, off, emulated"),
        (b"network.announce = ['desk']", "\"desk\" is not a host and a port"),
        (b"name =\xc2\xa0'a'", "it holds \\u{a0}"),
        (b"\nname = desk", "line 2: `name = desk` is not TOML"),
        (b"\nname = 'b\xfcro'", "line 2: this is not UTF-8"),
        (b"#\0\n\0", "UTF-16 without a byte order mark"),
    ];
    for (file, expected) in cases {
        let refusal = read(file).unwrap_err();
        assert!(refusal.contains(expected), "{refusal}");
    }
}

#[test]
fn a_change_keeps_comments_and_line_ends() {
    let (_scratch, home) = home_with(SAMPLE.replace('\n', "\r\n"));
    put(&home, "capacity.cpus", "4");
    put(&home, "network.mdns", "off");
    unset(&home, "capacity.memory").unwrap();
    let expected =
        SAMPLE.replace("1.5", "4").replace("memory = \"8g\"\n", "\n[network]\nmdns = false\n");
    assert_eq!(fs::read_to_string(home.config()).unwrap(), expected.replace('\n', "\r\n"));
}

#[test]
fn every_key_reads_back_what_was_set() {
    let typed = [
        "123",
        "0.25",
        "1025m",
        "1234567",
        "3g",
        "4g",
        "5g",
        "MINE",
        "bob, Carol Ann",
        "500",
        "[::1]:9",
        "a.example:1, [::1]:2",
        "no",
        "yes",
        "true",
        "engine",
        "unix:///engine.sock",
        "runsc",
        "no",
        "off",
        "py:3",
        "js:22",
        "127.0.0.1:7401",
        "off",
        "on",
        "2",
        "3g",
        "4g",
        "all",
        "mon-fri 22-7, sat,sun 0-24",
        "on",
        "50%",
        "vm",
        "on",
        "on",
        "registry.example:5000",
        "12.5",
        &"ab".repeat(32),
        "0",
        "*.a.example, 10.0.0.5:8080",
        "on",
        "[::1]:80, 10.0.0.0/8, nas",
        "scans, results",
    ];
    assert_eq!(typed.len(), KEYS.len());
    let (_scratch, home) = home_with("");
    let mut expected = Settings::default();
    for (key, text) in KEYS.iter().zip(typed) {
        put(&home, key.name, text);
        key.put(&mut expected, text).unwrap();
        assert_ne!(key.get(&expected), key.get(&Settings::default()), "{}", key.name);
    }
    assert_eq!(Settings::load(&home).unwrap(), expected);
}

#[test]
fn a_wrong_file_can_be_fixed_key_by_key() {
    let (_scratch, home) = home_with("colour = 'red'\ncapacity = { cpus = 'many' }\nnetwork = 3");
    unset(&home, "colour").unwrap();
    put(&home, "capacity.cpus", "2");
    put(&home, "network.mdns", "true");
    assert!(unset(&home, "colour").is_err());
    assert!(unset(&home, "capacity").is_err());
    assert_eq!(Settings::load(&home).unwrap().capacity.cpus, Some(Cpus::cores(2)));
}
