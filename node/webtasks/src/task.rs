//! The five tasks and their inputs. The comments on inputs are what an assistant reads.

use std::ops::RangeInclusive;

use api::schema::Schema;
use api::{Error, ErrorKind, schema};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use super::error::BadInput;
use super::http;
use super::research::Research;

/// One web task.
#[derive(Debug)]
pub struct Task {
    /// What it is called.
    pub id: &'static str,
    /// What it does, and what its rows hold.
    pub description: &'static str,
    schema: fn() -> Schema,
    check: fn(Value) -> Result<Work, BadInput>,
}

/// A task with inputs that have been checked.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WebRequest(pub(super) Work);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Work {
    Fetch(Url),
    BatchFetch(Vec<Url>),
    Extract(Url),
    Crawl(Url, usize),
    Research(Research),
}

/// Every web task.
pub const TASKS: &[Task] = &[
    Task::new::<FetchInputs>(
        "fetch",
        "Downloads one URL, up to 1 GiB, into the file store as it is. Its row has the file_id, \
         which jobs take as an input, and the start of a text file.",
    ),
    Task::new::<BatchFetchInputs>(
        "batch_fetch",
        "Downloads up to 100 URLs, 1 GiB in all, into the file store. Each has a row, in order, \
         with its file_id or its error.",
    ),
    Task::new::<ExtractInputs>(
        "extract",
        "Reads one page's main text as Markdown, without menus and scripts. Its row has the title, \
         the first 16 KiB, and the file_id of the whole.",
    ),
    Task::new::<CrawlInputs>(
        "crawl",
        "Follows the links of one site, obeying robots.txt, and stores each page's main text as \
         Markdown. Each page has a row with its url, title and file_id.",
    ),
    Task::new::<ResearchInputs>(
        "research",
        "Crawls the given sites, and returns the passages that best match the words of a question, \
         a row each, with their sources. It uses no search engine and no language model.",
    ),
];

impl Task {
    const fn new<I: Inputs>(id: &'static str, description: &'static str) -> Self {
        Self {
            id,
            description,
            schema: schema::of::<I>,
            check: |inputs| I::deserialize(inputs)?.check(),
        }
    }

    /// The task with this id.
    pub fn named(id: &str) -> Option<&'static Self> {
        TASKS.iter().find(|task| task.id == id)
    }

    /// The JSON Schema of its inputs.
    pub fn schema(&self) -> Schema {
        (self.schema)()
    }

    /// Checks its inputs, and touches nothing.
    pub fn check(&self, inputs: Value) -> Result<WebRequest, Error> {
        let refuse = |why| ErrorKind::Usage.because(format_args!("{}: {why}", self.id));
        (self.check)(inputs).map(WebRequest).map_err(refuse)
    }
}

trait Inputs: DeserializeOwned + JsonSchema {
    fn check(self) -> Result<Work, BadInput>;
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct FetchInputs {
    /// The http or https URL of any file or page.
    url: String,
}

impl Inputs for FetchInputs {
    fn check(self) -> Result<Work, BadInput> {
        url(&self.url).map(Work::Fetch)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct BatchFetchInputs {
    /// The http or https URLs of 1 to 100 files or pages.
    #[schemars(length(min = 1, max = 100))]
    urls: Vec<String>,
}

impl Inputs for BatchFetchInputs {
    fn check(self) -> Result<Work, BadInput> {
        urls(&self.urls, 100).map(Work::BatchFetch)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ExtractInputs {
    /// The http or https URL of a page.
    url: String,
}

impl Inputs for ExtractInputs {
    fn check(self) -> Result<Work, BadInput> {
        url(&self.url).map(Work::Extract)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct CrawlInputs {
    /// The http or https URL of the page to start from. Only its site is crawled.
    url: String,
    /// The most pages to get, the nearest to the start first.
    #[serde(default = "usual::<10>")]
    #[schemars(range(min = 1, max = 500))]
    max_pages: usize,
}

impl Inputs for CrawlInputs {
    fn check(self) -> Result<Work, BadInput> {
        Ok(Work::Crawl(url(&self.url)?, number("max_pages", self.max_pages, 1..=500)?))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ResearchInputs {
    /// What to look for, in the words that the pages are likely to use.
    #[schemars(length(min = 1, max = 1000))]
    question: String,
    /// The http or https URLs of 1 to 20 pages to start from.
    #[schemars(length(min = 1, max = 20))]
    urls: Vec<String>,
    /// The most pages to get, shared among the URLs. Each URL gets at least its own page.
    #[serde(default = "usual::<30>")]
    #[schemars(range(min = 1, max = 200))]
    max_pages: usize,
    /// The most passages to return, the best first.
    #[serde(default = "usual::<10>")]
    #[schemars(range(min = 1, max = 100))]
    max_passages: usize,
}

impl Inputs for ResearchInputs {
    fn check(self) -> Result<Work, BadInput> {
        number("the length of question", self.question.trim().chars().count(), 1..=1000)?;
        Ok(Work::Research(Research {
            urls: urls(&self.urls, 20)?,
            max_pages: number("max_pages", self.max_pages, 1..=200)?,
            max_passages: number("max_passages", self.max_passages, 1..=100)?,
            question: self.question.trim().into(),
        }))
    }
}

fn usual<const NUMBER: usize>() -> usize {
    NUMBER
}

fn url(text: &str) -> Result<Url, BadInput> {
    http::usable(Url::parse(text)).map_err(|why| BadInput::Url(text.into(), why))
}

fn urls(texts: &[String], most: usize) -> Result<Vec<Url>, BadInput> {
    number("the number of urls", texts.len(), 1..=most)?;
    texts.iter().map(|text| url(text)).collect()
}

fn number(
    name: &'static str,
    value: usize,
    range: RangeInclusive<usize>,
) -> Result<usize, BadInput> {
    if range.contains(&value) {
        Ok(value)
    } else {
        Err(BadInput::OutOfRange { name, value, range })
    }
}
