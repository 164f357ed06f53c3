use super::*;

fn linking(title: &str, links: &[&str]) -> String {
    let links: String = links.iter().map(|to| format!("<a href='{to}'>link</a> ")).collect();
    format!("<title>{title}</title><p>This is {title}. {links}")
}

#[test]
fn every_input_has_a_type_and_a_description() {
    for task in TASKS {
        for (name, input) in task.schema()["properties"].as_object().unwrap() {
            assert!(input["type"].is_string() && input["description"].is_string(), "{name}");
        }
    }
}

#[tokio::test]
async fn fetch_stores_exact_bytes_under_a_safe_name() {
    let scene = Scene::new().await;
    let content: Vec<u8> = (0..3_000_000_u32).map(|n| (n.wrapping_mul(n) >> 9) as u8).collect();
    scene.site.redirect("/latest", "/..%2Fa%20b.png");
    scene.site.answer("/..%2Fa%20b.png", "200 OK\ncontent-encoding: gzip", gzip(&content));
    let harvest = scene.on("fetch", "/latest").await.unwrap();
    assert!(scene.content(&harvest.rows[0]) == content);
    assert_eq!(
        (&*harvest.files[0].name, &*harvest.files[0].media_type),
        (".._a b.png", "image/png")
    );
    assert!(!harvest.rows[0].contains_key("text"));
}

#[tokio::test]
async fn batch_fetch_answers_each_url_in_order() {
    let scene = Scene::new().await;
    scene.site.answer("/a", "200 OK\ncontent-type: text/csv; charset=utf-8", "x,y\n");
    scene.site.answer("/c", "200 OK", "é".repeat(9000));
    let urls = ["/a", "/b", "/c"].map(|path| scene.site.url(path));
    let harvest = scene.run("batch_fetch", json!({ "urls": urls })).await.unwrap();
    assert_eq!(column(&harvest, "url"), urls);
    assert_eq!(column(&harvest, "error"), ["", "the server answered 404 Not Found", ""]);
    assert_eq!(column(&harvest, "text"), ["x,y\n", "", &"é".repeat(2048)]);
    assert_eq!(harvest.rows[2]["truncated"], true);
    assert_eq!((harvest.files.len(), &*harvest.files[0].media_type), (2, "text/csv"));
}

#[tokio::test]
async fn extract_keeps_the_article_and_drops_the_rest() {
    let scene = Scene::new().await;
    let prose = "Beans are roasted, rested, ground and brewed, and each step matters. ".repeat(10);
    let html = format!(
        "<meta charset=latin1><title>Caf~ notes</title><script>alert('no')</script>\
         <nav><a href=/>Home</a> <a href=/shop>Shop</a></nav>\
         <article><p>{prose}<h2>Grinding</h2><p>{prose}<a href=burrs>See <b>burrs</b></a></article>\
         <footer>Cookie settings</footer>"
    );
    let latin1: Vec<u8> = html.bytes().map(|byte| if byte == b'~' { 0xe9 } else { byte }).collect();
    scene.site.page("/notes/coffee.html", latin1);
    let harvest = scene.on("extract", "/notes/coffee.html").await.unwrap();
    let (markdown, link) = (column(&harvest, "markdown")[0], scene.site.url("/notes/burrs"));
    assert!(markdown.starts_with("# Café notes\n\nBeans are roasted"), "{markdown}");
    assert!(
        markdown.contains("\n## Grinding\n") && markdown.contains(&format!("]({link})")),
        "{markdown}"
    );
    assert!(["alert", "Shop", "Cookie"].iter().all(|word| !markdown.contains(word)), "{markdown}");
    assert_eq!(scene.content(&harvest.rows[0]), markdown.as_bytes());
    assert_eq!(harvest.files[0].name, "coffee.md");

    scene.site.answer("/a.pdf", "200 OK\ncontent-type: application/pdf", "%PDF");
    assert_says(scene.on("extract", "/a.pdf").await, "`fetch` takes any file");
    scene.site.page("/empty", "");
    scene.on("extract", "/empty").await.unwrap();
}

