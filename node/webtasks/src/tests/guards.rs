use protocol::hint::Action;

use super::*;

#[tokio::test]
async fn web_tasks_are_off_until_they_are_switched_on() {
    let (files, usual) = (Scene::new().await.browser.files, settings::Settings::default());
    let off = Browser::new(&usual.web, files).err().unwrap();
    assert!(off.hint.unwrap().parts.contains(&Action::Set.on("web.enabled true")));
}

#[tokio::test]
async fn loopback_is_never_dialled_however_it_is_spelt_unless_it_is_allowed() {
    let mut scene = Scene::new().await;
    let site = scene.site.clone();
    site.page("/", "<p>private");
    let urls = ["127.0.0.1", "localhost", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"]
        .map(|host| format!("http://{host}:{}/", site.port));
    scene.open_only(&[]);
    for url in &urls {
        for (task, inputs) in [
            ("fetch", json!({ "url": url })),
            ("batch_fetch", json!({ "urls": [url] })),
            ("extract", json!({ "url": url })),
            ("crawl", json!({ "url": url })),
            ("research", json!({ "question": "private", "urls": [url] })),
        ] {
            let error = scene.run(task, inputs).await.unwrap_err();
            assert_eq!(error.code, ErrorKind::NotAllowed, "{task}: {error}");
            assert!(error.message.contains("web.allow"), "{error}");
        }
    }
    assert_eq!(site.seen.borrow().opened, 0);
    scene.open_only(&[&site]);
    let harvest = scene.run("batch_fetch", json!({ "urls": urls[..4] })).await.unwrap();
    assert_eq!(column(&harvest, "text"), ["<p>private"; 4]);
}

#[tokio::test]
async fn each_redirect_is_judged() {
    let (scene, closed) = (Scene::new().await, Site::start().await);
    scene.site.redirect("/address", &closed.url("/"));
    scene.site.redirect("/name", &format!("http://localhost:{}/", closed.port));
    scene.site.redirect("/file", &format!("file://{}/format", scene.home.path().display()));
    scene.site.redirect("/loop", "/loop");
    for task in ["fetch", "extract", "crawl"] {
        assert_says(scene.on(task, "/address").await, "web.allow");
        assert_says(scene.on(task, "/name").await, "web.allow");
        assert_says(scene.on(task, "/file").await, "not http or https");
        assert_says(scene.on(task, "/loop").await, "more than 10 times");
    }
    scene.site.redirect("/robots.txt", &closed.url("/"));
    assert_says(scene.on("crawl", "/").await, "web.allow");
    assert_eq!(closed.seen.borrow().opened, 0);
}

#[tokio::test]
async fn proxy_variables_are_ignored() {
    if std::env::var_os("PITCHIN_TEST_PROXIED").is_some() {
        let scene = Scene::new().await;
        scene.site.page("/", "direct");
        return assert_eq!(column(&scene.on("fetch", "/").await.unwrap(), "text"), ["direct"]);
    }
    let proxy = Site::start().await;
    let mut again = tokio::process::Command::new(std::env::current_exe().unwrap());
    again.args(["--exact", "tests::guards::proxy_variables_are_ignored"]).env_clear();
    again.envs(
        ["PITCHIN_TEST_PROXIED", "http_proxy", "ALL_PROXY"].map(|name| (name, proxy.url(""))),
    );
    let said = String::from_utf8(again.output().await.unwrap().stdout).unwrap();
    assert!(said.contains("1 passed"), "{said}");
    assert_eq!(proxy.seen.borrow().opened, 0);
}

#[tokio::test]
async fn size_is_capped_as_stated_as_sent_and_as_unpacked() {
    let mut scene = Scene::new().await;
    scene.browser.limits = Limits { download: Bytes::mib(2), page: Bytes::mib(2), ..LIMITS };
    let (site, large) = (&scene.site, vec![b' '; (2 << 20) + 1]);
    site.answer("/stated", "200 OK\ncontent-length: 99999999999", "");
    site.answer("/sent", "200 OK", &large);
    site.answer("/unpacked", "200 OK\ncontent-encoding: gzip", gzip(&large));
    for task in ["fetch", "extract"] {
        for path in ["/stated", "/sent", "/unpacked"] {
            assert_says(scene.on(task, path).await, "larger than 2");
        }
    }
    assert_eq!((scene.browser.files.list().unwrap().len(), scene.drafts()), (0, 0));

    site.answer("/fits", "200 OK", &large[1..]);
    site.answer("/part", "200 OK", &large[..900 << 10]);
    scene.on("fetch", "/fits").await.unwrap();
    let three = scene.run("batch_fetch", json!({ "urls": vec![site.url("/part"); 3] })).await;
    assert_eq!(column(&three.unwrap(), "error").iter().filter(|e| e.contains("larger")).count(), 1);
}

#[tokio::test]
async fn a_download_that_was_cut_short_is_not_kept() {
    let (scene, packed) = (Scene::new().await, gzip(b"some text"));
    scene.site.answer("/plain", "200 OK\ncontent-length: 100", "short");
    scene.site.answer("/packed", "200 OK\ncontent-encoding: gzip", &packed[..packed.len() - 5]);
    scene.site.answer("/strange", "200 OK\ncontent-encoding: br", "?");
    for path in ["/plain", "/packed", "/strange"] {
        assert_eq!(scene.on("fetch", path).await.unwrap_err().code, ErrorKind::Web, "{path}");
    }
    assert_eq!(scene.browser.files.list().unwrap(), []);
}

#[tokio::test]
async fn a_server_that_never_finishes_is_given_up() {
    let mut scene = Scene::new().await;
    let brief = Duration::from_millis(200);
    scene.browser.limits = Limits { page_time: brief, task_time: brief, ..LIMITS };
    scene.site.stall("/");
    for task in ["fetch", "extract", "crawl"] {
        assert_says(scene.on(task, "/").await, "too long");
    }
}

#[tokio::test]
async fn dropping_a_task_hangs_up_and_leaves_nothing() {
    let scene = Scene::new().await;
    scene.site.stall("/");
    let drafts = async |count| {
        while scene.drafts() != count {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::select! {
        ended = scene.on("fetch", "/") => panic!("{ended:?}"),
        () = drafts(1) => {}
    }
    let mut seen = scene.site.seen.subscribe();
    let cleared = async { tokio::join!(drafts(0), seen.wait_for(|seen| seen.closed == 1)).0 };
    tokio::time::timeout(Duration::from_mins(2), cleared).await.unwrap();
}

#[tokio::test]
async fn absurd_html_is_refused_and_deep_html_is_read() {
    let scene = Scene::new().await;
    let reopened: String = (0..150).map(|n| format!("<b id={n}>")).collect();
    for html in [
        "<blockquote>".repeat(200_000),
        format!("<template>{}", "<span>".repeat(200_000)),
        format!("<p>{reopened}{}", "<p>x".repeat(200_000)),
    ] {
        scene.site.page("/", html);
        assert_says(scene.on("extract", "/").await, "too tangled");
    }
    scene.site.page("/", "<blockquote>".repeat(190) + "bottom");
    assert!(column(&scene.on("extract", "/").await.unwrap(), "markdown")[0].contains("bottom"));
}

#[test]
fn bad_inputs_are_refused_by_name() {
    let url = "https://example.org/";
    for (task, inputs, words) in [
        ("fetch", json!({}), "missing field `url`"),
        ("fetch", json!({ "url": "example.org" }), "like https://"),
        ("fetch", json!({ "url": "file:///a" }), "not http"),
        ("extract", json!({ "url": "https://me:secret@example.org" }), "password"),
        ("extract", json!({ "url": url.repeat(200) }), "longer than"),
        ("batch_fetch", json!({ "urls": vec![url; 101] }), "1 to 100"),
        ("crawl", json!({ "url": url, "max_pages": 0 }), "max_pages is 0"),
        ("crawl", json!({ "url": url, "depth": 1 }), "unknown field `depth`"),
        ("research", json!({ "question": " ", "urls": [url] }), "question"),
    ] {
        let error = Task::named(task).unwrap().check(inputs).unwrap_err();
        assert!(error.code == ErrorKind::Usage && error.message.contains(words), "{error}");
    }
}
