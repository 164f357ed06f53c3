//! The patterns and the paths that decide what a scan lists.

use std::collections::BTreeSet;
use std::sync::Arc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use protocol::files::TreePath;
use protocol::workspace::merge::wire::{IgnoreFile, Scope};

use crate::transfer::inputs::filter::Excludes;
use crate::transfer::{Error, disk};

/// The person's own choices: what is excluded, included or named.
pub struct Filter {
    excludes: Excludes,
    includes: Excludes,
    /// For each include glob, the folder that holds all its matches.
    include_roots: Vec<TreePath>,
    named: BTreeSet<TreePath>,
    leads_to_named: BTreeSet<TreePath>,
}

impl Filter {
    pub fn new(scope: &Scope) -> Result<Self, Error> {
        Ok(Self {
            excludes: Excludes::new(&scope.exclude)?,
            includes: Excludes::of_option("include", &scope.include)?,
            include_roots: scope.include.iter().filter_map(|glob| root_of(glob)).collect(),
            named: scope.named.iter().cloned().collect(),
            leads_to_named: with_folders(&scope.named),
        })
    }

    pub fn excludes(&self, path: &TreePath, is_folder: bool) -> bool {
        self.excludes.cover(path, is_folder)
    }

    /// Whether `path` is excluded, or a folder around it.
    pub fn excludes_any_of(&self, path: &TreePath, is_folder: bool) -> bool {
        !path.is_root()
            && (self.excludes(path, is_folder)
                || path.split().is_some_and(|(folder, _)| self.excludes_any_of(&folder, true)))
    }

    pub fn includes(&self, path: &TreePath, is_folder: bool) -> bool {
        self.includes.cover(path, is_folder)
    }

    pub fn names(&self, path: &TreePath) -> bool {
        self.named.contains(path)
    }

    /// Whether something in `folder` could be included or named.
    pub fn reaches_into(&self, folder: &TreePath) -> bool {
        let overlaps = |root: &TreePath| root.under(folder).or(folder.under(root)).is_some();
        self.leads_to_named.contains(folder) || self.include_roots.iter().any(overlaps)
    }
}

/// The names at the start of `glob` that have no wildcard. `None` if it only takes matches away.
pub fn root_of(glob: &str) -> Option<TreePath> {
    if glob.is_empty() || glob.starts_with('!') {
        return None;
    }
    if !glob.trim_end_matches('/').contains('/') {
        return Some(TreePath::ROOT);
    }
    let names = glob.split('/').filter(|name| !matches!(*name, "" | "."));
    let mut plain = names.take_while(|name| !name.contains(['*', '?', '[', '{', '\\']));
    plain.try_fold(TreePath::ROOT, |root, name| root.join(name.as_bytes())).ok()
}

/// `paths`, and the folders around them.
pub fn with_folders<'a>(paths: impl IntoIterator<Item = &'a TreePath>) -> BTreeSet<TreePath> {
    let mut all = BTreeSet::new();
    for path in paths {
        let mut next = Some(path.clone());
        while let Some(path) = next.filter(|path| !path.is_root() && !all.contains(path)) {
            next = path.split().map(|(folder, _)| folder);
            all.insert(path);
        }
    }
    all
}

/// The ignore files that apply in one folder, the weakest first. A workspace may lack git.
#[derive(Clone, Default)]
pub struct Rules(Vec<Arc<Layer>>);

/// One ignore file. It sees a path of the project with `folder` taken off and `lead` put in front.
struct Layer {
    folder: TreePath,
    lead: TreePath,
    globs: Gitignore,
}

impl Rules {
    pub fn outer(files: &[IgnoreFile]) -> Self {
        let add = |rules: Self, file: &IgnoreFile| {
            rules.with_layer(TreePath::ROOT, file.project.clone(), &file.text)
        };
        files.iter().fold(Self::default(), add)
    }

    /// These rules, and then those in `text`, which are for `folder`.
    pub fn with(self, folder: &TreePath, text: &str) -> Self {
        self.with_layer(folder.clone(), TreePath::ROOT, text)
    }

    pub fn ignore(&self, path: &TreePath, is_folder: bool) -> bool {
        let verdict = self.0.iter().rev().find_map(|layer| {
            let within = path.under(&layer.folder)?;
            let lead = disk::native(layer.lead.as_bytes()).ok()?;
            let seen = lead.join(disk::native(within.as_bytes()).ok()?);
            let matched = layer.globs.matched(seen, is_folder);
            (!matched.is_none()).then(|| matched.is_ignore())
        });
        verdict.unwrap_or(false)
    }

    fn with_layer(mut self, folder: TreePath, lead: TreePath, text: &str) -> Self {
        let mut builder = GitignoreBuilder::new(".");
        for line in text.trim_start_matches('\u{feff}').lines() {
            // Git, too, passes over a line that it cannot read.
            builder.add_line(None, line).ok();
        }
        let globs = builder.build().ok().filter(|globs| !globs.is_empty());
        self.0.extend(globs.map(|globs| Arc::new(Layer { folder, lead, globs })));
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(text: &str) -> TreePath {
        TreePath::new(text).unwrap()
    }

    #[test]
    fn an_anchored_glob_leads_only_into_its_own_folders() {
        let reaches = |glob: &str, folder: &str| {
            let scope = Scope { include: vec![glob.into()], ..Scope::default() };
            Filter::new(&scope).unwrap().reaches_into(&path(folder))
        };
        assert!(reaches("target/release/*.so", "target"));
        assert!(!reaches("target/release/*.so", "target/debug"));
        assert!(!reaches("./.env", "target"));
        assert!(reaches("*.whl", "target"));
    }

    #[test]
    fn outer_rules_are_anchored_at_their_own_folder_and_inner_ones_win() {
        let outer = IgnoreFile { project: path("app"), text: "/app/out\n/src\n*.log".into() };
        let rules = Rules::outer(&[outer]).with(&path("docs"), "!/kept.log");
        let paths = ["out", "src", "docs/a.log", "docs/kept.log"];
        assert_eq!(paths.map(|it| rules.ignore(&path(it), false)), [true, false, true, false]);
    }
}
