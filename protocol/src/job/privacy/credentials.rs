//! The well-known names of files that hold passwords, tokens and private keys.

/// Whole names, in lower case.
const NAMES: &[&str] = &[
    ".authinfo",
    ".bash_history",
    ".boto",
    ".credentials.json",
    ".databrickscfg",
    ".dev.vars",
    ".dockercfg",
    ".dockerconfigjson",
    ".envrc",
    ".git-credentials",
    ".htpasswd",
    ".my.cnf",
    ".mylogin.cnf",
    ".netrc",
    ".npmrc",
    ".pg_service.conf",
    ".pgpass",
    ".pypirc",
    ".renviron",
    ".s3cfg",
    ".secrets",
    ".sentryclirc",
    ".terraformrc",
    ".vault-token",
    ".vault_pass",
    ".zsh_history",
    "_netrc",
    "application_default_credentials.json",
    "credentials",
    "credentials.json",
    "credentials.tfrc.json",
    "credentials.toml",
    "credentials.yaml",
    "credentials.yml",
    "kaggle.json",
    "kubeconfig",
    "rclone.conf",
    "secrets.json",
    "secrets.toml",
    "secrets.yaml",
    "secrets.yml",
];
/// Each is the start and the end of a name.
const PATTERNS: &[(&str, &str)] = &[
    ("", ".env"),
    (".env.", ""),
    ("id_dsa", ""),
    ("id_ecdsa", ""),
    ("id_ed25519", ""),
    ("id_rsa", ""),
    ("client_secret", ".json"),
    ("service-account", ".json"),
    ("service_account", ".json"),
    ("", ".jks"),
    ("", ".kdbx"),
    ("", ".key"),
    ("", ".p12"),
    ("", ".pem"),
    ("", ".pfx"),
    ("", ".ppk"),
    ("", ".tfstate"),
    ("", ".tfvars"),
    ("", ".keytab"),
    ("", ".ovpn"),
    ("", ".tfstate.backup"),
    ("", ".tfvars.json"),
];
/// Endings of templates, public keys and the certificate bundle that Python packages carry.
const HARMLESS: &[&str] = &[".dist", ".example", ".pub", ".sample", ".template", "cacert.pem"];
/// Folders in which every file counts.
const FOLDERS: &[&str] = &[
    ".aws",
    ".azure",
    ".gnupg",
    ".kube",
    ".oci",
    ".password-store",
    ".ssh",
    "legacy_credentials",
    "svn.simple",
];
/// Names that count only directly in a certain folder.
const IN_FOLDER: &[(&str, &str)] = &[
    (".codex", "auth.json"),
    (".composer", "auth.json"),
    (".docker", "config.json"),
    (".m2", "settings.xml"),
    ("composer", "auth.json"),
    ("containers", "auth.json"),
    ("gcloud", "access_tokens.db"),
    ("gcloud", "credentials.db"),
    ("gh", "hosts.yml"),
    ("huggingface", "stored_tokens"),
    ("huggingface", "token"),
    ("keyring", "identity"),
];

/// Whether the file at `path` is one that usually holds credentials. Its content is not read.
pub fn is_credentials_file(path: &str) -> bool {
    let path = path.to_ascii_lowercase();
    let mut names = path.rsplit(['/', '\\']).filter(|name| !name.is_empty()).peekable();
    let (name, folder) = (names.next().unwrap_or_default(), names.peek().copied());
    let is_match = NAMES.contains(&name)
        || PATTERNS.iter().any(|(start, end)| name.starts_with(start) && name.ends_with(end))
        || IN_FOLDER.contains(&(folder.unwrap_or_default(), name))
        || names.any(|folder| FOLDERS.contains(&folder));
    is_match && !is_harmless(name)
}

/// Whether `path`, in lower case, names a template or a public file.
pub(super) fn is_harmless(path: &str) -> bool {
    HARMLESS.iter().any(|end| path.ends_with(end))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_told_from_their_templates_and_from_ordinary_files() {
        for path in [
            ".env",
            "a/b/.ENV.production",
            "prod.env",
            "keys/id_rsa",
            "/home/me/.ssh/deploy/github",
            r"C:\Users\me\.aws\config",
            ".docker/config.json",
            "tls/server.key",
        ] {
            assert!(is_credentials_file(path), "{path}");
        }
        for path in [
            "",
            ".env.example",
            ".ssh/id_rsa.pub",
            ".env/lib/certifi/cacert.pem",
            "config.json",
            "src/credentials.rs",
            "environment.yml",
        ] {
            assert!(!is_credentials_file(path), "{path}");
        }
    }
}
