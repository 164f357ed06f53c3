//! `crawl`: one site, breadth first, one request at a time.

use std::collections::{BTreeSet, VecDeque};

use api::files::FileInfo;
use protocol::text::counted;
use serde_json::json;
use tokio::time::{Instant, sleep_until, timeout_at};
use url::Url;

use super::error::{Cause, WebError};
use super::http::{Answer, MAX_REDIRECTS};
use super::page::Page;
use super::robots::Robots;
use super::{Browser, WebResult, start_of, within};

/// The most URLs that one crawl remembers.
const MAX_URLS: usize = 10_000;
/// How many URLs may bring no page, for each page that is wanted.
const MISSES_PER_PAGE: usize = 5;
const EXCERPT_BYTES: usize = 300;

/// A crawl that is under way.
pub struct Crawl<'a> {
    browser: &'a Browser,
    deadline: Instant,
    robots: Robots,
    /// Where the first URL led.
    site: Option<Site>,
    /// With how many links each is from the start.
    queue: VecDeque<(Url, usize)>,
    met: BTreeSet<Url>,
    pages_left: usize,
    misses_left: usize,
    next_request: Instant,
}

/// A host, with or without `www.`, and a port unless it is the scheme's own.
#[derive(PartialEq, Eq)]
struct Site(String, Option<u16>);

impl Site {
    fn of(url: &Url) -> Self {
        let host = url.host_str().unwrap_or_default();
        Self(host.strip_prefix("www.").unwrap_or(host).into(), url.port())
    }
}

/// A page that was crawled and stored.
pub struct Visit {
    pub page: Page,
    pub file: FileInfo,
    pub depth: usize,
}

impl Browser {
    pub(super) async fn crawl(
        &self,
        start: Url,
        max_pages: usize,
        deadline: Instant,
    ) -> Result<WebResult, WebError> {
        let (mut crawl, mut harvest) =
            (Crawl::new(self, start, max_pages, deadline), WebResult::default());
        while let Some(Visit { page, file, depth }) = crawl.next(&mut harvest).await? {
            harvest.row(json!({
                "url": page.url.as_str(),
                "title": page.title,
                "depth": depth,
                "file_id": file.file_id,
                "size": file.size,
                "excerpt": start_of(&page.markdown, EXCERPT_BYTES),
            }));
            harvest.file(&file);
        }
        Ok(harvest)
    }
}

impl<'a> Crawl<'a> {
    pub fn new(browser: &'a Browser, start: Url, max_pages: usize, deadline: Instant) -> Self {
        Self {
            browser,
            deadline,
            robots: Robots::default(),
            site: None,
            queue: [(start.clone(), 0)].into(),
            met: [start].into(),
            pages_left: max_pages,
            misses_left: max_pages * MISSES_PER_PAGE,
            next_request: Instant::now(),
        }
    }

    /// The next page. Only the first page and the store can fail a crawl; the rest are noted.
    pub async fn next(&mut self, harvest: &mut WebResult) -> Result<Option<Visit>, WebError> {
        while let Some((url, depth)) = self.queue.pop_front() {
            if let Some(why) = self.reason_to_stop().filter(|_| depth > 0) {
                let left = counted(self.queue.len() as u64 + 1, "link");
                // It goes first, and past the bound on notes, since it matters most.
                harvest.notes.insert(0, format!("{why}, with {left} not followed, such as {url}"));
                break;
            }
            let visit = timeout_at(self.deadline, self.visit(url.clone())).await;
            match visit.unwrap_or(Err(Cause::Slow)) {
                Ok(page) => {
                    self.pages_left -= 1;
                    self.plan(&page, depth + 1);
                    let file = self.browser.keep(&page).await.map_err(|cause| cause.at(&url))?;
                    return Ok(Some(Visit { page, file, depth }));
                }
                Err(cause) if depth == 0 => return Err(cause.at(&url)),
                // This costs the site nothing.
                Err(cause @ Cause::Forbidden) => harvest.note(cause.at(&url)),
                Err(Cause::Repeated) => self.misses_left -= 1,
                Err(cause) => {
                    self.misses_left -= 1;
                    harvest.note(cause.at(&url));
                }
            }
        }
        Ok(None)
    }

    fn reason_to_stop(&self) -> Option<&'static str> {
        if self.pages_left == 0 {
            Some("stopped at max_pages")
        } else if self.misses_left == 0 {
            Some("stopped after too many links that gave no page")
        } else if self.next_request.max(Instant::now()) >= self.deadline {
            Some("ran out of time")
        } else {
            None
        }
    }

    /// Gets a page, holding each redirect to the same rules as a link.
    async fn visit(&mut self, mut url: Url) -> Result<Page, Cause> {
        let (browser, patience) = (self.browser, self.browser.limits.page_time);
        for _ in 0..=MAX_REDIRECTS {
            let pause = within(patience, self.robots.check(&browser.http, &url)).await?;
            sleep_until(self.next_request).await;
            self.next_request = Instant::now() + pause;
            url = match within(patience, browser.http.ask(&url)).await? {
                Answer::Content(response) => {
                    return within(patience, browser.read(*response)).await;
                }
                Answer::Moved(next) => next,
            };
            let is_new = self.met.insert(url.clone());
            match &self.site {
                Some(site) if *site != Site::of(&url) => return Err(Cause::OffSite),
                Some(_) if !is_new => return Err(Cause::Repeated),
                _ => {}
            }
        }
        Err(Cause::Redirects(MAX_REDIRECTS))
    }

    fn plan(&mut self, page: &Page, depth: usize) {
        let site = self.site.get_or_insert_with(|| Site::of(&page.url));
        for link in page.links.iter().filter(|link| Site::of(link) == *site) {
            if self.met.len() < MAX_URLS && self.met.insert(link.clone()) {
                self.queue.push_back((link.clone(), depth));
            }
        }
    }
}
