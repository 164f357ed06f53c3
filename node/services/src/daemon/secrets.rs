//! Finds the secrets among a job's inputs. These calls block.

use std::path::Path;
use std::{fs, io};

use api::jobs::Input;
use content::files::Files;
use content::transfer;
use protocol::hint::Notice;
use protocol::ids::JobId;
use protocol::job::privacy::{Secret, is_credentials_file};
use protocol::job::{JobSpec, Placement};
use protocol::submitter::Request;
use store::home::Home;

use super::JobFolder;

const SHARED_SECRET: &str = "secret.json";
const SEARCHED: &str = "searched.json";

/// What a search found, or else which input has changed or cannot be read.
pub type Found = Result<Option<Secret>, Notice>;

/// The first credentials file among the inputs of the job `id`, which are listed and were named as `inputs`.
/// There is none if the job's placement is settled whatever they hold.
pub fn find_secret(
    home: &Home,
    files: &Files,
    id: JobId,
    request: &Request,
    inputs: &[Input],
) -> Result<Option<Secret>, transfer::Error> {
    if request.placement == Placement::Mine || request.privacy.permitted {
        return Ok(None);
    }
    let shared = request.spec.shared.map_or(Ok(None), |set| shared_secret(home, set.id))?;
    match shared.or_else(|| stored_secret(files, inputs)) {
        None if request.spec.input_entries > 0 => {
            transfer::find_credentials(&JobFolder::of(home, id).manifest())
        }
        found => Ok(found),
    }
}

/// The first of `inputs` that was put in the file store under the name of a credentials file.
pub fn stored_secret(files: &Files, inputs: &[Input]) -> Option<Secret> {
    let stored = inputs.iter().filter_map(|input| files.info(input.file_id()?).ok());
    let mut names = stored.flat_map(|file| file.other_names.into_iter().chain([file.name]));
    names.find(|name| is_credentials_file(name)).map(Secret::File)
}

/// The first credentials file among the inputs that a batch shares.
pub fn shared_secret(home: &Home, set: JobId) -> Result<Option<Secret>, transfer::Error> {
    let folder = JobFolder::shared(home, set);
    find_once(&folder.inputs().join(SHARED_SECRET), || {
        transfer::find_credentials(&folder.manifest())
    })
}

/// The first secret in the contents of the inputs of the job `id`, shared ones included.
pub fn search_inputs(home: &Home, id: JobId, spec: &JobSpec) -> Found {
    match spec.shared.map_or(Ok(None), |set| search_shared(home, set.id, &|| true)) {
        Ok(None) if spec.input_entries > 0 => search_own(home, id, &|| true),
        shared => shared,
    }
}

/// The same for the inputs that a batch shares. It fails once it is no longer wanted.
pub fn search_shared(home: &Home, set: JobId, is_wanted: &dyn Fn() -> bool) -> Found {
    let folder = JobFolder::shared(home, set);
    let search = || transfer::search_for_secrets(&folder.manifest(), is_wanted);
    find_once(&folder.inputs().join(SEARCHED), search).or_else(explain_failure)
}

/// The same for the inputs that only the job `id` has.
pub fn search_own(home: &Home, id: JobId, is_wanted: &dyn Fn() -> bool) -> Found {
    let manifest = JobFolder::of(home, id).manifest();
    transfer::search_for_secrets(&manifest, is_wanted).or_else(explain_failure)
}

fn explain_failure(error: transfer::Error) -> Found {
    match error {
        transfer::Error::Source(cause) => Err(cause),
        _ => Ok(Some(Secret::Unexamined)),
    }
}

/// An answer about shared inputs is `saved` beside their manifest, since every item asks.
fn find_once(
    saved: &Path,
    find: impl FnOnce() -> Result<Option<Secret>, transfer::Error>,
) -> Result<Option<Secret>, transfer::Error> {
    if let Some(secret) = fs::read(saved).ok().and_then(|it| serde_json::from_slice(&it).ok()) {
        return Ok(secret);
    }
    let secret = find()?;
    save(saved, secret.as_ref()).ok();
    Ok(secret)
}

fn save(path: &Path, secret: Option<&Secret>) -> io::Result<()> {
    fs::write(path, serde_json::to_vec(&secret)?)
}

/// Saves the answer of [`shared_secret`] for the shared inputs in `folder`.
pub fn save_shared_secret(folder: &JobFolder, secret: Option<&Secret>) -> io::Result<()> {
    save(&folder.inputs().join(SHARED_SECRET), secret)
}
