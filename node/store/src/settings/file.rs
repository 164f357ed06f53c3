//! `config.toml` itself: read as any editor saves it, and changed with its comments kept.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::PathBuf;

use os::durable;
use protocol::hint;
use protocol::hint::Notice;
use protocol::text::printable;
use toml_edit::{Document, DocumentMut, Item, TableLike, Value};

use super::values::BadValue;
use super::{KEYS, Key, KeyError, MOUNTS, Settings, SettingsError};
use crate::home::Home;

const LARGEST_BYTES: u64 = 1 << 20;

pub(super) fn load(home: &Home) -> Result<Settings, SettingsError> {
    let source = Source::read(home)?;
    let mut settings = Settings::default();
    source.apply(source.parse()?.as_table(), "", &mut settings)?;
    Ok(settings)
}

/// States `key` in the file. Other keys may be wrong, so that this can fix a file step by step.
pub fn set(home: &Home, key: &Key, text: &str) -> Result<(), SettingsError> {
    let mut settings = Settings::default();
    key.put(&mut settings, text)?;
    state(home, key.name, to_toml(key.get(&settings)))
}

/// Offers `folder` as the mount `name`.
pub fn set_mount(home: &Home, name: &str, folder: &str) -> Result<(), SettingsError> {
    load(home).unwrap_or_default().put_mount(name, Some(folder))?;
    state(home, &format!("{MOUNTS}{name}"), folder.into())
}

fn state(home: &Home, name: &str, mut value: Value) -> Result<(), SettingsError> {
    edit(home, |document| {
        let (section, field) = name.rsplit_once('.').unwrap_or(("", name));
        let mut table = document.as_item_mut();
        if !section.is_empty() {
            table = &mut table[section];
            if !table.is_table_like() {
                *table = toml_edit::table();
            }
        }
        if let Some(old) = table.get(field).and_then(Item::as_value) {
            *value.decor_mut() = old.decor().clone();
        }
        table[field] = Item::Value(value);
        Ok(())
    })
}

/// Takes `name` out of the file, where it may stand even though it is no setting.
pub fn unset(home: &Home, name: &str) -> Result<(), SettingsError> {
    edit(home, |document| {
        let mut path = name.split('.');
        let field = path.next_back().unwrap_or_default();
        let table = path.try_fold(document.as_table_mut() as &mut dyn TableLike, |table, step| {
            table.get_mut(step)?.as_table_like_mut()
        });
        let removed = match table {
            Some(table)
                if !(is_section(name) && table.get(field).is_some_and(Item::is_table_like)) =>
            {
                table.remove(field)
            }
            _ => None,
        };
        if removed.is_some() { Ok(()) } else { Key::named(name).map(drop) }
    })
}

fn is_section(name: &str) -> bool {
    let mut names = KEYS.iter().map(|key| key.name).chain([MOUNTS]);
    names.any(|key| key.rsplit_once('.').is_some_and(|(section, _)| section == name))
}

fn edit(
    home: &Home,
    change: impl FnOnce(&mut DocumentMut) -> Result<(), KeyError>,
) -> Result<(), SettingsError> {
    let failed = |source| SettingsError::Io { path: home.config(), source };
    let turn = File::create(home.path().join("config.lock")).map_err(failed)?;
    turn.lock().map_err(failed)?;
    let source = Source::read(home)?;
    let mut document = source.parse()?.into_mut();
    change(&mut document)?;
    let text = document.to_string().replace('\n', source.line_end);
    // The file may be a link into the person's own collection of settings.
    let target = fs::canonicalize(&source.path).unwrap_or(source.path);
    durable::rewrite(&target, text.as_bytes()).map_err(failed)
}

fn to_toml(value: serde_json::Value) -> Value {
    use serde_json::Value as Json;
    match value {
        Json::Bool(on) => on.into(),
        Json::Number(number) => match number.as_i64() {
            Some(whole) => whole.into(),
            None => number.as_f64().unwrap_or_default().into(),
        },
        Json::Array(items) => items.into_iter().map(to_toml).collect(),
        other => other.as_str().unwrap_or_default().into(),
    }
}

