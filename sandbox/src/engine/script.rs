//! The shell script that is a container's first process, and its messages on standard error.
//!
//! An engine writes a container's command and environment into databases where deleted bytes
//! linger, so they travel in this file instead. The script also outlives the command: it reaps
//! orphans, and reads the cgroup's counters, which an engine loses at exit. Podman 4 would not
//! otherwise notice a process that was killed for memory.

use std::time::Duration;

use protocol::units::Bytes;
use tokio::sync::oneshot;

use crate::command::{CANNOT_ENTER, Command, Condition, Start};
use crate::syscalls::{FOREIGN_PROGRAM, KILLED_BY_FILTER, ONE_USER};

/// Set by the engine or the shell, and not by the image or the job.
const INHERITED: &str = "HOME HOSTNAME NVIDIA_VISIBLE_DEVICES OLDPWD PATH PWD SHLVL TERM _ container \
    FTP_PROXY HTTP_PROXY HTTPS_PROXY NO_PROXY ftp_proxy http_proxy https_proxy no_proxy";
/// Names that some shell refuses to assign freely.
const RESERVED: [&str; 7] = ["BASHOPTS", "EUID", "LINENO", "OPTIND", "PPID", "SHELLOPTS", "UID"];
/// Podman's root folder is read-only even for its owner, and a job's root has no capability to
/// override that. BusyBox's `test -w` is always true for root, so this cannot check first.
const OPEN_ROOT: &str = "[ ! -O / ] || chmod 755 /";
/// In addition to the cgroup's weights, which work even if the image lacks these programs.
const LOWER_PRIORITY: &str = "{ renice -n 19 -p $$; ionice -c 3 -p $$; } >/dev/null";
/// What sizes the thread pools of OpenMP, the BLAS libraries, GNU `nproc`, Go and Python 3.13.
pub(super) const THREAD_COUNTS: [&str; 3] = ["GOMAXPROCS", "OMP_NUM_THREADS", "PYTHON_CPU_COUNT"];
const IS_PROGRAM: &str =
    r#"is_program() { for file; do [ -f "$file" ] && [ -x "$file" ] && return; done; }"#;
