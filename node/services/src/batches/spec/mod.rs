//! What was asked for, which never changes, and how it gives each item's work.

mod places;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use api::ErrorKind;
use api::batches::{Inputs, ItemError, RunBatch, Start, Work};
use api::jobs::{Access, Input, Submit, Terms};
use os::durable;
use protocol::hint;
use protocol::hint::{Action, Param};
use protocol::ids::{Blake3, FileId, JobId};
use protocol::submitter::Request;
use protocol::template::UnknownPlaceholder;
use protocol::template::{Command, Text, candidates, paths};
use protocol::text::printable;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use store::Sources;
use store::home::Home;

use super::render::plain;
use crate::daemon::JobFolder;

const FILE: &str = "batch.json";
const LABEL_BYTES: usize = 120;
/// The longest path that Linux takes.
const PATH_LABEL_BYTES: usize = 4096;

/// The call that made a batch.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum BatchCall {
    /// From the command line.
    Person(Box<Start>),
    /// Through MCP.
    Assistant(Box<RunBatch>),
    /// Through MCP with `each`, and the table of files and the work that this came to.
    Each(Box<RunBatch>, Box<Start>),
}

impl BatchCall {
    fn start(&self) -> Option<&Start> {
        match self {
            Self::Person(start) | Self::Each(_, start) => Some(start),
            Self::Assistant(_) => None,
        }
    }
}

/// What the check of one item found.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CheckedItem {
    /// Why it can never run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<ItemError>,
    /// The earlier item that is identical.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub same_as: Option<usize>,
    /// The name of its run, where calls share their runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<Blake3>,
}

/// What a batch that runs an earlier one again starts with.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Rerun {
    /// What was stated since the call.
    pub terms: Terms,
    /// Whether outputs may replace files that are there.
    pub overwrite: bool,
}

/// A batch's file.
#[derive(Debug, Serialize, Deserialize)]
pub struct BatchSpec {
    /// The call.
    pub asked: BatchCall,
    /// One for each item.
    pub checked: Vec<CheckedItem>,
    /// The inputs that every item has, which go to each worker once.
    pub shared: Sources,
    /// The files of the store that items need.
    pub stored: BTreeSet<FileId>,
    /// Where one run answers for several items or calls: the fingerprint that each input had when
    /// the items were compared, by a hash of how that input was named.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub input_hashes: BTreeMap<Blake3, Blake3>,
    /// The job of one item, which stands for all in what is said about where they may run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sample: Option<Request>,
    /// Set if it runs an earlier batch again. No key and no cached result answers for its items.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rerun: Option<Rerun>,
    /// Whether it is an assistant's, and any of its files is from a folder of `allow --mine`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub mine: bool,
    #[serde(skip)]
    templates: Templates,
}

#[derive(Debug, Default)]
struct Templates {
    names: Vec<String>,
    command: Option<Command>,
    env: Vec<Text>,
    out: Option<Text>,
    /// Whether `{path}` must lead to the item's file.
    may_open_path: bool,
    /// Whether `{dir}` must stay inside `/work`.
    may_open_dir: bool,
    /// The placeholders of an item's file that would be looked up in a working folder other than `/work`.
    in_other_workdir: Vec<&'static str>,
}

impl BatchSpec {
    /// A spec whose items are not yet checked. It fails if the command can take no values.
    pub fn new(asked: BatchCall) -> Result<Self, api::Error> {
        let (checked, shared, stored, input_hashes) = Default::default();
        let templates = Templates::of(&asked)?;
        Ok(Self {
            templates,
            asked,
            checked,
            shared,
            stored,
            input_hashes,
            sample: None,
            rerun: None,
            mine: false,
        })
    }

    /// Reads the file of `batch`. Blocks.
    pub fn load(home: &Home, batch: JobId) -> io::Result<Self> {
        let bytes = fs::read(JobFolder::of(home, batch).path().join(FILE))?;
        let spec: Self = serde_json::from_slice(&bytes)?;
        Ok(Self { templates: Templates::of(&spec.asked).map_err(io::Error::other)?, ..spec })
    }

    /// Returns once it is on disk as the file of `batch`. Blocks.
    pub fn save(&self, home: &Home, batch: JobId) -> io::Result<()> {
        let folder = JobFolder::of(home, batch);
        fs::create_dir_all(folder.path())?;
        durable::write(&folder.path().join(FILE), &serde_json::to_vec(self)?)?;
        durable::sync_folder(&home.jobs())
    }

