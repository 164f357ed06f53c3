//! The person's own task, from its file. `docs/tasks.md` has the format. These calls block.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use api::batches::Inputs;
use api::builtin::Words;
use api::jobs::{Input, Language, Submit, Terms};
use api::schema::Schema;
use api::{Error, ErrorKind, schema};
use content::files::Files;
use protocol::job::{Attachment, Isolation, Placement, Wants};
use protocol::template::{Command, Text, candidates};
use protocol::units::{Bytes, Cpus, parse_duration};
use serde::Deserialize;
use serde_json::{Value, json};

use super::asker::{Asker, in_job};
use super::builtin::{give_program, out};
use super::error::TaskFileError;
use super::input::{Declared, Kind};

const MAX_FILE: Bytes = Bytes(256 << 10);
/// The input that every such task has. No declared one has a capital letter.
const OUTPUT_FOLDER: &str = "outputFolder";

/// A task file that has been checked.
#[derive(Debug)]
pub struct Own {
    /// Its file's name, without the ending.
    pub id: String,
    /// Its file.
    pub path: PathBuf,
    file: File,
    wants: Wants,
    command: Command,
    /// The placeholders: each input's name, and `NAME.stem` after that of a file.
    names: Vec<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    description: String,
    image: Option<String>,
    command: Option<Words>,
    language: Option<Language>,
    code: Option<String>,
    args: Vec<String>,
    setup: Option<String>,
    network: bool,
    deterministic: bool,
    isolation: Isolation,
    placement: Option<Placement>,
    on: Option<String>,
    via: Option<String>,
    env: BTreeMap<String, String>,
    files: BTreeMap<String, String>,
    mounts: BTreeMap<String, String>,
    caches: BTreeMap<String, String>,
    resources: Resources,
    inputs: BTreeMap<String, Declared>,
}

/// Amounts are written as on the command line, with or without quotes.
#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Resources {
    cpus: Option<Value>,
    memory: Option<Value>,
    disk: Option<Value>,
    gpus: Option<u32>,
    timeout: Option<Value>,
}

impl Own {
    /// The error says what is wrong with the file.
    pub(super) fn read(id: &str, path: &Path) -> Result<Self, TaskFileError> {
        let file = File::read(path)?;
        let mut names = Vec::new();
        for (name, input) in &file.inputs {
            let is_plain = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-');
            if name.is_empty() || !name.bytes().all(is_plain) {
                return Err(TaskFileError::InputName(name.clone()));
            }
            input.check().map_err(|why| TaskFileError::Input(name.clone(), why))?;
            names.push(name.clone());
            names.extend((input.kind == Kind::File).then(|| format!("{name}.stem")));
        }
        let words = file.words()?;
        check_spelling(words.iter().chain(file.env.values()), &names)?;
        let fixed = file.image.iter().chain(&file.setup).chain(file.files.values());
        if fixed.into_iter().any(|text| Text::new(text, &names).uses().next().is_some()) {
            return Err(TaskFileError::FixedPlaceholder);
        }
        file.files.keys().try_for_each(|place| in_job(place).map(drop))?;
        let command = Command::new(&words, &names)?;
        let wants = file.resources.wants()?;
        Ok(Self { id: id.into(), path: path.into(), file, wants, command, names })
    }

    pub(super) fn description(&self) -> &str {
        self.file.description.trim()
    }

    /// The computer that the person's batches of it are handed to.
    pub fn via(&self) -> Option<&str> {
        self.file.via.as_deref()
    }

    /// Whether it runs only on the person's own computers.
    pub fn stays_home(&self) -> bool {
        let File { network, setup, placement, on, mounts, caches, .. } = &self.file;
        *network
            || !mounts.is_empty()
            || !caches.is_empty()
            || setup.is_some()
            || on.is_some()
            || *placement == Some(Placement::Mine)
    }

    pub(super) fn schema(&self) -> Schema {
        let inputs = || self.file.inputs.iter();
        let mut properties: Schema =
            inputs().map(|(name, it)| (name.clone(), it.schema())).collect();
        let about = "An absolute path in an allowed folder, where outputs are saved. Without it, \
                     they go to the file store.";
        properties.insert(OUTPUT_FOLDER.into(), json!({ "type": "string", "description": about }));
        let mut required: Vec<_> = inputs().filter(|(_, it)| it.default.is_none()).collect();
        // The path of `--each` fills the first that is required.
        required.sort_by_key(|(_, input)| input.kind != Kind::File);
        Schema::from_iter([
            ("type".into(), "object".into()),
            ("properties".into(), properties.into()),
            ("required".into(), required.into_iter().map(|(name, _)| name.as_str()).collect()),
            ("additionalProperties".into(), false.into()),
        ])
    }

