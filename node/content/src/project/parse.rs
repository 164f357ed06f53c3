//! Reads the text of a `pitchin.toml`.

use std::fmt::Display;
use std::ops::Range;
use std::str::FromStr;

use protocol::files::TreePath;
use protocol::hint;
use protocol::hint::Notice;
use protocol::image::Name;
use protocol::text::printable;
use toml_edit::{Document, Item, Key, Value};

use super::Config;

const KEYS: [&str; 13] = [
    "image",
    "setup",
    "setup_files",
    "env",
    "include",
    "exclude",
    "allow_hosts",
    "ports",
    "mounts",
    "cpus",
    "memory",
    "gpus",
    "on",
];

/// What is wrong with the file, and where.
#[derive(Debug)]
pub struct Mistake {
    /// From 1.
    pub line: usize,
    pub problem: Notice,
}

pub fn parse(bytes: &[u8]) -> Result<Config, Mistake> {
    let text = os::text::decode(bytes).map_err(|error| Mistake {
        line: error.line(),
        problem: Notice::new(error.to_string(), hint!["save the file as UTF-8"]),
    })?;
    // A script in a multi-line string must not get carriage returns either.
    let text = text.replace("\r\n", "\n");
    let line_of = |span: Option<Range<usize>>| {
        let before = text.bytes().take(span.unwrap_or_default().start);
        before.filter(|&byte| byte == b'\n').count() + 1
    };
    let document = Document::parse(text.as_str()).map_err(|error| {
        let line = line_of(error.span());
        let lookalike = text.lines().nth(line - 1).and_then(os::text::explain_lookalike);
        let cause = lookalike.unwrap_or_else(|| printable(error.message()));
        Mistake { line, problem: format!("this is not TOML: {cause}").into() }
    })?;
    let (table, mut config) = (document.as_table(), Config::default());
    for (key, item) in table.iter() {
        let line = line_of(table.key(key).and_then(Key::span));
        set(&mut config, key, item).map_err(|problem| Mistake { line, problem })?;
    }
    if config.privileges.setup.is_none() && !config.privileges.setup_files.is_empty() {
        let line = line_of(table.key("setup_files").and_then(Key::span));
        let problem = Notice::new("setup_files has no step to read them", hint!["set setup too"]);
        return Err(Mistake { line, problem });
    }
    Ok(config)
}

fn set(config: &mut Config, key: &str, item: &Item) -> Result<(), Notice> {
    let privileges = &mut config.privileges;
    let outcome = match key {
        "image" => one(item, string).map(|it| {
            if Name::states_registry(&it) {
                privileges.image = Some(it);
            } else {
                config.image = Some(it);
            }
        }),
        "setup" => one(item, string).map(|it| privileges.setup = Some(it)),
        "setup_files" => list(item, path).map(|it| privileges.setup_files = it),
        "env" => set_env(config, item),
        "include" => list(item, glob).map(|it| privileges.include = it),
        "exclude" => list(item, glob).map(|it| config.exclude = it),
        "allow_hosts" => list(item, parsed).map(|it| privileges.allow_hosts = it),
        "ports" => list(item, parsed).map(|it| privileges.ports = it),
        "mounts" => list(item, parsed).map(|it| privileges.mounts = it),
        "cpus" => one(item, parsed).map(|it| config.wants.cpus = Some(it)),
        "memory" => one(item, parsed).map(|it| config.wants.memory = Some(it)),
        "gpus" => one(item, count).map(|it| config.wants.gpus = Some(it)),
        "on" => one(item, string).map(|it| config.on = Some(it)),
        _ => return Err(unknown(key)),
    };
    outcome.map_err(|problem| problem.about(key))
}

fn unknown(typed: &str) -> Notice {
    let likeness = |key: &str| strsim::normalized_damerau_levenshtein(key, &typed.to_lowercase());
    let nearest = KEYS.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    let advice = match nearest.filter(|key| likeness(key) >= 0.6) {
        Some(key) => format!("did you mean {key}?"),
        None => format!("the keys are {}", KEYS.join(", ")),
    };
    Notice::new(format!("there is no key {typed:?}"), hint![advice])
}

/// Takes a list of `NAME=VALUE` and `NAME`, or a table of values and `{ pass = true }`.
fn set_env(config: &mut Config, item: &Item) -> Result<(), Notice> {
    let variables = match item.as_table_like() {
        Some(table) => {
            let entry = |(name, item): (&str, &Item)| match variable_value(item) {
                Ok(value) => Ok((name.to_owned(), value)),
                Err(problem) => Err(problem.about(printable(name))),
            };
            table.iter().map(entry).collect::<Result<Vec<_>, Notice>>()?
        }
        None => list(item, variable)?,
    };
    for (name, value) in variables {
        if name.is_empty() || name.contains(['=', '\0']) {
            return Err(format!("{name:?} cannot name a variable").into());
        }
        if let Some(value) = value {
            config.env.insert(name, value);
        } else {
            config.privileges.passed_variables.push(name);
        }
    }
    Ok(())
}

/// A name, and its value unless that is passed through.
fn variable(value: &Value) -> Result<(String, Option<String>), Notice> {
    let text = string(value)?;
    Ok(match text.split_once('=') {
        Some((name, value)) => (name.into(), Some(value.into())),
        None => (text, None),
    })
}

