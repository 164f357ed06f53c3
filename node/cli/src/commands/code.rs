//! `code`.

use std::path::{Path, PathBuf};

use api::ErrorKind;
use api::jobs::{Input, Language, Submit};

use super::job_args::JobArgs;
use crate::input::files;
use crate::input::options::one_of;
use crate::{Context, Outcome};

/// Run a short Python or Node program, with common libraries installed
#[derive(Debug, clap::Args)]
#[command(after_help = "\
python is 3.12 with pandas, numpy, scipy, matplotlib, openpyxl, xlsxwriter, pillow, pypdf and
python-docx. node is 22 with date-fns, csv-parse, csv-stringify and lodash. Each is built on first use.
The program runs in the folder that holds its input files, and each file that it writes there is
returned. The default limits are 1 core, 1 GiB and 60 s.

Examples:
  pitchin code python chart.py --file sales.csv --out results
  pitchin code python query.py --with duckdb
  pitchin code node report.js -- 2026-01-31")]
pub struct Code {
    /// The program's language
    #[arg(value_parser = one_of([("python", Language::Python), ("node", Language::Node)]))]
    language: Language,
    /// The program
    #[arg(value_name = "FILE")]
    program: PathBuf,
    /// The program's arguments
    #[arg(last = true)]
    arguments: Vec<String>,
    /// Install this pip or npm package first, and cache it; repeatable
    #[arg(long = "with", value_name = "PACKAGE")]
    packages: Vec<String>,
    #[command(flatten)]
    job: JobArgs,
}

impl Code {
    pub async fn run(self, cx: &Context) -> Outcome {
        let program = files::parse(self.program.as_os_str())?;
        let name = program.destination.to_str().filter(|_| Path::new(&program.source).is_file());
        let name = name.ok_or_else(|| {
            let path = &self.program;
            ErrorKind::Usage
                .because(format!("the program {path:?} must be a file with a UTF-8 name"))
        })?;
        // Otherwise an interpreter would read a name with a dash first as an option.
        let name = if name.starts_with('-') { format!("./{name}") } else { name.into() };
        let complete = |job: &mut Submit| {
            job.language = Some(self.language);
            job.packages = self.packages;
            job.command = [vec![name], self.arguments].concat();
            if !job.files.iter().any(|input| brings(input, &program)) {
                job.files.push(program);
            }
        };
        self.job.submit(cx, &[], complete).await
    }
}

/// Whether `input`, which may be a folder, already puts `file` in its place.
fn brings(input: &Input, file: &Input) -> bool {
    let within = Path::new(&file.source).strip_prefix(&input.source);
    within.is_ok_and(|within| Path::new(&input.destination).join(within) == file.destination)
}
