//! NVIDIA GPUs that the engine can pass to a container.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use bollard::models::{DeviceRequest, SystemInfo};

use super::Flavor;
use crate::cdi::{self, KIND as CDI_KIND};

/// An older Podman takes a request for a device through this API, and silently drops it.
const PODMAN_WITH_CDI: [u32; 2] = [5, 4];

/// The GPUs, numbered from 0 as `nvidia-smi` does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Gpus {
    pub count: u32,
    route: Route,
}

/// How an engine is asked for one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Route {
    /// What `docker run --gpus` does.
    Hook,
    Cdi,
}

/// What NVIDIA's Container Toolkit has left on this computer.
#[derive(Debug, Clone, Copy)]
struct Toolkit {
    hook: bool,
    cdi_spec: bool,
}

impl Gpus {
    /// Starts no process unless the engine could pass a GPU.
    pub async fn detect(flavor: Flavor, info: &SystemInfo) -> Option<Self> {
        let toolkit = tokio::task::spawn_blocking(Toolkit::find).await.ok()?;
        let route = route(flavor, info, toolkit)?;
        let mut lister = tokio::process::Command::new("nvidia-smi");
        lister.arg("--list-gpus").stdin(Stdio::null()).kill_on_drop(true);
        let listed = tokio::time::timeout(Duration::from_secs(20), lister.output()).await;
        let listed = listed.ok()?.ok().filter(|listed| listed.status.success())?;
        let count = count(&String::from_utf8_lossy(&listed.stdout));
        (count > 0).then_some(Self { count, route })
    }

    /// Asks for exactly those with these `indexes`.
    pub fn request(self, indexes: &[u32]) -> DeviceRequest {
        let (driver, prefix, capabilities) = match self.route {
            Route::Hook => ("nvidia", String::new(), Some(vec![vec!["gpu".to_owned()]])),
            Route::Cdi => ("cdi", format!("{CDI_KIND}="), None),
        };
        DeviceRequest {
            driver: Some(driver.into()),
            device_ids: Some(indexes.iter().map(|index| format!("{prefix}{index}")).collect()),
            capabilities,
            ..Default::default()
        }
    }
}

impl Toolkit {
    /// This blocks.
    fn find() -> Self {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let has_hook = |folder: &Path| folder.join("nvidia-container-runtime-hook").exists();
        Self {
            hook: std::env::split_paths(&path).any(|folder| has_hook(&folder)),
            cdi_spec: cdi::Spec::find().count() > 0,
        }
    }
}

fn route(flavor: Flavor, info: &SystemInfo, toolkit: Toolkit) -> Option<Route> {
    match flavor {
        Flavor::Docker => {
            let mut devices = info.discovered_devices.iter().flatten().flat_map(|found| &found.id);
            let runtime = info.runtimes.as_ref().is_some_and(|all| all.contains_key("nvidia"));
            if devices.any(|id| *id == format!("{CDI_KIND}=0")) {
                Some(Route::Cdi)
            } else {
                (runtime || toolkit.hook).then_some(Route::Hook)
            }
        }
        Flavor::Podman => {
            let version = info.server_version.as_deref()?.split('.');
            let version: Vec<u32> = version.map_while(|part| part.parse().ok()).collect();
            (toolkit.cdi_spec && version[..] >= PODMAN_WITH_CDI[..]).then_some(Route::Cdi)
        }
    }
}

/// The parts of a partitioned GPU are listed too, indented.
fn count(listing: &str) -> u32 {
    listing.lines().filter(|line| line.starts_with("GPU ")).map(|_| 1).sum()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn gpus_are_offered_only_by_an_engine_that_can_pass_them() {
        let route = |flavor, info, hook, cdi_spec| {
            route(flavor, &serde_json::from_value(info).unwrap(), Toolkit { hook, cdi_spec })
        };
        let (docker, podman) = (Flavor::Docker, Flavor::Podman);
        let runtime = json!({ "Runtimes": { "nvidia": {} } });
        let found = json!({ "DiscoveredDevices": [{ "Source": "cdi", "ID": "nvidia.com/gpu=0" }] });
        assert_eq!(route(docker, json!({ "Runtimes": { "runc": {} } }), false, true), None);
        assert_eq!(route(docker, json!({}), true, false), Some(Route::Hook));
        assert_eq!(route(docker, runtime, false, false), Some(Route::Hook));
        assert_eq!(route(docker, found, true, false), Some(Route::Cdi));
        assert_eq!(route(podman, json!({ "ServerVersion": "4.9.3" }), true, true), None);
        assert_eq!(route(podman, json!({ "ServerVersion": "5.10.0" }), true, false), None);
        let new = json!({ "ServerVersion": "5.10.0" });
        assert_eq!(route(podman, new, false, true), Some(Route::Cdi));
    }

    #[test]
    fn whole_gpus_are_counted_and_asked_for_by_index() {
        let listing =
            "GPU 0: A100 (UUID: GPU-a)\n  MIG 1g.5gb Device 0: (UUID: MIG-b)\nGPU 1: T4\n";
        assert_eq!((count(listing), count("No devices were found\n")), (2, 0));
        let request = Gpus { count: 4, route: Route::Cdi }.request(&[1, 3]);
        let ids = ["nvidia.com/gpu=1", "nvidia.com/gpu=3"];
        assert_eq!(json!(request), json!({ "Driver": "cdi", "DeviceIDs": ids }));
    }
}
