//! An image's configuration: the JSON whose digest is its id. It is stored unchanged, and only
//! the parts that a job needs are read.

use protocol::ids::Sha256;
use protocol::image::{Platform, parse_digest};
use serde::Deserialize;
use serde_json::{Value, json};

use super::ImageError;
use super::meter::sha256;

/// The largest configuration or manifest. It fits in one frame.
pub(super) const MAX_JSON_BYTES: usize = 1 << 20;
/// Twice as many as Docker can run.
pub(super) const MAX_LAYERS: usize = 256;

/// Marks the result of a set-up step that ran with one user.
const SINGLE_USER: &str = "pitchin_single_user";

/// What an image says about running it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Config {
    /// Its `ENTRYPOINT`.
    pub entrypoint: Vec<String>,
    /// Its `CMD`.
    pub cmd: Vec<String>,
    /// Its `ENV`, each as `NAME=VALUE`.
    pub env: Vec<String>,
    /// Its `USER`: a name or a number, perhaps with `:GROUP`. Empty for root.
    pub user: String,
    /// Its `WORKDIR`. Empty if it has none.
    pub workdir: String,
}

/// A parsed configuration.
#[derive(Debug, Clone)]
pub struct Parsed {
    pub id: Sha256,
    /// What the image runs on.
    pub platform: Platform,
    /// How to run it.
    pub config: Config,
    /// The digest of each layer's tar, from the bottom up.
    pub diff_ids: Vec<Sha256>,
    /// Whether its top layer names root as the owner of all its files, whoever should be.
    pub single_user: bool,
}

/// Not `oci_spec`'s `ImageConfiguration`, which refuses an image that has no layers and so lists
/// them as `null`. Go writes an empty list that way.
#[derive(Deserialize)]
struct Document {
    os: String,
    architecture: String,
    config: Option<RunConfig>,
    rootfs: RootFs,
    #[serde(default)]
    pitchin_single_user: bool,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct RunConfig {
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
    env: Option<Vec<String>>,
    user: Option<String>,
    working_dir: Option<String>,
}

#[derive(Deserialize)]
struct RootFs {
    diff_ids: Option<Vec<String>>,
}

pub fn parse(bytes: &[u8]) -> Result<Parsed, ImageError> {
    let bad = |cause: &dyn std::fmt::Display| {
        ImageError::malformed(format!("its configuration cannot be read: {cause}"))
    };
    let Document { os, architecture, config, rootfs, pitchin_single_user } =
        serde_json::from_slice(bytes).map_err(|error| bad(&error))?;
    let diff_ids = rootfs.diff_ids.unwrap_or_default();
    if bytes.len() > MAX_JSON_BYTES || diff_ids.len() > MAX_LAYERS {
        return Err(bad(&format!("it is over 1 MiB, or lists over {MAX_LAYERS} layers")));
    }
    if os.len().max(architecture.len()) > 32 {
        return Err(bad(&"the name of its platform is too long"));
    }
    let diff_ids = diff_ids.iter().map(|text| parse_digest(text)).collect::<Option<_>>();
    let RunConfig { entrypoint, cmd, env, user, working_dir } = config.unwrap_or_default();
    Ok(Parsed {
        id: sha256(bytes),
        platform: Platform { os, architecture },
        config: Config {
            entrypoint: entrypoint.unwrap_or_default(),
            cmd: cmd.unwrap_or_default(),
            env: env.unwrap_or_default(),
            user: user.unwrap_or_default(),
            workdir: working_dir.unwrap_or_default(),
        },
        diff_ids: diff_ids.ok_or_else(|| bad(&"a layer's digest is not SHA-256"))?,
        single_user: pitchin_single_user,
    })
}

/// The configuration of a bare root file system. It holds no time, so one tar gives one id.
pub(super) fn bare(platform: &Platform, diff_id: Sha256) -> Vec<u8> {
    let document = json!({
        "architecture": platform.architecture,
        "os": platform.os,
        "created": "1970-01-01T00:00:00Z",
        "config": { "Env": ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"] },
        "rootfs": { "type": "layers", "diff_ids": [format!("sha256:{diff_id}")] },
        "history": [{ "created": "1970-01-01T00:00:00Z", "created_by": "pitchin image import" }],
    });
    document.to_string().into_bytes()
}

/// The configuration `base`, with one more layer on top.
pub(super) fn with_layer(
    base: &[u8],
    diff_id: Sha256,
    single_user: bool,
) -> Result<Vec<u8>, ImageError> {
    let diff_ids = parse(base)?.diff_ids.into_iter().chain([diff_id]);
    let diff_ids: Vec<_> = diff_ids.map(|id| format!("sha256:{id}")).collect();
    let mut document: serde_json::Map<String, Value> =
        serde_json::from_slice(base).map_err(ImageError::malformed)?;
    document.insert("rootfs".into(), json!({ "type": "layers", "diff_ids": diff_ids }));
    if single_user {
        document.insert(SINGLE_USER.into(), true.into());
    } else {
        document.shift_remove(SINGLE_USER);
    }
    // Engines refuse a history that does not account for every layer.
    if let Some(history) = document.get_mut("history").and_then(Value::as_array_mut) {
        history.push(json!({ "created": "1970-01-01T00:00:00Z", "created_by": "pitchin --setup" }));
    }
    Ok(Value::from(document).to_string().into_bytes())
}
