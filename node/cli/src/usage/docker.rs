//! Docker's commands and options, each with pitchin's way to do the same.

/// The commands that take the options of `run`.
pub const JOB_COMMANDS: [&str; 3] = ["run", "batch", "code"];

const VOLUME: &str = "send a file or folder with --file SRC:DEST and write results to /work/out, \
    or use a worker's folder with --mount NAME:DEST or --cache NAME:PATH";
const NETWORK: &str =
    "pass --network with no value to use the worker's network, or leave it out for none";
const GPUS: &str = "give --gpus a number, such as --gpus 1";
const PORTS: &str =
    "use `pitchin run --publish PORT`, or `pitchin forward ID PORT` while the job runs";
const NO_TERMINAL: &str = "leave it out, since only `pitchin run` gives a job a terminal";
const NO_PRIVILEGES: &str = "leave it out, since no job gets more privileges \
    (--user root makes it root inside its sandbox)";
const WORKERS_NETWORK: &str =
    "leave it out, since a job has either no network or, with --network, the worker's";
const UNSUPPORTED: &str = "leave it out, since pitchin has no such setting";

/// Options with a space between their spellings, whether they take a value, and the advice.
type Options = &'static [(&'static str, bool, &'static str)];

const RUN: Options = &[
    ("-v --volume --volumes-from --volume-driver", true, VOLUME),
    ("--rm", false, "leave it out, since a job's sandbox is always removed"),
    (
        "--name -l --label --label-file --annotation",
        true,
        "use --tag, and find the job with `pitchin jobs --tag TAG`",
    ),
    (
        "--env-file",
        true,
        "pass each variable with --env NAME=VALUE, or send the file with --file and read it in the job",
    ),
    ("--interactive", false, "use -i or --stdin"),
    ("-t --tty", false, NO_TERMINAL),
    (
        "-a --attach --detach-keys",
        true,
        "leave it out, since a job's output is shown unless you pass --detach",
    ),
    ("--privileged", false, NO_PRIVILEGES),
    (
        "--cap-add --cap-drop --security-opt --sysctl --userns --ipc --pid --uts --cgroupns",
        true,
        NO_PRIVILEGES,
    ),
    ("--group-add", true, "use --user USER:GROUP"),
    ("--device --device-cgroup-rule", true, "use --gpus N, since a job gets no other devices"),
    ("--runtime", true, "use --gpus N for GPUs, or --isolation vm for a kernel of its own"),
    ("--net", true, NETWORK),
    (
        "--add-host --dns --dns-search --dns-option --link --ip --ip6 --mac-address --network-alias --net-alias",
        true,
        WORKERS_NETWORK,
    ),
    ("-p --publish --expose", true, PORTS),
    ("-P --publish-all", false, PORTS),
    (
        "--platform",
        true,
        "choose a computer of that platform with --on NAME, since each worker runs an image's build for its own",
    ),
    ("--pull", true, "run `pitchin image pull NAME` first"),
    (
        "-m --memory-reservation --memory-swap --memory-swappiness --kernel-memory",
        true,
        "use --memory SIZE",
    ),
    ("--shm-size", true, "use --memory SIZE, since /dev/shm counts as the job's memory"),
    ("-c --cpu-shares --cpu-quota --cpu-period --cpuset-cpus --cpuset-mems", true, "use --cpus N"),
    ("--storage-opt", true, "use --disk SIZE"),
    ("--tmpfs", true, "write to /tmp or /dev/shm, which are thrown away with the job"),
    ("--read-only", false, "leave it out, since a job's changes to its image are thrown away"),
    ("--init", false, "leave it out, since pitchin starts a job's command under an init process"),
    (
        "--restart",
        true,
        "use --attempts N for a computer's faults, and `pitchin retry ID` for the job's own",
    ),
    (
        "--stop-timeout --stop-signal",
        true,
        "use --grace TIME, which is the time between SIGTERM and SIGKILL",
    ),
    ("--cidfile", true, "use --detach, which prints the job's id"),
    ("--log-driver --log-opt", true, "leave it out, and read the output with `pitchin logs ID`"),
    (
        "--hostname --domainname --ulimit --pids-limit --oom-score-adj --blkio-weight --cgroup-parent \
      --health-cmd --health-interval --health-retries --health-timeout --health-start-period",
        true,
        UNSUPPORTED,
    ),
    (
        "-q --quiet --sig-proxy --no-healthcheck --oom-kill-disable --disable-content-trust",
        false,
        UNSUPPORTED,
    ),
];

const JSON: &str = "use --json";
const FORMAT: Options = &[("-q --quiet --no-trunc", false, JSON), ("--format", true, JSON)];

const PROJECT: Options = &[
    (
        "-i -t --interactive --tty --stdin",
        false,
        "leave it out, since the command has your standard input and your terminal",
    ),
    (
        "-f --file -v --volume",
        true,
        "leave it out, since the project's files are sent (--include GLOB adds ignored ones)",
    ),
    ("-w --workdir", true, "change to that folder first"),
    ("-d --detach", false, "end the line with &, or use `pitchin exec --detach`"),
];

