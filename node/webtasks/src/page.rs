//! A page's main text as Markdown, and `extract`.
//!
//! The HTML is a stranger's. The parser's time grows with the square of the nesting, and the
//! Markdown writer recurses, so a tree is measured while it grows and given up if it is absurd.

use std::thread;

use api::files::FileInfo;
use content::files::Name;
use dom_query::{Document, NodeRef};
use dom_smoothie::{Config, Readability, TextMode};
use encoding_rs::{Encoding, UTF_8};
use html5ever::tendril::TendrilSink;
use html5ever::tree_builder::TreeBuilderOpts;
use html5ever::{ParseOpts, parse_document};
use mime_guess::{Mime, mime};
use os::blocking;
use reqwest::Response;
use serde_json::json;
use tokio::sync::{Semaphore, oneshot};
use url::Url;

use super::body::Body;
use super::error::{Cause, WebError, tame};
use super::{Browser, WebResult, fetch, http, start_of, within};

const MAX_DEPTH: usize = 200;
const MAX_NODES: usize = 300_000;
const MAX_LINKS: usize = 2000;
/// How much HTML is parsed between two measurements.
const STEP_BYTES: usize = 32 << 10;
const STACK_BYTES: usize = 32 << 20;
/// How much of the Markdown the row of `extract` holds.
const SHOWN_BYTES: usize = 16 << 10;

/// A page cannot be stopped while it is being read, so only this many are read at once.
static READERS: Semaphore = Semaphore::const_new(2);

pub struct Page {
    /// Where it came from in the end.
    pub url: Url,
    pub title: String,
    pub markdown: String,
    /// Those that it lets a crawler follow.
    pub links: Vec<Url>,
}

impl Browser {
    pub(super) async fn extract(&self, url: Url) -> Result<WebResult, WebError> {
        let getting = async { self.read(self.http.get(&url).await?).await };
        let page = within(self.limits.page_time, getting).await.map_err(|cause| cause.at(&url))?;
        let file = self.keep(&page).await.map_err(|cause| cause.at(&url))?;
        let mut harvest = WebResult::default();
        harvest.row(json!({
            "url": url.as_str(),
            "final_url": page.url.as_str(),
            "title": page.title,
            "file_id": file.file_id,
            "size": file.size,
            "markdown": start_of(&page.markdown, SHOWN_BYTES),
            "truncated": page.markdown.len() > SHOWN_BYTES,
        }));
        harvest.file(&file);
        Ok(harvest)
    }

    pub(super) async fn read(&self, response: Response) -> Result<Page, Cause> {
        let mut body = Body::new(response, self.limits.page)?;
        let stated = body.media_type().unwrap_or(mime::TEXT_HTML);
        let is_html = match stated.essence_str() {
            "text/html" | "application/xhtml+xml" => true,
            "text/plain" | "text/markdown" => false,
            other => return Err(Cause::NotAPage(tame(other))),
        };
        let (url, bytes) = (body.url().clone(), body.take(usize::MAX).await?);
        let (turn, (finish, finished)) = (READERS.acquire().await, oneshot::channel());
        let reader = thread::Builder::new().name("page".into()).stack_size(STACK_BYTES);
        let reading = reader.spawn(move || {
            let (_turn, text) = (turn, decode(&bytes, &stated));
            let page = match is_html {
                true => from_html(url, &text),
                false => Some(Page { url, title: String::new(), markdown: text, links: vec![] }),
            };
            finish.send(page).ok();
        });
        reading.map_err(|error| Cause::Unreachable(error.to_string()))?;
        finished.await.ok().flatten().ok_or(Cause::Tangled)
    }

    /// Puts a page's Markdown in the store.
    pub(super) async fn keep(&self, page: &Page) -> Result<FileInfo, Cause> {
        let part = fetch::last_part(&page.url);
        let stem = [".html", ".htm", ".md"].iter().find_map(|ending| part.strip_suffix(ending));
        let name = Name::from_any(&format!("{}.md", stem.unwrap_or(&part)));
        let (files, markdown) = (self.files.clone(), page.markdown.clone());
        Ok(blocking::run(move || files.put(markdown.as_bytes(), name)).await?)
    }
}

/// Decodes as the page declares, in a byte order mark, its header or a `<meta>` tag, or as UTF-8.
fn decode(bytes: &[u8], stated: &Mime) -> String {
    let in_page = || {
        let start = String::from_utf8_lossy(&bytes[..bytes.len().min(1024)]).to_lowercase();
        let label = start.split_once("charset=")?.1.trim_start_matches(['"', '\'']);
        let label = label.split(['"', '\'', ' ', ';', '/', '>']).next()?;
        // A page in which this could be read is not UTF-16, whatever it says.
        Encoding::for_label(label.as_bytes()).map(Encoding::output_encoding)
    };
    let in_header = stated.get_param(mime::CHARSET);
    let in_header = in_header.and_then(|label| Encoding::for_label(label.as_str().as_bytes()));
    in_header.or_else(in_page).unwrap_or(UTF_8).decode(bytes).0.into()
}

fn from_html(url: Url, html: &str) -> Option<Page> {
    let document = parse(html)?;
    let links = links(&document, &url);
    let config = Config { text_mode: TextMode::Markdown, ..Config::default() };
    let mut reader = Readability::with_document(document, Some(url.as_str()), Some(config)).ok()?;
    let (title, text) = match reader.parse() {
        Ok(article) => (article.title, article.text_content),
        Err(_) => (reader.get_article_title().to_string(), reader.doc.md(None)),
    };
    let title = tame(&title.split_whitespace().collect::<Vec<_>>().join(" "));
    let markdown = match text.trim() {
        text if title.is_empty() || text.starts_with("# ") => format!("{text}\n"),
        text => format!("# {title}\n\n{text}\n"),
    };
    Some(Page { url, title, markdown, links })
}

fn parse(mut html: &str) -> Option<Document> {
    let tree_builder = TreeBuilderOpts { scripting_enabled: false, ..Default::default() };
    let options = ParseOpts { tree_builder, ..Default::default() };
    let mut parser = parse_document(Document::default(), options);
    while !html.is_empty() {
        let step;
        (step, html) = html.split_at(html.floor_char_boundary(STEP_BYTES));
        parser.process(step.into());
        if is_absurd(parser.tokenizer.sink.sink.root()) {
            return None;
        }
    }
    Some(parser.finish())
}

fn is_absurd(root: NodeRef) -> bool {
    let (mut pending, mut count) = (vec![(root, 0)], 0);
    while let Some((node, depth)) = pending.pop() {
        count += 1;
        if depth > MAX_DEPTH || count > MAX_NODES {
            return true;
        }
        let template = node.element_ref().and_then(|element| element.template_contents);
        let inside = node.children_it(false).chain(template.and_then(|id| node.tree.get(&id)));
        pending.extend(inside.map(|inner| (inner, depth + 1)));
    }
    false
}

fn links(document: &Document, url: &Url) -> Vec<Url> {
    if document.select("meta[name=robots i][content*=nofollow i]").exists() {
        return Vec::new();
    }
    let base = document.base_uri().and_then(|base| http::usable(url.join(&base)).ok());
    let anchors = document.select("a[href]:not([rel~=nofollow i])");
    let targets = anchors.nodes().iter().filter_map(|anchor| anchor.attr("href"));
    let links = targets.flat_map(|target| http::usable(base.as_ref().unwrap_or(url).join(&target)));
    links.take(MAX_LINKS).collect()
}