    /// Refuses braces that were surely meant as a placeholder, and would stay as text.
    pub fn check_placeholders(&self) -> Result<(), api::Error> {
        let Some(start) = self.start() else { return Ok(()) };
        let Templates { names, command, env, .. } = &self.templates;
        let refuse = |word: &str, place: &str, step: &str| {
            let known: Vec<_> = names.iter().map(|name| format!("{{{name}}}")).collect();
            Err(ErrorKind::Usage
                .because(printable(&format!(
                    "{{{word}}} in {place} is not a placeholder of these items, which have {}",
                    known.join(", ")
                )))
                .with_hint(hint![step]))
        };
        if let Some(Err(UnknownPlaceholder(word))) =
            start.out_below.as_ref().map(|below| Text::path(below, names, exact_names(start)))
        {
            let step = format!("correct it, or write {{{{{word}}}}} for a folder with that name");
            return refuse(&word, "the output folder", &step);
        }
        // Other braces may be code, but not if no job would get anything from the file of items.
        let has_columns = start.items.columns.iter().all(|column| !column.is_empty());
        let mut used =
            command.iter().flat_map(Command::uses).chain(env.iter().flat_map(Text::uses));
        let Some(job) = self.template().filter(|_| has_columns && used.next().is_none()) else {
            return Ok(());
        };
        let is_word = |it: &&str| it.chars().all(|c| c.is_alphanumeric() || "_- ".contains(c));
        let mut words = job.command.iter().chain(job.env.values()).flat_map(|text| {
            candidates(text).chain(text.contains("{}").then_some("")).filter(is_word)
        });
        let step = "every job would be the same, so check the file's header";
        words.next().map_or(Ok(()), |word| refuse(word, "the command", step))
    }

    /// How many items there are.
    pub fn count(&self) -> usize {
        match &self.asked {
            BatchCall::Person(start) | BatchCall::Each(_, start) => start.items.rows.len(),
            BatchCall::Assistant(call) => call.items.len(),
        }
    }

    /// Its table of items and their work, unless an assistant has listed the items itself.
    pub fn start(&self) -> Option<&Start> {
        self.asked.start()
    }

    /// The assistant's call, if one made the batch.
    pub fn assistants_call(&self) -> Option<&RunBatch> {
        match &self.asked {
            BatchCall::Assistant(call) | BatchCall::Each(call, _) => Some(call),
            BatchCall::Person(_) => None,
        }
    }

    /// Whether it has only an assistant's reach.
    pub fn is_assistants(&self) -> bool {
        self.assistants_call().is_some()
    }

    /// Whether an assistant's `each` gave its items.
    pub fn is_each(&self) -> bool {
        matches!(self.asked, BatchCall::Each(..))
    }

    /// The id of its task, unless it runs a command.
    pub fn task(&self) -> Option<&str> {
        match &self.asked {
            BatchCall::Assistant(call) | BatchCall::Each(call, _) => Some(&call.id),
            BatchCall::Person(start) => match &start.work {
                Work::Task { id, .. } | Work::Jobs { task: id, .. } => Some(id),
                Work::Command(_) => None,
            },
        }
    }

    /// The job with placeholders, unless it runs a task.
    pub fn template(&self) -> Option<&Submit> {
        match &self.start()?.work {
            Work::Command(job) => Some(job),
            Work::Task { .. } | Work::Jobs { .. } => None,
        }
    }

    /// An item's path as it was typed, if it is a file.
    fn path(&self, position: usize) -> Option<&str> {
        self.start()?.items.paths.get(position).map(String::as_str)
    }

    /// An item's path, or the start of its values.
    pub fn label(&self, position: usize) -> String {
        let path = self.path(position);
        let mut label = match (&self.asked, path) {
            (_, Some(path)) => path.into(),
            (BatchCall::Assistant(call), None) => plain(&call.items[position]),
            (BatchCall::Person(start) | BatchCall::Each(_, start), None) => {
                let shown = if start.items.files.is_empty() { usize::MAX } else { 1 };
                let values = start.items.rows[position].iter().take(shown).map(plain);
                values.collect::<Vec<_>>().join(", ")
            }
        };
        let most = if path.is_some() { PATH_LABEL_BYTES } else { LABEL_BYTES };
        if label.len() > most {
            label.replace_range(label.floor_char_boundary(most).., "…");
        }
        label
    }