/// The value, unless it is passed through.
fn variable_value(item: &Item) -> Result<Option<String>, Notice> {
    let is_passed = item.as_table_like().is_some_and(|table| {
        table.len() == 1 && table.get("pass").and_then(Item::as_bool) == Some(true)
    });
    match item.as_value() {
        _ if is_passed => Ok(None),
        Some(Value::String(text)) => Ok(Some(text.value().clone())),
        Some(Value::Integer(number)) => Ok(Some(number.value().to_string())),
        Some(Value::Boolean(on)) => Ok(Some(on.value().to_string())),
        _ => Err(Notice::new(
            expected("a string", item.type_name()).text,
            hint![
                "put the value in quotes, or write { pass = true } to pass your own value through"
            ],
        )),
    }
}

fn one<T>(item: &Item, read: fn(&Value) -> Result<T, Notice>) -> Result<T, Notice> {
    read(item.as_value().ok_or_else(|| expected("a single value", item.type_name()))?)
}

fn list<T>(item: &Item, read: fn(&Value) -> Result<T, Notice>) -> Result<Vec<T>, Notice> {
    let values = item.as_array().ok_or_else(|| expected("a list in [ ]", item.type_name()))?;
    values.iter().map(read).collect()
}

fn string(value: &Value) -> Result<String, Notice> {
    value.as_str().map(String::from).ok_or_else(|| expected("a string", value.type_name()))
}

fn count(value: &Value) -> Result<u32, Notice> {
    parsed(value).map_err(|_| "expected a whole number, 0 or more".into())
}

/// Reads a string or a number in the same way as the option of that name.
fn parsed<T: FromStr<Err: Display>>(value: &Value) -> Result<T, Notice> {
    let text = match value {
        Value::Integer(number) => number.value().to_string(),
        Value::Float(number) => number.value().to_string(),
        other => string(other)?,
    };
    text.parse::<T>().map_err(|error| error.to_string().into())
}

/// A path in the project, in its plainest form.
fn path(value: &Value) -> Result<String, Notice> {
    let text = string(value)?;
    let path = TreePath::typed(text.as_bytes()).ok().filter(|path| !path.is_root());
    path.map(|path| path.to_text()).ok_or_else(|| outside(&text))
}

fn glob(value: &Value) -> Result<String, Notice> {
    let text = string(value)?;
    if text.split(['/', '\\']).any(|name| name == "..") { Err(outside(&text)) } else { Ok(text) }
}

fn outside(text: &str) -> Notice {
    Notice::new(
        format!("{text:?} is not a path inside the project"),
        hint!["write it relative to the folder of pitchin.toml, with no `..`"],
    )
}

fn expected(wanted: &str, found: &str) -> Notice {
    format!("expected {wanted}, found {found}").into()
}

#[cfg(test)]
mod tests {
    use protocol::units::{Bytes, Cpus};

    use super::*;

    #[test]
    fn every_key_is_read_from_a_file_that_windows_saved() {
        let text = "\u{feff}image = 'rust:1'\nsetup = '''\na\nb'''\nsetup_files = ['./a//b']\n\
            env = ['A=b=c', 'TOKEN']\ninclude = ['*.csv']\nexclude = ['/big']\n\
            allow_hosts = ['*.a.org']\nports = [80, '0:81']\nmounts = ['data:/d:rw']\n\
            cpus = 0.5\nmemory = '2g'\ngpus = 1\non = 'desk'\n";
        let config = parse(text.replace('\n', "\r\n").as_bytes()).unwrap();
        let privileges = config.privileges.by_key().into_iter();
        let privileges = privileges.map(|(key, values)| format!("{key} {}", values.join(" ")));
        assert_eq!(
            privileges.collect::<Vec<_>>(),
            [
                "include *.csv",
                "setup a\nb",
                "setup_files a/b",
                "allow_hosts *.a.org",
                "ports 80 0:81",
                "mounts data:/d:rw",
                "env TOKEN"
            ]
        );
        assert_eq!([config.image.unwrap(), config.on.unwrap()], ["rust:1", "desk"]);
        assert_eq!(config.exclude, ["/big"]);
        assert_eq!(config.env["A"], "b=c");
        assert_eq!(config.wants.cpus, Some(Cpus(500)));
        assert_eq!(config.wants.memory, Some(Bytes::gib(2)));
        assert_eq!(config.wants.gpus, Some(1));
    }

    #[test]
    fn a_table_of_variables_means_the_same_as_a_list() {
        let table = parse(b"[env]\nA = 'x'\nB = 1\nC = true\nD = { pass = true }").unwrap();
        assert_eq!(table, parse(b"env = ['A=x', 'B=1', 'C=true', 'D']").unwrap());
    }

    #[test]
    fn each_mistake_is_named_with_its_line() {
        for (text, expected) in [
            ("allow-host = []", "did you mean allow_hosts?"),
            ("network = true", "the keys are image, setup"),
            ("image = ", "this is not TOML"),
            ("image = “a”", "not a plain space or quote"),
            ("image = 3", "image: expected a string, found integer"),
            ("ports = 80", "ports: expected a list"),
            ("ports = [0]", "is not PORT or LOCAL:PORT"),
            ("memory = 'lots'", "512m"),
            ("gpus = -1", "a whole number"),
            ("env = { A = 3.10 }", "env: A: expected a string"),
            ("env = ['=a']", "cannot name a variable"),
            ("include = ['a/../../b']", "not a path inside the project"),
            ("setup_files = ['../key']", "not a path inside the project"),
            ("setup_files = ['/etc/passwd']", "not a path inside the project"),
            ("setup_files = ['a']", "set setup too"),
        ] {
            let Mistake { line, problem } = parse(format!("# A\n{text}").as_bytes()).unwrap_err();
            assert!(line == 2 && format!("{problem:?}").contains(expected), "{line}: {problem:?}");
        }
    }
}
