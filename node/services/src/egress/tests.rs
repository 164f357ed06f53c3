//! The proxy between a pipe in memory and servers on loopback.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use super::*;

/// Starts a server that answers each connection with what it has read, once that ends in `end`.
async fn echo_server(end: &'static str) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let mut heard = Vec::new();
            while !heard.ends_with(end.as_bytes()) {
                heard.push(client.read_u8().await.unwrap());
            }
            let head = format!("HTTP/1.0 200 OK\r\nContent-Length: {}\r\n\r\n", heard.len());
            client.write_all(&[head.into_bytes(), heard].concat()).await.unwrap();
        }
    });
    port
}

/// Sends `requests` all at once. Returns what came back, in lower case, and the refusals.
async fn exchange(hosts: &[&str], requests: &str) -> (String, Vec<String>) {
    let (mut client, stream) = tokio::io::duplex(1 << 20);
    client.write_all(requests.as_bytes()).await.unwrap();
    client.shutdown().await.unwrap();
    let (_, hosts) = watch::channel(list(hosts));
    let refusals = Mutex::new(Vec::new());
    serve(Box::new(stream), hosts, |target| refusals.lock().push(target)).await;
    let mut answers = String::new();
    client.read_to_string(&mut answers).await.unwrap();
    (answers.to_lowercase(), refusals.into_inner())
}

fn list(hosts: &[&str]) -> Vec<AllowedHost> {
    hosts.iter().map(|host| host.parse().unwrap()).collect()
}

fn statuses(answers: &str) -> Vec<&str> {
    answers.split("http/1.1 ").skip(1).map(|rest| &rest[..3]).collect()
}

#[tokio::test]
async fn each_pipelined_request_is_judged_by_its_own_host() {
    let (listed, other) = (echo_server("\r\n\r\n").await, echo_server("\r\n\r\n").await);
    let (listed, other) = (format!("127.0.0.1:{listed}"), format!("127.0.0.1:{other}"));
    let get = |url: String| format!("GET http://{url} HTTP/1.1\r\nHost: {listed}\r\n\r\n");
    let urls = [format!("{listed}/first?a"), format!("{other}/second"), format!("{listed}/third")];
    let (answers, refusals) = exchange(&[&listed], &urls.map(get).concat()).await;
    assert_eq!(statuses(&answers), ["200", "403", "200"], "{answers}");
    assert!(answers.contains("get /first?a ") && answers.contains("get /third "), "{answers}");
    let reason = answers.lines().find(|line| line.contains(" 403 ")).unwrap();
    assert!(reason.ends_with(&format!("{other}, which is not an allowed host")), "{reason}");
    assert_eq!(refusals, [other]);
}

#[tokio::test]
async fn a_server_gets_the_body_and_its_own_name_but_no_header_for_the_proxy() {
    let server = format!("127.0.0.1:{}", echo_server("the body").await);
    let request = format!(
        "POST http://{server}/ HTTP/1.1\r\nHost: unlisted.invalid\r\nProxy-Authorization: hidden\r\n\
         Connection: named\r\nNamed: hidden\r\nContent-Length: 8\r\n\r\nthe body"
    );
    let (answers, _) = exchange(&[&server], &request).await;
    assert!(answers.contains(&format!("host: {server}\r\n")), "{answers}");
    assert!(answers.ends_with("the body"), "{answers}");
    assert!(!answers.contains("hidden") && !answers.contains("unlisted"), "{answers}");
}

#[tokio::test]
async fn a_tunnel_carries_the_bytes_that_follow_its_request() {
    let server = format!("127.0.0.1:{}", echo_server("\u{16}not http").await);
    let request = format!("CONNECT {server} HTTP/1.1\r\n\r\n\u{16}not http");
    let (answers, refusals) = exchange(&["127.0.0.1"], &request).await;
    assert_eq!((statuses(&answers), refusals.len()), (vec!["200"], 0), "{answers}");
    assert!(answers.ends_with("\r\n\r\n\u{16}not http"), "{answers}");
}

#[tokio::test]
async fn a_listed_name_reaches_loopback_only_if_the_address_is_listed_too() {
    let port = echo_server("ping").await;
    let request = format!("CONNECT localhost:{port} HTTP/1.1\r\n\r\n");
    let (answers, refusals) = exchange(&["localhost"], &request).await;
    assert_eq!(statuses(&answers), ["403"], "{answers}");
    assert!(refusals[0].parse::<std::net::SocketAddr>().unwrap().ip().is_loopback());

    let (answers, _) = exchange(&["localhost", "127.0.0.1"], &format!("{request}ping")).await;
    assert!(answers.ends_with("ping"), "{answers}");
}

#[tokio::test]
async fn a_tunnel_is_closed_only_when_its_own_host_is_removed() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (mut client, stream) = tokio::io::duplex(1 << 10);
    let (listed, hosts) = watch::channel(list(&["127.0.0.1", "other.invalid"]));
    let serving = tokio::spawn(serve(Box::new(stream), hosts, drop));
    let request = format!("CONNECT {} HTTP/1.1\r\n\r\na", listener.local_addr().unwrap());
    client.write_all(request.as_bytes()).await.unwrap();
    let (mut server, _) = listener.accept().await.unwrap();
    assert_eq!(server.read_u8().await.unwrap(), b'a');

    listed.send_replace(list(&["127.0.0.1"]));
    client.write_all(b"b").await.unwrap();
    assert_eq!(server.read_u8().await.unwrap(), b'b');

    listed.send_replace(Vec::new());
    serving.await.unwrap();
    assert!(server.read_u8().await.is_err());
}

#[tokio::test]
async fn other_requests_are_turned_down() {
    let server = format!("127.0.0.1:{}", echo_server("\r\n\r\n").await);
    let padding = "x".repeat(2 * MAX_HEAD_BYTES);
    let cases = [
        (format!("GET / HTTP/1.1\r\nHost: {server}\r\n\r\n"), "400"),
        (format!("GET https://{server}/ HTTP/1.1\r\n\r\n"), "400"),
        ("CONNECT unlisted.invalid HTTP/1.1\r\n\r\n".into(), "400"),
        (format!("GET http://{server}/ HTTP/1.1\r\nPadding: {padding}\r\n\r\n"), "431"),
    ];
    for (request, status) in cases {
        let (answers, refusals) = exchange(&[&server], &request).await;
        assert_eq!((statuses(&answers), refusals.len()), (vec![status], 0), "{request:.60}");
    }
}
