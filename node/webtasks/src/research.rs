//! `research`: crawls some sites, and ranks their passages against a question by BM25.

use std::collections::BTreeSet;

use bm25::{Document, SearchEngineBuilder, Tokenizer};
use os::blocking;
use rust_stemmers::{Algorithm, Stemmer};
use serde_json::json;
use tokio::time::Instant;
use unicode_segmentation::UnicodeSegmentation;
use url::Url;

use super::crawl::{Crawl, Visit};
use super::error::WebError;
use super::{Browser, WebResult, start_of};

/// How much of each page is searched.
const SEARCHED_BYTES: usize = 256 << 10;
/// A passage takes in further paragraphs until it has the first, and is cut at the second.
const PASSAGE_BYTES: (usize, usize) = (300, 1500);

/// A checked question.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Research {
    pub question: String,
    pub urls: Vec<Url>,
    pub max_pages: usize,
    pub max_passages: usize,
}

impl Browser {
    pub(super) async fn research(
        &self,
        task: Research,
        end: Instant,
    ) -> Result<WebResult, WebError> {
        let Research { question, urls, max_pages, max_passages } = task;
        let (mut harvest, mut visits, mut first_error) = (WebResult::default(), Vec::new(), None);
        for (done, url) in urls.iter().enumerate() {
            // Each site gets an even share of the pages and the time that are left.
            let (sites, now) = (urls.len() - done, Instant::now());
            let pages = (max_pages.saturating_sub(visits.len()) / sites).max(1);
            let deadline = now + end.saturating_duration_since(now) / sites as u32;
            let crawl = Crawl::new(self, url.clone(), pages, deadline);
            if let Err(error) = gather(crawl, &mut visits, &mut harvest).await {
                harvest.note(&error);
                first_error.get_or_insert(error);
            }
        }
        if let Some(error) = first_error.filter(|_| visits.is_empty()) {
            return Err(error);
        }
        Ok(blocking::run(move || answer(&question, &visits, max_passages, harvest)).await)
    }
}

async fn gather(
    mut crawl: Crawl<'_>,
    visits: &mut Vec<Visit>,
    harvest: &mut WebResult,
) -> Result<(), WebError> {
    while let Some(mut visit) = crawl.next(harvest).await? {
        visit.page.markdown = start_of(&visit.page.markdown, SEARCHED_BYTES).into();
        visit.page.links = Vec::new();
        visits.push(visit);
    }
    Ok(())
}

fn answer(question: &str, visits: &[Visit], most: usize, mut harvest: WebResult) -> WebResult {
    let (mut seen, mut documents) = (BTreeSet::new(), Vec::new());
    for (source, visit) in visits.iter().enumerate() {
        let fresh = passages(&visit.page.markdown).into_iter().filter(|text| seen.insert(*text));
        documents.extend(fresh.enumerate().map(|(at, text)| Document::new((source, at), text)));
    }
    let words = Words(Stemmer::create(Algorithm::English));
    let engine = SearchEngineBuilder::<_, u64, _>::with_tokenizer_and_documents(words, documents);
    let mut found = engine.build().search(question, None);
    // The engine leaves ties in any order.
    found.sort_by(|a, b| b.score.total_cmp(&a.score).then(a.document.id.cmp(&b.document.id)));
    for found in found.into_iter().take(most) {
        let Visit { page, file, .. } = &visits[found.document.id.0];
        harvest.row(json!({
            "passage": found.document.contents,
            "url": page.url.as_str(),
            "title": page.title,
            "score": (f64::from(found.score) * 1000.0).round() / 1000.0,
            "file_id": file.file_id,
        }));
        harvest.file(file);
    }
    if harvest.rows.is_empty() {
        harvest.notes.insert(0, "no page shares a word with the question; try other words".into());
    }
    harvest
}

/// Cuts at paragraphs, and keeps a heading with what follows it.
fn passages(markdown: &str) -> Vec<&str> {
    let ((least, most), mut rest, mut passages) = (PASSAGE_BYTES, markdown.trim(), Vec::new());
    while !rest.is_empty() {
        let window = start_of(rest, most);
        let ends_one = |&at: &usize| {
            let after_heading = rest[..at].lines().next_back().is_some_and(|l| l.starts_with('#'));
            !after_heading && (at >= least || rest[at..].starts_with("\n\n#"))
        };
        let paragraph = window.match_indices("\n\n").map(|(at, _)| at).find(ends_one);
        let word = || window.rfind(char::is_whitespace).filter(|_| window.len() < rest.len());
        let (passage, after) = rest.split_at(paragraph.or_else(word).unwrap_or(window.len()));
        passages.push(passage.trim_end());
        rest = after.trim_start();
    }
    passages
}

/// Words of any script, in lower case. English ones lose their endings.
struct Words(Stemmer);

impl Tokenizer for Words {
    fn tokenize(&self, text: &str) -> Vec<String> {
        const ASKING: [&str; 24] = [
            "a", "an", "and", "are", "can", "do", "does", "for", "how", "i", "in", "is", "it",
            "of", "on", "or", "the", "to", "was", "what", "when", "which", "who", "why",
        ];
        let words = text.unicode_words().map(str::to_lowercase);
        let telling = words.filter(|word| !ASKING.contains(&word.as_str()));
        telling.map(|word| self.0.stem(&word).into()).collect()
    }
}