    /// `template` for one item: with its values, and with its own file in place of the shared ones.
    pub fn fill(&self, template: &Submit, position: usize) -> Result<Submit, api::Error> {
        let Templates { command, env, .. } = &self.templates;
        let used = self.used();
        let values = self.values(position, used.iter().copied())?;
        let command = command.as_ref().map(|command| command.render(&values)).transpose();
        let command = command.map_err(|error| ErrorKind::Usage.because(error))?.unwrap_or_default();
        let env = template.env.keys().cloned().zip(env.iter().map(|text| text.render(&values)));
        let own = self.start().and_then(|start| start.items.files.get(position));
        let mut files = Vec::new();
        if let Some(source) = own {
            let places = self.places(position, &used)?;
            let access = if self.is_assistants() { Access::Allowed } else { Access::Anywhere };
            let input = |place: PathBuf| Input { access, ..Input::anywhere(source, place) };
            files.extend(places.into_iter().map(input));
        }
        Ok(Submit { command, env: env.collect(), files, ..template.clone() })
    }

    /// The index of each name that the command or the environment uses.
    fn used(&self) -> BTreeSet<usize> {
        let Templates { command, env, .. } = &self.templates;
        command.iter().flat_map(Command::uses).chain(env.iter().flat_map(Text::uses)).collect()
    }

    /// An item's job, as another computer made it.
    pub fn made(&self, position: usize) -> Result<Submit, api::Error> {
        let made = self.start().and_then(|start| match &start.work {
            Work::Jobs { jobs, .. } => jobs.get(position).cloned(),
            _ => None,
        });
        made.unwrap_or_else(|| Err(ErrorKind::Usage.because("it came with no job")))
    }

    /// The folder for an item's outputs, if the person named one for the batch.
    pub fn out(&self, batch: JobId, position: usize) -> Result<Option<PathBuf>, api::Error> {
        let Some(mut folder) = self.start().map(|start| start.out.folder(batch)) else {
            return Ok(None);
        };
        if let Some(below) = &self.templates.out {
            let mut values = self.values(position, below.uses())?;
            if self.path(position).is_some() {
                for (name, value) in self.templates.names.iter().zip(&mut values) {
                    if name == "path" || name == "dir" {
                        *value = paths::confined(value);
                    }
                }
            }
            let below = below.render(&values);
            for part in Path::new(&below).components() {
                match part {
                    Component::Normal(name) => folder.push(name),
                    Component::CurDir | Component::RootDir => {}
                    _ => {
                        let why =
                            format!("its outputs would go to {below:?}, outside the output folder");
                        return Err(ErrorKind::Usage.because(why));
                    }
                }
            }
        }
        Ok(Some(folder))
    }

    /// An item's inputs for a task that has this `schema`.
    pub fn inputs(&self, position: usize, schema: &Value) -> Result<Inputs, api::Error> {
        let start = match &self.asked {
            BatchCall::Person(start) | BatchCall::Each(_, start) => start,
            BatchCall::Assistant(call) => {
                let own = call.items[position].as_object().ok_or_else(|| {
                    ErrorKind::Usage.because("an item is an object of the task's inputs")
                })?;
                return Ok(overlay(call.defaults.clone().unwrap_or_default(), own.clone()));
            }
        };
        let mut inputs = match &start.work {
            Work::Task { defaults, .. } => defaults.clone(),
            Work::Command(_) | Work::Jobs { .. } => Inputs::new(),
        };
        let mut required = schema["required"].as_array().into_iter().flatten();
        let lacking = required.find_map(|name| name.as_str().filter(|n| !inputs.contains_key(*n)));
        let sole = || {
            let why = "the task has no missing input for the item to fill";
            lacking.map(String::from).ok_or_else(|| {
                ErrorKind::Usage.because(why).with_hint(hint![
                    "use ",
                    Param::Items,
                    " with columns"
                ])
            })
        };
        match start.items.files.get(position) {
            Some(path) => drop(inputs.insert(sole()?, path.as_str().into())),
            None => {
                let cells = start.items.columns.iter().zip(&start.items.rows[position]);
                for (name, value) in cells.filter(|(_, value)| !value.is_null() && *value != "") {
                    let name = if name.is_empty() { sole()? } else { name.clone() };
                    inputs.insert(name, value.clone());
                }
            }
        }
        inputs.iter_mut().for_each(|(name, value)| retype(value, &schema["properties"][name]));
        Ok(inputs)
    }

