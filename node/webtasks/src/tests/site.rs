//! A web server on loopback that answers with exact bytes, and remembers what it was asked.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

/// For each path: the answer, and whether the connection then stays open.
type Answers = BTreeMap<String, (Vec<u8>, bool)>;

#[derive(Clone)]
pub struct Site {
    pub port: u16,
    answers: Arc<Mutex<Answers>>,
    pub seen: watch::Sender<Seen>,
}

#[derive(Default)]
pub struct Seen {
    pub opened: usize,
    pub closed: usize,
    pub paths: Vec<String>,
}

impl Site {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let site = Self { port, answers: Arc::default(), seen: watch::Sender::default() };
        let served = site.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                served.seen.send_modify(|seen| seen.opened += 1);
                tokio::spawn(served.clone().serve(stream));
            }
        });
        site
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    pub fn paths(&self) -> Vec<String> {
        self.seen.borrow().paths.clone()
    }

    /// `head` is the status and any headers. The content ends with the connection.
    pub fn answer(&self, path: &str, head: &str, content: impl AsRef<[u8]>) {
        let head = format!("HTTP/1.1 {}\r\nconnection: close\r\n\r\n", head.replace('\n', "\r\n"));
        self.answers
            .lock()
            .insert(path.into(), ([head.as_bytes(), content.as_ref()].concat(), false));
    }

    pub fn page(&self, path: &str, html: impl AsRef<[u8]>) {
        self.answer(path, "200 OK\ncontent-type: text/html", html);
    }

    pub fn redirect(&self, path: &str, to: &str) {
        self.answer(path, &format!("302 Found\nlocation: {to}"), "");
    }

    /// Starts a page and never ends it.
    pub fn stall(&self, path: &str) {
        self.answers.lock().insert(path.into(), (b"HTTP/1.1 200 OK\r\n\r\n<p>".into(), true));
    }

    async fn serve(self, stream: TcpStream) {
        let (mut stream, mut head) = (BufReader::new(stream), String::new());
        while stream.read_line(&mut head).await.is_ok_and(|length| length > 2) {}
        let path = head.split(' ').nth(1).unwrap_or_default();
        self.seen.send_modify(|seen| seen.paths.push(path.into()));
        let missing = (b"HTTP/1.1 404 Not Found\r\nconnection: close\r\n\r\n".into(), false);
        let (answer, stays) = self.answers.lock().get(path).cloned().unwrap_or(missing);
        if stream.write_all(&answer).await.is_ok() && stays {
            stream.read_u8().await.ok();
        }
        self.seen.send_modify(|seen| seen.closed += 1);
    }
}
