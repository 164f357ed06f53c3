use futures::FutureExt;
use protocol::job::Launch;

use super::*;

/// An image's files. Those in a `bin` folder, and those that end in `.sh`, are executable.
struct Listed(&'static str);

impl Files for Listed {
    async fn entry(&self, path: &str) -> Entry {
        let executable = path.contains("/bin/") || path.ends_with(".sh");
        let is_listed = self.0.split(' ').any(|it| it == path);
        if is_listed { Entry::File { executable } } else { Entry::Missing }
    }

    async fn head(&self, _: &str) -> Vec<u8> {
        Vec::new()
    }
}

const IMAGE: Listed = Listed(
    "/bin/python3 /bin/gcc /bin/gzip /app/app.py /app/run.sh /app/app /app/tool/__main__.py \
     /app/both.py /app/sent.py /work/both.py /top.py",
);

fn words(line: &str) -> Vec<String> {
    line.split_whitespace().map(String::from).collect()
}

/// The working folder and the arguments, for an image with this `ENTRYPOINT`, `CMD` and `WORKDIR`.
fn started([entrypoint, cmd, workdir]: [&str; 3], launch: Launch, command: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let job =
        Job { folder: folder.path().into(), command: words(command), launch, ..Job::for_tests() };
    std::fs::create_dir(job.work()).unwrap();
    for (name, text) in [("sent.py", ""), ("a.txt", "data"), ("a.sh", "#!/bin/sh"), ("gzip", "")] {
        std::fs::write(job.work().join(name), text).unwrap();
        #[cfg(unix)]
        rustix::fs::chmod(job.work().join(name), 0o755.into()).unwrap();
    }
    let (entrypoint, cmd) = (words(entrypoint), words(cmd));
    let config = Config { entrypoint, cmd, workdir: workdir.into(), ..Config::default() };
    let command = Command::new(&job, &config, "/usr/bin:/bin").unwrap();
    let start = command.choose(&IMAGE).now_or_never().unwrap();
    format!("{}: {}", start.workdir, command.argv(start).join(" "))
}

#[test]
fn a_command_starts_in_work_unless_it_is_the_images_own_or_its_code_is_only_elsewhere() {
    let app = ["", "python3 app.py", "/app/"];
    for (image, command, expected) in [
        (app, "", "/app: python3 app.py"),
        (app, "python3 -u app.py a.txt", "/app: python3 -u app.py a.txt"),
        (app, "python3 -m tool", "/app: python3 -m tool"),
        (app, "./run.sh", "/app: ./run.sh"),
        (app, "/app/run.sh a.txt", "/work: /app/run.sh a.txt"),
        (app, "python3 sent.py", "/work: python3 sent.py"),
        (app, "python3 both.py", "/work: python3 both.py"),
        (app, "python3 -c app", "/work: python3 -c app"),
        (app, "gcc -o app main.c", "/work: gcc -o app main.c"),
        (["", "python3 top.py", ""], "", "/: python3 top.py"),
        (["", "gzip -h", ""], "", "/work: gzip -h"),
        (["./run.sh", "", "/app"], "--fast", "/app: ./run.sh --fast"),
        (["tini -- python3 app.py", "", "/app"], "serve", "/app: tini -- python3 app.py serve"),
    ] {
        assert_eq!(started(image, Launch::default(), command), expected);
    }
}

#[test]
fn words_that_name_no_program_go_to_the_entry_point() {
    let (tool, plain) = (["tool", "--help", "/app"], ["", "", ""]);
    for (image, command, expected) in [
        (tool, "", "/app: tool --help"),
        (tool, "-v x", "/work: tool -v x"),
        (tool, "python3 -v", "/work: python3 -v"),
        (tool, "/bin/gzip", "/work: /bin/gzip"),
        (tool, "a.txt b", "/work: tool a.txt b"),
        (tool, "./a.txt", "/work: tool ./a.txt"),
        (tool, "a.sh", "/work: tool a.sh"),
        (tool, "./a.sh", "/work: ./a.sh"),
        (tool, "./run.sh", "/app: ./run.sh"),
        (tool, "https://example.org/a", "/work: tool https://example.org/a"),
        (plain, "a.sh x", "/work: ./a.sh x"),
        (plain, "gzip x", "/work: gzip x"),
    ] {
        assert_eq!(started(image, Launch::default(), command), expected);
    }
}

#[test]
fn the_options_override_the_image() {
    let run = |entrypoint: Option<&str>, workdir: Option<&str>, command| {
        let (entrypoint, workdir) = (entrypoint.map(Into::into), workdir.map(Into::into));
        started(["tool", "--help", "/app"], Launch { entrypoint, workdir, user: None }, command)
    };
    assert_eq!(run(Some("git"), None, "gzip x"), "/work: git gzip x");
    assert_eq!(run(Some("git"), None, ""), "/work: git");
    assert_eq!(run(Some("a.sh"), None, "x"), "/work: ./a.sh x");
    assert_eq!(run(Some(""), None, "a.txt"), "/work: ./a.txt");
    assert_eq!(run(None, Some("/srv"), ""), "/srv: tool --help");
    assert_eq!(run(None, Some("./sub/"), "python3 app.py"), "/work/sub: python3 app.py");
}

#[test]
fn a_files_first_bytes_give_its_format() {
    let has_crlf = |head: &str| Format::of(head.as_bytes()).has_crlf_in_name();
    assert!(has_crlf("#!/bin/sh\r\n") && has_crlf("#! /usr/bin/env  python3\r\n"));
    assert!(!has_crlf("#!/usr/bin/perl -w\r\n") && !has_crlf("#!/bin/sh\necho\r\n"));
    assert_eq!(Format::of(b"MZ is text\n\0"), Format::Text);
    assert_eq!(Format::of(b"MZ\x90\0"), Format::Foreign("Windows"));
    assert_eq!(Format::of(b"\xcf\xfa\xed\xfe"), Format::Foreign("macOS"));

    // A 32-bit header, one program header, and the loader's name.
    let mut elf = [b"\x7fELF\x01\x01".as_slice(), &[0; 78], b"/lib/ld.so\0"].concat();
    for (offset, value) in [(18, 40), (28, 52), (42, 32), (44, 1), (52, 3), (56, 84)] {
        elf[offset] = value;
    }
    assert_eq!(
        Format::of(&elf),
        Format::Elf { architecture: "arm", loader: Some("/lib/ld.so".into()) }
    );
    for length in 4..elf.len() {
        assert!(matches!(
            Format::of(&elf[..length]),
            Format::Data | Format::Elf { loader: None, .. }
        ));
    }
}