/// `value` as a person would type it after `config set`, unless nobody could.
fn as_typed(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.value().clone()),
        Value::Integer(number) => Some(number.value().to_string()),
        Value::Float(number) => Some(number.value().to_string()),
        Value::Boolean(on) => Some(on.value().to_string()),
        Value::Array(items) => {
            Some(items.iter().map(as_typed).collect::<Option<Vec<_>>>()?.join(","))
        }
        Value::Datetime(_) | Value::InlineTable(_) => None,
    }
}

/// The file's text, with plain line ends.
struct Source {
    path: PathBuf,
    text: String,
    line_end: &'static str,
}

impl Source {
    fn read(home: &Home) -> Result<Self, SettingsError> {
        let path = home.config();
        let mut bytes = Vec::new();
        match File::open(&path).and_then(|f| f.take(LARGEST_BYTES + 1).read_to_end(&mut bytes)) {
            Ok(size) if size as u64 > LARGEST_BYTES => {
                return Err(SettingsError::Io { path, source: io::ErrorKind::FileTooLarge.into() });
            }
            Err(source) if source.kind() != io::ErrorKind::NotFound => {
                return Err(SettingsError::Io { path, source });
            }
            _ => {}
        }
        let text = os::text::decode(&bytes).map_err(|error| SettingsError::File {
            path: path.clone(),
            line: error.line(),
            problem: Notice::new(error.to_string(), hint!["save the file as UTF-8"]),
        })?;
        let line_end = if text.contains("\r\n") { "\r\n" } else { "\n" };
        Ok(Self { path, text: text.replace("\r\n", "\n").replace('\r', "\n"), line_end })
    }

    fn parse(&self) -> Result<Document<String>, SettingsError> {
        Document::parse(self.text.clone()).map_err(|error| {
            let at = error.span().unwrap_or_default().start;
            let line = self.text.lines().nth(self.line(at) - 1).unwrap_or_default().trim();
            let cause =
                os::text::explain_lookalike(line).unwrap_or_else(|| printable(error.message()));
            let line = printable(&format!("{line:.80}"));
            self.wrong(at, format!("`{line}` is not TOML: {cause}"))
        })
    }

    fn apply(
        &self,
        table: &dyn TableLike,
        prefix: &str,
        settings: &mut Settings,
    ) -> Result<(), SettingsError> {
        for (field, item) in table.iter() {
            let name = format!("{prefix}{field}");
            let at = table.key(field).and_then(toml_edit::Key::span).unwrap_or_default().start;
            let applied = match (Key::named(&name), item.as_table_like()) {
                _ if prefix == MOUNTS => settings.put_mount(field, item.as_str()),
                (Err(_), Some(inner)) if is_section(&name) || !inner.is_empty() => {
                    self.apply(inner, &format!("{name}."), settings)?;
                    continue;
                }
                (Err(unknown), _) => Err(unknown),
                (Ok(key), _) if field.contains('.') => {
                    Err(KeyError::Value(key.name, BadValue::QuotedKey))
                }
                (Ok(key), _) => {
                    let fits = |value: &&Value| !value.is_array() || key.is_list();
                    match item.as_value().filter(fits).and_then(as_typed) {
                        Some(text) => key.put(settings, &text),
                        None => Err(KeyError::Value(key.name, BadValue::Type(item.type_name()))),
                    }
                }
            };
            applied.map_err(|error| self.wrong(at, Notice::of(&error)))?;
        }
        Ok(())
    }

    fn line(&self, at: usize) -> usize {
        self.text.bytes().take(at).filter(|&byte| byte == b'\n').count() + 1
    }

    fn wrong(&self, at: usize, problem: impl Into<Notice>) -> SettingsError {
        let (path, line) = (self.path.clone(), self.line(at));
        SettingsError::File { path, line, problem: problem.into() }
    }
}