    /// The text of each name for one item. Those that are `used` must have a value.
    fn values(
        &self,
        position: usize,
        mut used: impl Iterator<Item = usize>,
    ) -> Result<Vec<String>, api::Error> {
        let row = self.start().map_or(&[][..], |start| &start.items.rows[position]);
        if let Some(index) = used.find(|index| row.get(*index).is_some_and(Value::is_null)) {
            let name = &self.templates.names[index];
            return Err(ErrorKind::Usage.because(format_args!("it has no value for {{{name}}}")));
        }
        let mut values: Vec<_> = row.iter().map(plain).collect();
        values.push(position.to_string());
        if row.len() == 1 {
            values.push(plain(&row[0]));
        }
        if let Some(path) = self.path(position) {
            values.extend(paths::values(path, &row.get(1).map(plain).unwrap_or_default()));
        }
        Ok(values)
    }
}

impl Templates {
    fn of(asked: &BatchCall) -> Result<Self, api::Error> {
        let Some(start) = asked.start() else { return Ok(Self::default()) };
        let mut names = start.items.columns.clone();
        // `{position}` always works, so a column of that name gives way.
        names
            .iter_mut()
            .filter(|name| *name == "position")
            .for_each(|name| name.insert_str(0, "item."));
        names.push("position".into());
        // The only column is `{}` too.
        names.extend((start.items.columns.len() == 1).then(String::new));
        let (plain_names, has_paths) = (names.clone(), !start.items.paths.is_empty());
        let parse = |text: &str| match has_paths {
            true => Text::with_paths(text, &plain_names),
            false => Text::new(text, &plain_names),
        };
        if has_paths {
            names.extend(paths::NAMES.map(String::from));
        }
        // A batch on disk was admitted with whatever braces it has.
        let exact = exact_names(start);
        let path =
            |below| Text::path(below, &names, exact).unwrap_or_else(|_| Text::new(below, &names));
        let out = start.out_below.as_deref().map(path);
        let Work::Command(job) = &start.work else {
            return Ok(Self { names, out, ..Self::default() });
        };
        if job.tty || job.debug {
            return Err(ErrorKind::Usage
                .because(
                    "a batch's items cannot have a terminal, or keep their files for debugging",
                )
                .with_hint(hint!["try one item by itself with ", Action::Run]));
        }
        let command =
            Command::parse(&job.command, parse).map_err(|e| ErrorKind::Usage.caused_by(e))?;
        let env = job.env.values().map(|value| parse(value)).collect();
        let may_open = |name, harmless_after| {
            let words = (name, harmless_after);
            has_paths && paths::may_open(words, &job.command, job.env.values(), &plain_names)
        };
        let is_work =
            |dir: &str| Input::place(dir.as_ref()).is_some_and(|it| it.as_os_str().is_empty());
        let starts_elsewhere = job.launch.workdir.as_deref().is_some_and(|dir| !is_work(dir));
        let in_other_workdir = ["", "path", "dir"]
            .into_iter()
            .filter(|name| starts_elsewhere && may_open(name, "/"))
            .collect();
        let (may_open_path, may_open_dir) = (may_open("path", "out/"), may_open("dir", "out/"));
        Ok(Self {
            names,
            command: Some(command),
            env,
            out,
            may_open_path,
            may_open_dir,
            in_other_workdir,
        })
    }
}

/// The placeholders that count only in lower case.
fn exact_names(start: &Start) -> &'static [&'static str] {
    if start.items.paths.is_empty() { &[] } else { &paths::NAMES }
}

/// Maps such as `files` and `env` are joined, so that an item can add to the shared ones.
fn overlay(mut inputs: Inputs, own: Inputs) -> Inputs {
    for (name, value) in own {
        match (inputs.get_mut(&name), value) {
            (Some(Value::Object(shared)), Value::Object(own)) => shared.extend(own),
            (_, value) => drop(inputs.insert(name, value)),
        }
    }
    inputs
}

/// A cell is text. Where the task wants something else, it is read as JSON.
fn retype(value: &mut Value, schema: &Value) {
    if let (Some(text), Some(wanted)) = (value.as_str(), schema["type"].as_str())
        && wanted != "string"
    {
        let text = if wanted == "boolean" { text.to_lowercase() } else { text.into() };
        *value = match serde_json::from_str(&text) {
            Ok(typed) => typed,
            Err(_) if wanted == "array" => vec![text].into(),
            Err(_) => text.into(),
        };
    }
}