    pub(super) fn job(
        &self,
        inputs: Inputs,
        asker: &Asker,
        store: &Files,
    ) -> Result<Submit, Error> {
        let Self { file, names, .. } = self;
        let is_known = |name: &&String| file.inputs.contains_key(*name) || *name == OUTPUT_FOLDER;
        if let Some(unknown) = inputs.keys().find(|name| !is_known(name)) {
            let known = file.inputs.keys().cloned().collect::<Vec<_>>().join(", ");
            return Err(self.refusal(format_args!("it has no input {unknown:?}, only: {known}")));
        }
        let folder = Option::deserialize(inputs.get(OUTPUT_FOLDER).unwrap_or(&Value::Null));
        let folder = folder.map_err(|why| self.refusal(format_args!("{OUTPUT_FOLDER}: {why}")))?;
        let (values, mut files) = self.values(&inputs, asker, store)?;
        let beside = Asker::Person(self.path.with_file_name(""));
        for (place, source) in &file.files {
            files.push(beside.input(source, in_job(place)?)?);
        }
        let env =
            file.env.iter().map(|(k, text)| (k.clone(), Text::new(text, names).render(&values)));
        let (placement, on) = (file.placement, file.on.clone());
        let mut job = Submit {
            image: file.image.clone(),
            setup: file.setup.clone(),
            command: self.command.render(&values).map_err(|why| self.refusal(why))?,
            env: env.collect(),
            files,
            terms: Terms { wants: self.wants, placement, on, ..Terms::default() },
            isolation: file.isolation,
            network: file.network,
            mounts: attachments(&file.mounts),
            caches: attachments(&file.caches),
            deterministic: file.deterministic,
            ..Submit::new(out(folder))
        };
        if let Some((language, code)) = file.language.zip(file.code.as_deref()) {
            give_program(&mut job, language, "pitchin_main", code, store)?;
        }
        Ok(job)
    }

    /// The text of each placeholder, and the files that the inputs name.
    fn values(
        &self,
        inputs: &Inputs,
        asker: &Asker,
        store: &Files,
    ) -> Result<(Vec<String>, Vec<Input>), Error> {
        let (mut values, mut files) = (Vec::new(), Vec::new());
        for (name, declared) in &self.file.inputs {
            let value = inputs.get(name).or(declared.default.as_ref());
            let value = value.ok_or_else(|| self.refusal(format_args!("{name} is required")))?;
            let text =
                declared.text(value).map_err(|e| self.refusal(format_args!("{name}: {e}")))?;
            if declared.kind != Kind::File {
                values.push(text);
                continue;
            }
            let called = match (text.parse(), Path::new(&text).file_name()) {
                (Ok(id), _) => store.info(id)?.name,
                (_, Some(last)) => last.to_string_lossy().into(),
                _ => return Err(ErrorKind::Input.because(format_args!("{text:?} names no file"))),
            };
            // In a folder of its own, a file can pass neither for an option nor for a module.
            let place = format!("in/{name}/{called}");
            files.push(asker.input(&text, place.clone().into())?);
            let stem = Path::new(&called).file_stem().unwrap_or_default().to_string_lossy();
            values.extend([place, stem.into()]);
        }
        Ok((values, files))
    }

    fn refusal(&self, why: impl Display) -> Error {
        schema::refusal(format_args!("{}: {why}", self.id))
    }
}

/// From each name and its place.
fn attachments(stated: &BTreeMap<String, String>) -> Vec<Attachment> {
    stated.iter().map(|(name, place)| Attachment::at(name, place)).collect()
}

impl File {
    fn read(path: &Path) -> Result<Self, TaskFileError> {
        let metadata = fs::metadata(path)?;
        if !metadata.is_file() || Bytes(metadata.len()) > MAX_FILE {
            return Err(TaskFileError::TooLarge(MAX_FILE));
        }
        let bytes = fs::read(path)?;
        let text = os::text::decode(&bytes).map_err(|error| TaskFileError::Syntax {
            line: error.line(),
            problem: format!("{error}; save it as UTF-8"),
        })?;
        // A script with the line ends of Windows would not run.
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        toml_edit::de::from_str(&text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            let why = error.message().trim().replace("a JSON number", "a number, with no quotes");
            let index = before.matches('\n').count();
            let lookalike = text.lines().nth(index).and_then(os::text::explain_lookalike);
            let is_toml = text.parse::<toml_edit::DocumentMut>().is_ok();
            TaskFileError::Syntax {
                line: index + 1,
                problem: lookalike.filter(|_| !is_toml).unwrap_or(why),
            }
        })
    }

    /// The command, or the arguments of the code.
    fn words(&self) -> Result<Vec<String>, TaskFileError> {
        match (&self.command, self.language, &self.code) {
            (Some(command), None, None) if self.args.is_empty() => Ok(command.clone().into()),
            (None, Some(_), Some(_)) if self.image.is_none() => Ok(self.args.clone()),
            _ => Err(TaskFileError::NoProgram),
        }
    }
}

impl Resources {
    fn wants(&self) -> Result<Wants, TaskFileError> {
        let wants = Wants {
            cpus: amount("cpus", &self.cpus, Cpus::from_str)?,
            memory: amount("memory", &self.memory, Bytes::from_str)?,
            disk: amount("disk", &self.disk, Bytes::from_str)?,
            gpus: self.gpus,
            timeout: amount("timeout", &self.timeout, parse_duration)?,
        };
        wants.check()?;
        Ok(wants)
    }
}

fn amount<T, E: Display>(
    name: &'static str,
    stated: &Option<Value>,
    parse: impl Fn(&str) -> Result<T, E>,
) -> Result<Option<T>, TaskFileError> {
    let text = stated.as_ref().map(|it| it.as_str().map_or_else(|| it.to_string(), String::from));
    text.map(|text| parse(&text))
        .transpose()
        .map_err(|why| TaskFileError::Amount(name, why.to_string()))
}

/// Unknown braces stay as they are, which would hide a typo.
fn check_spelling<'a>(
    texts: impl Iterator<Item = &'a String>,
    names: &[String],
) -> Result<(), TaskFileError> {
    let typed = texts.flat_map(|text| candidates(text));
    for typed in typed.filter(|typed| !names.contains(&typed.to_lowercase())) {
        let is_near = |name: &&String| name.len() > 3 && strsim::osa_distance(name, typed) == 1;
        if let Some(name) = names.iter().find(is_near) {
            return Err(TaskFileError::Misspelt { typed: typed.into(), meant: name.clone() });
        }
    }
    Ok(())
}