/// If the program is missing, `exec` fails and the shell prints the reason.
const LOOKUP: &str = r#"case $1 in
  */*) [ -f "$1" ] && [ -x "$1" ] ;;
  *) command -v -- "$1" >/dev/null ;;
esac || exec "$@"
echo "$0: started" >&2"#;
/// Run beside a job to stop it. The first signal only tells the script, which is process 1.
pub(super) const TERMINATE: &str = "kill -VTALRM 1; kill -TERM -1; kill -CONT -1";
const NOTE_TERMINATE: &str = "stopping=; trap stopping=1 VTALRM";
/// A shell dies of SIGTERM at once, while its children may still be saving their work.
const AWAIT_CHILDREN: &str =
    r#"while [ "$stopping" ] && kill -0 -1; do (sleep 0.1 || sleep 1); done"#;
/// The job may have used up its processes, so the report uses only shell built-ins. An engine
/// takes as long to copy an empty `out` as to run a short job, and no time to find it missing.
const EPILOGUE: &str = r#"oom=0 cpu=0 peak=0
for file in memory.events memory/memory.oom_control cpu.stat; do
  while read -r key value; do
    case $key in oom_kill) oom=$value ;; usage_usec) cpu=${value}000 ;; esac
  done </sys/fs/cgroup/$file
done
read -r value </sys/fs/cgroup/cpuacct/cpuacct.usage && cpu=$value
for file in memory.peak memory/memory.max_usage_in_bytes; do
  read -r value </sys/fs/cgroup/$file && peak=$value
done
echo "$0: used $oom $cpu $peak" >&3
trap 'exit $code' EXIT
rmdir out"#;
/// What a spare container runs: it reads a script up to a line that is its own name. Standard input
/// then goes on as the job's, since a shell reads no further than it must.
pub(super) const AWAIT: &str = r#"script=
while IFS= read -r line; do
  [ "$line" != "$0" ] || eval "$script"
  script="$script$line
"
done"#;
/// Goes before a script whose command must wait for a line of standard input.
pub(super) const HOLD: &str = "read -r _ || exit 1";
/// A longer line is not the script's.
const MAX_LINE_BYTES: usize = 8 << 10;

/// How to make a job's programs start as many threads as its CPU cap can keep busy.
#[derive(Default)]
pub(super) struct Threads {
    /// That number, unless it is all of the engine's cores.
    pub count: Option<usize>,
    /// As many cores to keep the job to, if they are known.
    pub cores: Vec<usize>,
}

/// The script that runs `command` with exactly `env`.
pub(super) fn text<'a>(
    command: &Command,
    env: impl Iterator<Item = (&'a str, &'a str)>,
    threads: &Threads,
    lent: bool,
    lacks_users: bool,
) -> String {
    let (mut exports, mut words) = (String::new(), Vec::new());
    for (name, value) in env {
        let pair = quote(&format!("{name}={value}"));
        if assignable(name) {
            exports.extend(["export ", &pair, "\n"]);
        } else {
            words.push(pair);
        }
    }
    let env = if words.is_empty() { String::new() } else { format!("env -- {}", words.join(" ")) };
    let (choice, threads) = (choice(command), limit_threads(threads));
    let lower_priority = if lent { LOWER_PRIORITY } else { "" };
    let explain = if lacks_users {
        format!("[ $code = 0 ] || echo 'pitchin: {ONE_USER}' >&3\n")
    } else {
        String::new()
    };
    // The braces make the shell read it all before the job can change it. Its own standard error is
    // closed, or the shell would add "Killed" to the job's. A core file could reach the host's
    // crash handler, with the job's memory in it.
    format!(
        "{{\nexec 3>&2 2>/dev/null\nulimit -c 0\n{NOTE_TERMINATE}\n{OPEN_ROOT}\n{lower_priority}\n(\n{threads}\n{choice}\
         exec 2>&3 3>&-\nunset {INHERITED}\n{exports}{LOOKUP}\nexec {env} \"$@\"\n)\ncode=$?\n\
         [ $code != {KILLED_BY_FILTER} ] || echo 'pitchin: {FOREIGN_PROGRAM}' >&3\n{explain}{AWAIT_CHILDREN}\n{EPILOGUE}\n}}\n"
    )
}

/// The script that only becomes the program `argv`.
pub(super) fn exec(argv: &[String]) -> String {
    format!("exec {}\n", words(argv))
}

/// The lines that enter the working folder, and leave the program and its arguments in `$@`.
fn choice(command: &Command) -> String {
    let take = |start: &Start| {
        let (words, workdir) = (words(&start.words), quote(&start.workdir));
        format!("set -- {words} \"$@\"; cd {workdir}")
    };
    let test = |condition: &Condition| match condition {
        Condition::Executable(paths) => format!("is_program {}", words(paths)),
        Condition::File(path) => format!("[ -f {} ]", quote(path)),
        Condition::Missing(path) => format!("[ ! -e {} ]", quote(path)),
    };
    let mut text =
        format!("{IS_PROGRAM}\nset -- {}\nif false; then :\n", words(&command.arguments));
    for (conditions, start) in &command.choices {
        let conditions = conditions.iter().map(test).collect::<Vec<_>>().join(" && ");
        text += &format!("elif {conditions}; then {}\n", take(start));
    }
    let otherwise = take(&command.otherwise);
    text + &format!("else {otherwise}\nfi || {{ echo \"$0: {CANNOT_ENTER}\" >&3; exit 126; }}\n")
}

/// The image's `taskset` keeps the job to its cores. Without that, variables tell the commonest
/// thread pools, unless the job sets them itself.
fn limit_threads(Threads { count, cores }: &Threads) -> String {
    let Some(count) = count else { return String::new() };
    let export =
        format!("export {}", THREAD_COUNTS.map(|name| format!("{name}={count}")).join(" "));
    let Some(last) = cores.last() else { return export };
    // An older BusyBox takes only a mask, and in a subshell `$$` is not this process.
    let digit =
        |index: usize| cores.iter().filter(|it| *it / 4 == index).map(|it| 1 << (it % 4)).sum();
    let mask: String =
        (0..=last / 4).rev().filter_map(|at| char::from_digit(digit(at), 16)).collect();
    format!("read -r pid _ </proc/self/stat && taskset -p {mask} \"$pid\" >/dev/null || {export}")
}

/// The standard input that makes [`AWAIT`], running under the name `path`, run `script`.
pub(super) fn spare_input(script: &str, path: &str) -> String {
    format!("{script}{path}\n")
}

fn assignable(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && !RESERVED.contains(&name)
}

fn words(words: &[String]) -> String {
    words.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" ")
}

fn quote(word: &str) -> String {
    shlex::Quoter::new().allow_nul(true).quote(word).expect("only NUL is ever refused").into()
}

/// The cgroup's counters when the command ended. A job can forge them, but only its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Counters {
    pub out_of_memory: bool,
    pub cpu_time: Duration,
    pub peak_memory: Bytes,
}

/// Takes the script's lines out of a job's standard error. A shell starts each of its messages with
/// the script's path, which is too random to be met by chance.
#[derive(Debug)]
pub(super) struct StderrFilter {
    mark: Vec<u8>,
    /// The start of the mark, or the mark and an unfinished line.
    held: Vec<u8>,
    started: Option<oneshot::Sender<()>>,
    /// Set once the script has finished.
    pub counters: Option<Counters>,
    /// Why the shell could not start the command.
    pub start_error: Option<String>,
}

impl StderrFilter {
    /// For the script at `path`, whose only slash is its first character.
    pub fn new(path: &str, started: oneshot::Sender<()>) -> Self {
        let (mark, started) = (format!("{path}: ").into(), Some(started));
        Self { mark, held: Vec::new(), started, counters: None, start_error: None }
    }

    /// The job's own part of `chunk`.
    pub fn pass(&mut self, chunk: &[u8]) -> Vec<u8> {
        let mut passed = Vec::with_capacity(chunk.len());
        for &byte in chunk {
            match self.mark.get(self.held.len()) {
                Some(&expected) if byte == expected => self.held.push(byte),
                Some(_) => {
                    passed.append(&mut self.held);
                    if byte == b'/' { self.held.push(byte) } else { passed.push(byte) }
                }
                None if byte == b'\n' => self.take_line(),
                None if self.held.len() < MAX_LINE_BYTES => self.held.push(byte),
                None => {
                    passed.append(&mut self.held);
                    passed.push(byte);
                }
            }
        }
        passed
    }

    /// What was held back when the stream ended.
    pub fn finish(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.held)
    }

    fn take_line(&mut self) {
        let line = std::mem::take(&mut self.held).split_off(self.mark.len());
        let line = String::from_utf8_lossy(&line);
        let numbers = line.strip_prefix("used ").unwrap_or_default().split(' ');
        match numbers.flat_map(str::parse).collect::<Vec<u64>>()[..] {
            [kills, cpu_ns, peak] => {
                self.counters = Some(Counters {
                    out_of_memory: kills > 0,
                    cpu_time: Duration::from_nanos(cpu_ns),
                    peak_memory: Bytes(peak),
                });
            }
            _ if line == "started" => drop(self.started.take().map(|started| started.send(()))),
            _ => self.start_error = line.rsplit(": ").next().map(str::to_owned),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[cfg(unix)]
    fn script_for<'a>(argv: &[String], env: impl Iterator<Item = (&'a str, &'a str)>) -> String {
        let otherwise = Start { words: argv[..1].into(), workdir: "/".into() };
        let command = Command { choices: Vec::new(), otherwise, arguments: argv[1..].into() };
        text(&command, env, &Threads::default(), false, false)
    }

    #[test]
    fn the_filter_passes_exactly_the_jobs_bytes_wherever_the_stream_is_cut() {
        let stream =
            b"a//.pit\xff/.pitchin-1: 3: exec: x: not found\nb/.pitchin-1: used 1 5 7\n/.p";
        for cut in 0..stream.len() {
            let mut filter = StderrFilter::new("/.pitchin-1", oneshot::channel().0);
            let passed =
                [filter.pass(&stream[..cut]), filter.pass(&stream[cut..]), filter.finish()];
            assert_eq!(passed.concat(), b"a//.pit\xffb/.p");
            assert_eq!(filter.start_error.as_deref(), Some("not found"));
            let cpu_time = Duration::from_nanos(5);
            let counters = Counters { out_of_memory: true, cpu_time, peak_memory: Bytes(7) };
            assert_eq!(filter.counters, Some(counters));
        }
    }

    #[test]
    fn the_filter_holds_no_endless_line() {
        let stream = [b"/.pitchin-1: ", &[b'x'; 2 * MAX_LINE_BYTES][..]].concat();
        assert_eq!(StderrFilter::new("/.pitchin-1", oneshot::channel().0).pass(&stream), stream);
    }

    #[cfg(unix)]
    #[test]
    fn a_waiting_shell_runs_only_a_whole_script_and_leaves_it_the_rest_of_its_input() {
        let argv = ["sh", "-c", "printf %s \"$0\"; cat", " a\\\n b "].map(String::from);
        let script = script_for(&argv, [("PATH", "/usr/bin:/bin")].into_iter());
        let run = |input: String| {
            let copy_stdin = r#"printf %s "$1" | /bin/sh -c "$2" /.pitchin-1"#;
            let mut shell = std::process::Command::new("/bin/sh");
            shell.args(["-c", copy_stdin, "sh", &input, AWAIT]).output().unwrap().stdout
        };
        assert_eq!(run(spare_input(&script, "/.pitchin-1") + "rest\n"), b" a\\\n b rest\n");
        assert_eq!(run(script), b"");
    }

    #[cfg(unix)]
    #[test]
    fn arguments_and_variables_never_become_syntax() {
        let odd = "it's $(exit 9) `x` \\\n\"*\" }";
        let run = |argv: &[&str]| {
            let argv: Vec<_> = argv.iter().map(|word| word.to_string()).collect();
            let env = [("PATH", "/usr/bin:/bin"), ("PLAIN", odd), ("a.b", odd), ("OPTIND", "x")];
            let script = script_for(&argv, env.into_iter());
            let mut shell = std::process::Command::new("/bin/sh");
            let output = shell.env_clear().args(["-c", &script]).output().unwrap();
            String::from_utf8(output.stdout).unwrap()
        };
        assert_eq!(run(&["printf", "%s|", odd, ""]), format!("{odd}||"));
        assert_eq!(run(&["printenv", "PLAIN", "a.b", "OPTIND"]), format!("{odd}\n{odd}\nx\n"));
    }
}