/// The options of other commands. `-j` is GNU parallel's.
const OTHERS: [(&str, Options); 12] = [
    ("do", PROJECT),
    ("shell", PROJECT),
    (
        "cp",
        &[(
            "-r -R -a --recursive --archive",
            false,
            "leave it out, since folders are always copied whole",
        )],
    ),
    ("batch", &[("-j --jobs", true, "use --concurrency N")]),
    ("jobs", &[("-f --filter", true, "use --status or --tag")]),
    ("jobs", FORMAT),
    ("job", FORMAT),
    ("image ls", FORMAT),
    ("logs", &[("-n --tail", true, "pipe the output to `tail`")]),
    (
        "logs",
        &[
            ("--since --until", true, "leave it out, since logs hold no times"),
            ("-t --timestamps", false, "leave it out, since logs hold no times"),
        ],
    ),
    ("rm", &[("-f --force", false, "stop the job first with `pitchin cancel ID`")]),
    (
        "cancel",
        &[(
            "-t --time --timeout -s --signal",
            true,
            "start the job with --grace TIME, which is the time between SIGTERM and SIGKILL",
        )],
    ),
];

/// Commands of `docker` and `docker container`, with a space between those that share their advice.
const COMMANDS: [(&str, &str); 16] = [
    ("ps ls list", "`pitchin jobs` lists jobs"),
    ("inspect", "`pitchin job ID` shows a job, and `pitchin image ls` lists images"),
    ("stop kill", "`pitchin cancel ID` stops a job"),
    ("start restart", "`pitchin retry --again ID` runs a job again"),
    ("create", "`pitchin run --detach` starts a job and prints its id"),
    ("attach", "`pitchin logs -f ID` follows a job"),
    ("exec", "`pitchin exec ID` runs a command in a job or a workspace"),
    ("port", "`pitchin forward ID PORT` serves a job's port on this computer"),
    (
        "cp export",
        "`pitchin cp ID:PATH DEST` copies from a running job, and `pitchin save ID DIR` copies results",
    ),
    ("info stats top system", "`pitchin status` shows your computers and their use"),
    ("version", "`pitchin --version` prints the version"),
    ("volume", "`pitchin cache ls` lists the folders that --cache keeps"),
    ("network", "`pitchin run --network` gives a job the worker's network"),
    ("compose", "a job is one container, so start its services from one script with `pitchin run`"),
    ("login logout", "pitchin uses the credentials of `docker login`"),
    ("container", "`pitchin run` starts a job, and `pitchin jobs` lists them"),
];

/// Commands of `docker` and `docker image`.
const IMAGE_COMMANDS: [(&str, &str); 6] = [
    ("images inspect history", "`pitchin image ls` lists images"),
    ("pull", "`pitchin image pull NAME` pulls an image, as the first job that names it would"),
    ("rmi", "`pitchin image rm NAME` removes an image"),
    ("load import", "`pitchin image import FILE --name NAME` adds an image from a file"),
    (
        "build buildx commit",
        "build it with Docker or Podman and name it in `pitchin run`, or change an image with `pitchin run IMAGE --setup COMMAND`",
    ),
    (
        "push tag",
        "a job's image is sent to its worker, so no registry is needed; `pitchin image import FILE --name NAME` names one",
    ),
];

fn is_among(spellings: &str, typed: &str) -> bool {
    spellings.split_whitespace().any(|spelling| spelling == typed)
}

/// The advice for an option that `command` lacks, and whether the option takes a value.
pub fn option(command: &str, typed: &str) -> Option<(&'static str, bool)> {
    let others = OTHERS.iter().filter(|(name, _)| *name == command).map(|(_, options)| *options);
    let mut all = others.chain(JOB_COMMANDS.contains(&command).then_some(RUN)).flatten();
    let (_, takes_value, advice) = all.find(|(spellings, ..)| is_among(spellings, typed))?;
    Some((advice, *takes_value))
}

/// The advice for an option that pitchin has too, if `value` is in Docker's form.
pub fn value(option: &str, value: &str) -> Option<&'static str> {
    let source = value.split(':').next().unwrap_or_default();
    match option {
        "--mount" if source.contains(['=', '/', '.']) => Some(VOLUME),
        "--network" if is_among("host none bridge default container", source) => Some(NETWORK),
        "--gpus" if value == "all" || value.contains('=') => Some(GPUS),
        _ => None,
    }
}

/// The advice for a command `typed` that does not exist under `parent`, and that `next` follows.
pub fn command(parent: &str, typed: &str, next: Option<&str>) -> Option<&'static str> {
    let find = |table: &[(&str, &'static str)], typed: &str| {
        table.iter().find(|(spellings, _)| is_among(spellings, typed)).map(|(_, advice)| *advice)
    };
    match parent {
        "" if typed == "container" => {
            next.and_then(|next| find(&COMMANDS, next)).or(find(&COMMANDS, typed))
        }
        "" => find(&COMMANDS, typed).or(find(&IMAGE_COMMANDS, typed)),
        "image" => find(&IMAGE_COMMANDS, typed),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::commands::Arguments;
    use crate::tests::has_flag;

    #[test]
    fn advice_names_only_commands_and_options_that_exist() {
        let mut root = Arguments::command();
        root.build();
        let options = OTHERS.iter().flat_map(|(_, options)| *options).chain(RUN).map(|it| it.2);
        let commands = COMMANDS.iter().chain(&IMAGE_COMMANDS).map(|it| it.1);
        for advice in options.chain(commands).chain([GPUS]) {
            let words: Vec<_> = advice.split([' ', '`', ',', '(', ')']).collect();
            for flag in words.iter().filter_map(|word| word.strip_prefix("--")) {
                assert!(has_flag(&root, flag), "{advice}");
            }
            for typed in advice.split("`pitchin ").skip(1) {
                let names = typed.split('`').next().unwrap().split(' ');
                let mut names =
                    names.take_while(|name| name.bytes().all(|it| it.is_ascii_lowercase()));
                assert!(
                    names.try_fold(&root, |parent, name| parent.find_subcommand(name)).is_some(),
                    "{advice}"
                );
            }
        }
    }
}
