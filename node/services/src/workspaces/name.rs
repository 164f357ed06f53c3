//! Makes up names for workspaces.

use data_encoding::HEXLOWER;

const MAX_STEM_BYTES: usize = 40;

/// A valid name that starts with as much of `stem` as it can, and ends with `suffix` in hex.
pub(super) fn from_stem(stem: &str, suffix: [u8; 3]) -> String {
    let words = stem.split(|it: char| !it.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut stem = words.collect::<Vec<_>>().join("-").to_ascii_lowercase();
    stem.truncate(MAX_STEM_BYTES);
    let stem = Some(stem.trim_end_matches('-')).filter(|it| !it.is_empty()).unwrap_or("workspace");
    format!("{stem}-{}", HEXLOWER.encode(&suffix))
}

/// The name of `image` without its registry, its folders and its tag.
pub(super) fn stem_of_image(image: &str) -> &str {
    let last = image.rsplit('/').next().unwrap_or_default();
    last.split([':', '@']).next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use protocol::workspace::WorkspaceSpec;

    use super::*;

    #[test]
    fn any_stem_gives_a_valid_name() {
        let name = |stem: &str| from_stem(stem, [0xab, 0, 1]);
        assert_eq!(name(".My  Project_2"), "my-project-2-ab0001");
        assert_eq!(name("日本"), "workspace-ab0001");
        assert_eq!(name(stem_of_image("localhost:5000/team/app:1.2")), "app-ab0001");
        assert!(WorkspaceSpec::is_name(&name(&"a ".repeat(100))));
    }
}
