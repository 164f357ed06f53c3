//! Every URL here names a server that the test itself has started on loopback.

mod guards;
mod site;
mod tasks;

use content::files::Bounds;
use serde_json::json;
use store::home::Home;
use tempfile::TempDir;

use self::site::Site;
use super::*;

/// A site, and a browser to which only that site is open.
struct Scene {
    site: Site,
    browser: Browser,
    home: Home,
    _scratch: TempDir,
}

impl Scene {
    async fn new() -> Self {
        let (site, scratch) = (Site::start().await, tempfile::tempdir().unwrap());
        let home = Home::open(scratch.path()).unwrap();
        let files = Files::open(&home, Bounds::of(&home, Bytes::ZERO)).unwrap();
        Self { browser: browser(files, &[&site]), site, home, _scratch: scratch }
    }

    fn open_only(&mut self, sites: &[&Site]) {
        self.browser = browser(self.browser.files.clone(), sites);
    }

    async fn run(&self, task: &str, inputs: Value) -> Result<WebResult, api::Error> {
        self.browser.run(Task::named(task).unwrap().check(inputs)?).await
    }

    async fn on(&self, task: &str, path: &str) -> Result<WebResult, api::Error> {
        self.run(task, json!({ "url": self.site.url(path) })).await
    }

    fn content(&self, row: &Map<String, Value>) -> Vec<u8> {
        let (path, _) =
            self.browser.files.lend(row["file_id"].as_str().unwrap().parse().unwrap()).unwrap();
        std::fs::read(path).unwrap()
    }

    fn drafts(&self) -> usize {
        std::fs::read_dir(self.home.files().join("drafts")).unwrap().count()
    }
}

fn browser(files: Files, open: &[&Site]) -> Browser {
    let allow = open.iter().map(|site| format!("127.0.0.1:{}", site.port).parse().unwrap());
    Browser::new(&settings::Web { enabled: true, allow: allow.collect() }, files).unwrap()
}

fn column<'a>(harvest: &'a WebResult, name: &str) -> Vec<&'a str> {
    harvest.rows.iter().map(|row| row.get(name).and_then(Value::as_str).unwrap_or("")).collect()
}

#[track_caller]
fn assert_says(result: Result<WebResult, api::Error>, words: &str) {
    let message = result.unwrap_err().message;
    assert!(message.contains(words), "{message}");
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut packed, bytes).unwrap();
    packed.finish().unwrap()
}
