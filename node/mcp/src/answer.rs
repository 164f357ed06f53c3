//! Which calls each tool makes.

use api::assistant::{Cancel, Look, Patience, Retry, Run};
use api::batches::Inputs;
use api::node::GetStatus;
use api::schema::read;
use api::{Error, assistant_workspaces, credits, files, jobs, tasks};
use protocol::ids::JobId;
use serde::Deserialize;
use serde_json::json;

use super::caller::Caller;
use super::catalogue::{ListJobs, Tool};
use super::present::{self, Answer, Detail};

const JOBS_PAGE: usize = 20;
const ASK_FOR_DOCTOR: &str = "ask the person to run `pitchin doctor`";

/// What a tool that is itself an operation may say of its wait.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Wait {
    wait: Option<bool>,
    wait_sec: Option<f64>,
}

impl Caller {
    pub async fn answer(&self, tool: Tool, arguments: Inputs) -> Result<Answer, Error> {
        Ok(match tool {
            Tool::RunJob | Tool::CodeRun | Tool::RunBatch => self.run_now(tool, arguments).await?,
            Tool::WorkspaceStart => {
                let start: assistant_workspaces::Start = read(arguments)?;
                Answer::of(self.wait(start, Patience::Usual).await?)
            }
            Tool::WorkspaceExec => {
                let exec: assistant_workspaces::Exec = read(arguments)?;
                self.present(self.wait(exec, Patience::Usual).await?, Detail::default()).await
            }
            Tool::WorkspaceStop => {
                Answer::of(self.ask(read::<assistant_workspaces::Stop>(arguments)?).await?)
            }
            Tool::CreateJob => self.run(read(arguments)?, Patience::None).await?,
            Tool::GetJob => self.look(read(arguments)?, Patience::None).await?,
            Tool::CancelJob => {
                self.follow(self.ask(read::<Cancel>(arguments)?).await?, None).await?
            }
            Tool::RetryJob => {
                let retry: Retry = read(arguments)?;
                self.follow(self.ask_once(retry.clone()).await?, retry.wait_sec).await?
            }
            Tool::ListJobs => self.list_jobs(read(arguments)?).await?,
            Tool::ListTasks => Answer::of(self.ask(read::<tasks::List>(arguments)?).await?),
            Tool::FileLimits => Answer::of(self.ask(files::GetLimits {}).await?),
            Tool::FilesUpload => Answer::of(self.ask(read::<files::Upload>(arguments)?).await?),
            Tool::FilesList => Answer::of(self.ask(read::<files::List>(arguments)?).await?),
            Tool::FilesRead => self.read_file(read(arguments)?).await?,
            Tool::FilesSave => Answer::of(self.ask_once(read::<files::Save>(arguments)?).await?),
            Tool::FilesDelete => Answer::of(self.ask(read::<files::Delete>(arguments)?).await?),
            Tool::MeshStatus => self.mesh_status().await?,
        })
    }

    async fn run_now(&self, tool: Tool, payload: Inputs) -> Result<Answer, Error> {
        let stated = payload.iter().filter(|(name, _)| name.starts_with("wait"));
        let Wait { wait, wait_sec } = read(stated.map(|(k, v)| (k.clone(), v.clone())).collect())?;
        let patience = match (wait, tool) {
            (Some(false), _) => Patience::None,
            (_, Tool::RunJob) if self.hears_progress => Patience::Long,
            _ => Patience::Usual,
        };
        let operation = tool.name().into();
        self.run(Run { operation, payload, wait_sec, idempotency_key: None }, patience).await
    }

    async fn run(&self, run: Run, patience: Patience) -> Result<Answer, Error> {
        let wants_rows = run.payload.get("max_items").is_some_and(|stated| !stated.is_null());
        let is_program = run.operation == Tool::CodeRun.name();
        let report = self.wait(run, patience).await?;
        Ok(self.present(report, Detail { wants_rows, is_program, ..Detail::default() }).await)
    }

    async fn look(&self, look: Look, patience: Patience) -> Result<Answer, Error> {
        let detail = Detail {
            is_further_page: look.offset.is_some_and(|offset| offset > 0),
            output_offset: look.output_offset.unwrap_or(0),
            wants_log: look.offset.is_some(),
            ..Detail::default()
        };
        Ok(self.present(self.wait(look, patience).await?, detail).await)
    }

    async fn follow(&self, id: JobId, wait_sec: Option<f64>) -> Result<Answer, Error> {
        self.look(Look { job_id: id.to_string(), wait_sec, ..Look::default() }, Patience::Usual)
            .await
    }

    async fn list_jobs(&self, ListJobs { status, tag, offset }: ListJobs) -> Result<Answer, Error> {
        let offset = offset.unwrap_or(0);
        let page = self.ask(jobs::List { tag, status, offset, limit: JOBS_PAGE }).await?;
        let jobs: Vec<_> = page.jobs.iter().map(present::line).collect();
        Ok(Answer::of(
            json!({ "jobs": jobs, "next_offset": page.more.then(|| offset + jobs.len()) }),
        ))
    }

    async fn mesh_status(&self) -> Result<Answer, Error> {
        let mut status = self.ask(GetStatus).await?;
        // These words are for the person: they name paths of the home, and steps with sudo.
        if !std::mem::take(&mut status.problems).is_empty() {
            status.problems.push(format!("this computer has a problem; {ASK_FOR_DOCTOR}").into());
        }
        for problem in status.computers.iter_mut().filter_map(|it| it.problem.as_mut()) {
            *problem = format!("it cannot run jobs; {ASK_FOR_DOCTOR}");
        }
        // The person's workspaces name folders that an assistant may not see.
        status.workspaces.retain(|it| it.assistant_on.as_ref() == Some(&status.name));
        let mut status = json!(status);
        let credits = self.ask(credits::Show { community: None }).await?;
        status["communities"] = json!(credits.communities);
        status["assistant_left_today"] = credits.assistant_left_today.into();
        Ok(Answer::of(status))
    }
}
