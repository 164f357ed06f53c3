//! Lists tasks, and finds one that is ready.

use std::sync::Arc;

use api::batches::Inputs;
use api::tasks::{List, TaskInfo, Tasks};
use api::{Error, Updates};
use content::files::Files;
use os::blocking;
use parking_lot::RwLock;
use protocol::hint::Notice;
use store::home::Home;
use store::settings::Settings;
use webtasks::Browser;

use super::{Asker, Task, Work};

/// Finds tasks, and turns their inputs into work.
#[derive(Clone)]
pub(crate) struct TaskService {
    pub home: Home,
    pub settings: Arc<RwLock<Settings>>,
    pub files: Files,
}

impl TaskService {
    pub(crate) async fn list_tasks(&self, call: List, _: &Updates) -> Result<Tasks, Error> {
        let home = self.home.clone();
        let (all, broken) = blocking::run(move || Task::all(&home)).await;
        let query = call.query.unwrap_or_default().to_lowercase();
        let matches = |task: &&Task| {
            let text = format!("{} {}", task.id(), task.description()).to_lowercase();
            query.split_whitespace().all(|word| text.contains(word))
        };
        Ok(Tasks {
            tasks: all.iter().filter(matches).map(|task| self.info(task)).collect(),
            broken,
        })
    }

    /// Fails if the task is unknown, broken or not ready.
    pub(crate) async fn task(&self, id: &str) -> Result<Arc<Task>, Error> {
        let (home, id) = (self.home.clone(), id.to_owned());
        let task = blocking::run(move || Task::named(&home, &id)).await?;
        self.check_ready(&task).map(|()| Arc::new(task))
    }

    pub(crate) async fn work_of_task(
        &self,
        task: &Arc<Task>,
        inputs: Inputs,
        asker: Asker,
    ) -> Result<Work, Error> {
        let (task, files) = (Arc::clone(task), self.files.clone());
        blocking::run(move || task.work(inputs, &asker, &files)).await
    }

    fn check_ready(&self, task: &Task) -> Result<(), Error> {
        if let Task::Web(_) = task {
            Browser::new(&self.settings.read().web, self.files.clone())?;
        }
        Ok(())
    }

    fn info(&self, task: &Task) -> TaskInfo {
        let own = if let Task::Own(own) = task { Some(own) } else { None };
        let price = match task {
            Task::Web(_) => "Free: it runs on this computer.",
            _ if own.is_some_and(|own| own.stays_home()) => "Free: it runs on own computers only.",
            _ => "Free on own computers; credits on a community member's, up to max_cost.",
        };
        let problem = self.check_ready(task).err().map(Notice::from);
        TaskInfo {
            id: task.id().into(),
            description: task.description().into(),
            input_schema: task.schema(),
            price: price.into(),
            ready: problem.is_none(),
            problem,
            file: own.map(|own| own.path.to_string_lossy().into()),
        }
    }
}
