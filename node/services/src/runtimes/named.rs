//! The image names `pitchin/python` and `pitchin/node`: a ready runtime for any command.

use api::jobs::Submit;
use store::settings::Runtimes;

use super::{NODE, PYTHON};

/// If `job` names a runtime as its image, fills in the real image, its set-up step and its
/// variables. The command and the limits stay as they are, and a second call changes nothing.
pub fn expand(job: &mut Submit, ready: &Runtimes) {
    let name = job.image.as_deref().map(|name| name.strip_suffix(":latest").unwrap_or(name));
    let (runtime, ready) = match name {
        Some("pitchin/python") => (PYTHON, &ready.python),
        Some("pitchin/node") => (NODE, &ready.node),
        _ => return,
    };
    job.image = Some(ready.clone().unwrap_or(runtime.base.into()));
    if ready.is_none() {
        job.setup = Some([runtime.recipe, job.setup.as_deref().unwrap_or_default()].concat());
    }
    for &(name, value) in runtime.env {
        job.env.entry(name.into()).or_insert(value.into());
    }
}

/// Whether `setup` is a runtime's own step with nothing added, so that its image holds no secret.
pub fn is_recipe(setup: &str) -> bool {
    [PYTHON.recipe, NODE.recipe].contains(&setup)
}

#[cfg(test)]
mod tests {
    use api::jobs::Out;

    use super::*;

    fn expanded(image: &str, setup: Option<&str>, python: Option<&str>) -> Submit {
        let ready = Runtimes { python: python.map(Into::into), node: None };
        let (image, setup) = (Some(image.into()), setup.map(Into::into));
        let mut job = Submit { image, setup, ..Submit::new(Out::STORE) };
        expand(&mut job, &ready);
        expand(&mut job, &ready);
        job
    }

    #[test]
    fn a_runtimes_name_gives_its_base_image_and_its_step_once() {
        let job = expanded("pitchin/node:latest", None, None);
        assert_eq!(job.image.as_deref(), Some(NODE.base));
        assert!(is_recipe(&job.setup.unwrap()) && job.command.is_empty());

        let setup = expanded("pitchin/python", Some("true"), None).setup.unwrap();
        assert_eq!(setup.strip_prefix(PYTHON.recipe), Some("true"));
        assert!(!is_recipe(&setup));
    }

    #[test]
    fn a_ready_image_and_any_other_image_get_no_step() {
        let job = expanded("pitchin/python", None, Some("own:1"));
        assert_eq!((job.image.as_deref(), job.setup), (Some("own:1"), None));
        let job = expanded("example.org/pitchin/python", None, None);
        assert!(job.setup.is_none() && job.env.is_empty());
    }
}