#[tokio::test]
async fn a_crawl_stays_on_its_site_and_obeys_robots_txt() {
    let (mut scene, other) = (Scene::new().await, Site::start().await);
    let site = scene.site.clone();
    scene.open_only(&[&site, &other]);
    let rules = "User-agent: *\nDisallow: /\n\nUser-agent: pitchin\nDisallow: /private\n";
    site.answer("/robots.txt", "200 OK", rules);
    let links = ["a", "/a#part", "/private/x", "/gone", "/sly", "/away", "/again", &other.url("/")];
    site.page("/", linking("start", &links) + "<a rel='ugc NoFollow' href=/paid>ad</a>");
    site.page("/a", linking("a", &["/", "b", "mailto:a@example.org"]));
    site.page("/b", "<meta name=robots content=nofollow>".to_owned() + &linking("b", &["/c"]));
    site.redirect("/sly", "/private/y");
    site.redirect("/away", &other.url("/"));
    site.redirect("/again", "/a");

    let harvest = scene.on("crawl", "/").await.unwrap();
    assert_eq!(column(&harvest, "title"), ["start", "a", "b"]);
    assert!(scene.content(&harvest.rows[2]).starts_with(b"# b\n\nThis is b."));
    assert_eq!(site.paths(), ["/robots.txt", "/", "/a", "/gone", "/sly", "/away", "/again", "/b"]);
    assert_eq!((other.seen.borrow().opened, harvest.notes.len()), (0, 4), "{:?}", harvest.notes);

    let two = scene.run("crawl", json!({ "url": site.url("/"), "max_pages": 2 })).await.unwrap();
    assert!(two.rows.len() == 2 && two.notes[0].starts_with("stopped at max_pages"));
    assert_says(scene.on("crawl", "/private").await, "robots.txt forbids");
    site.answer("/robots.txt", "503 Busy", "");
    assert_says(scene.on("crawl", "/").await, "robots.txt cannot be read");
}

#[tokio::test]
async fn a_crawl_ends_rather_than_hurry_a_site_or_chase_dead_links() {
    let scene = Scene::new().await;
    let dead: Vec<_> = (0..50).map(|n| format!("/{n}")).collect();
    scene.site.page("/", linking("start", &dead.iter().map(String::as_str).collect::<Vec<_>>()));
    scene.run("crawl", json!({ "url": scene.site.url("/"), "max_pages": 2 })).await.unwrap();
    assert_eq!(scene.site.paths().len(), 2 + 10);

    scene.site.answer("/robots.txt", "200 OK", "User-agent: *\nCrawl-delay: 3600\n");
    assert!(scene.on("crawl", "/").await.unwrap().notes[0].starts_with("ran out of time"));
    assert_eq!(scene.site.paths().len(), 2 + 10 + 2);
}

#[tokio::test]
async fn research_gives_the_best_passages_with_their_sources() {
    let scene = Scene::new().await;
    let (site, filler) = (&scene.site, "The orchard is what the family is known for. ".repeat(60));
    site.page("/", linking("farm", &["/trees", "/bees"]));
    site.page("/trees", format!("<p>{filler}<p>Pruned trees rest all winter."));
    site.page("/bees", format!("<p>{filler}<h2>Hives</h2><p>A bee survives winters in a cluster."));
    let urls = [site.url("/missing"), site.url("/")];
    let ask = |question| scene.run("research", json!({ "question": question, "urls": urls }));

    let harvest = ask("How do the bees survive in winter?").await.unwrap();
    assert_eq!(column(&harvest, "passage")[0], "## Hives\n\nA bee survives winters in a cluster.");
    assert_eq!(column(&harvest, "url")[0], site.url("/bees"));
    assert!(column(&harvest, "url").contains(&&*site.url("/trees")));
    assert!(column(&harvest, "passage").iter().all(|passage| passage.len() <= 1500));
    assert!(harvest.notes[0].contains("404"));
    let nothing = ask("What is the zeppelin?").await.unwrap();
    assert!(nothing.rows.is_empty() && nothing.notes[0].contains("try other words"));
}
