//! Checks that the top-level modules of each crate do not import each other in a cycle. Cargo
//! already rules out cycles between crates. Also checks that the front ends reach the services only
//! through the api.
//!
//! The sources are read as text. Test code is left out, and so is the crate root, which has to
//! name every module.

#![cfg(test)]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use toml_edit::{DocumentMut, Item, TableLike};

/// For each top-level module, the modules that it imports, each with a file that does so.
type Imports = BTreeMap<String, BTreeMap<String, PathBuf>>;

#[test]
fn no_top_level_modules_import_each_other_in_a_cycle() {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let crates = entries(workspace).into_iter().chain(entries(&workspace.join("node")));
    let sources = crates.map(|it| it.join("src")).filter(|it| it.join("lib.rs").exists());
    let graphs: Vec<_> = sources.map(|src| imports(&src)).collect();
    assert!(graphs.iter().any(|graph| graph.contains_key("submitter")), "protocol was not read");
    let cycles: Vec<_> = graphs.iter().filter_map(describe_cycle).collect();
    assert!(cycles.is_empty(), "modules import each other in a cycle:\n\n{}", cycles.join("\n"));
}

#[test]
fn a_cycle_is_found_through_groups_relative_paths_and_re_exports() {
    let src = tempfile::tempdir().unwrap();
    let write = |file, text| fs::write(src.path().join(file), text).unwrap();
    fs::create_dir(src.path().join("b")).unwrap();
    write("lib.rs", "use a as renamed; pub use renamed::{A, Other};");
    write("a.rs", "use crate::{d::{X, c}, b};");
    write("b/inner.rs", "use super::a; fn f() { super::super::c::f() }");
    write("c.rs", "// crate::a\n#[cfg(test)]\nmod tests { use crate::a; }");
    write("d.rs", "");
    assert_eq!(describe_cycle(&imports(src.path())), None);

    write("c.rs", "use crate::Other;");
    let step = |from, to, file| format!("{from} -> {to} in {}\n", src.path().join(file).display());
    let steps = [step("a", "b", "a.rs"), step("b", "c", "b/inner.rs"), step("c", "a", "c.rs")];
    assert_eq!(describe_cycle(&imports(src.path())), Some(steps.concat()));
}

#[test]
fn no_front_end_depends_on_the_services() {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    assert!(crates_used_by(workspace, "node").contains("node/services"));
    for front_end in ["node/cli", "node/http", "node/mcp"] {
        let used = crates_used_by(workspace, front_end);
        assert!(
            used.contains("node/api") && !used.contains("node/services"),
            "{front_end}: {used:?}"
        );
    }
}

/// The folders of the workspace's crates that the one in `folder` depends on, directly or not. What
/// only its tests use does not count.
fn crates_used_by(workspace: &Path, folder: &str) -> BTreeSet<String> {
    let read = |folder: &Path| -> DocumentMut {
        fs::read_to_string(folder.join("Cargo.toml")).unwrap().parse().unwrap()
    };
    let (root, mut used) = (read(workspace), BTreeSet::new());
    let mut pending = vec![folder.to_owned()];
    while let Some(folder) = pending.pop() {
        let (folder, manifest) = (workspace.join(&folder), read(&workspace.join(folder)));
        let targets = manifest.get("target").and_then(Item::as_table_like);
        let sections = targets.into_iter().flat_map(|all| all.iter().map(|(_, section)| section));
        let lists = sections.chain([manifest.as_item()]).filter_map(|it| it.get("dependencies"));
        for (name, own) in lists.filter_map(Item::as_table_like).flat_map(TableLike::iter) {
            let inherited = root["workspace"]["dependencies"].get(name);
            let path = match (own.get("path"), inherited.and_then(|it| it.get("path"))) {
                (Some(path), _) => folder.join(path.as_str().unwrap()),
                (None, Some(path)) => workspace.join(path.as_str().unwrap()),
                (None, None) => continue,
            };
            let (path, workspace) =
                (path.canonicalize().unwrap(), workspace.canonicalize().unwrap());
            let path = path.strip_prefix(workspace).unwrap().to_str().unwrap().replace('\\', "/");
            if used.insert(path.clone()) {
                pending.push(path);
            }
        }
    }
    used
}

/// The imports between the top-level modules in the folder `src`.
fn imports(src: &Path) -> Imports {
    let modules: BTreeSet<_> = entries(src).iter().map(|path| stem(path).to_owned()).collect();
    let mut origins: BTreeSet<_> = modules.iter().map(|it| (it.clone(), it.clone())).collect();
    // A name that the root imports or renames stands for the modules that it comes from.
    for statement in tokens(&src.join("lib.rs")).split(|token| token == ";") {
        let path = statement.iter().skip_while(|token| *token != "use");
        let mut names = path.filter(|token| is_name(token));
        let Some(first) = names.next() else { continue };
        let sources: Vec<_> = modules_of(&origins, first).cloned().collect();
        for name in names.filter(|name| !modules.contains(*name)) {
            origins.extend(sources.iter().map(|module| (name.clone(), module.clone())));
        }
    }

    let mut imports = Imports::new();
    let mut pending: Vec<_> = entries(src).into_iter().map(|path| (path, 1)).collect();
    while let Some((path, depth)) = pending.pop() {
        if stem(&path) == "tests" || depth == 1 && matches!(stem(&path), "lib" | "main") {
            continue;
        }
        if path.is_dir() {
            pending.extend(entries(&path).into_iter().map(|path| (path, depth + 1)));
        } else if path.extension().is_some_and(|it| it == "rs") {
            let from = stem(path.strip_prefix(src).unwrap().iter().next().unwrap().as_ref());
            let depth = depth - usize::from(stem(&path) == "mod");
            for name in names_from_root(&tokens(&path), depth) {
                for to in modules_of(&origins, name).filter(|to| *to != from) {
                    imports.entry(from.into()).or_default().insert(to.clone(), path.clone());
                }
            }
        }
    }
    imports
}

/// The top-level modules that `name` can stand for. Conditional compilation can give it several.
fn modules_of<'a>(
    origins: &'a BTreeSet<(String, String)>,
    name: &'a str,
) -> impl Iterator<Item = &'a String> {
    origins.iter().filter(move |(known, _)| known == name).map(|(_, module)| module)
}

/// The names that a file at `depth` modules below the crate root takes from that root.
fn names_from_root(tokens: &[String], depth: usize) -> Vec<&str> {
    let mut names = Vec::new();
    let mut supers = 0;
    for (at, token) in tokens.iter().enumerate() {
        match token.as_str() {
            "super" => supers += 1,
            ":" => continue,
            _ => supers = 0,
        }
        let is_root = token == "crate" || token == "super" && supers == depth;
        if is_root && tokens.get(at + 1).is_some_and(|next| next == ":") {
            names.extend(first_segments(&tokens[at + 3..]));
        }
    }
    names
}

/// The first segment of a path, or of each path in a group such as `{a::b, c}`.
fn first_segments(tokens: &[String]) -> Vec<&str> {
    if tokens[0] != "{" {
        return vec![&tokens[0]];
    }
    let mut names = Vec::new();
    let mut nesting = 0;
    for pair in tokens.windows(2) {
        nesting += i32::from(pair[0] == "{") - i32::from(pair[0] == "}");
        match nesting {
            0 => break,
            1 if pair[0] == "{" || pair[0] == "," => names.push(pair[1].as_str()),
            _ => {}
        }
    }
    names
}

/// One line for each import of the first cycle, if there is one.
fn describe_cycle(imports: &Imports) -> Option<String> {
    let mut acyclic = BTreeSet::new();
    let cycle = imports.keys().find_map(|it| find_cycle(imports, it, &mut vec![], &mut acyclic))?;
    let describe = |step: &[&str]| {
        format!("{} -> {} in {}\n", step[0], step[1], imports[step[0]][step[1]].display())
    };
    Some(cycle.windows(2).map(describe).collect())
}

/// A depth-first search from `module`, which `path` leads to. A cycle ends with its first module.
fn find_cycle<'a>(
    imports: &'a Imports,
    module: &'a str,
    path: &mut Vec<&'a str>,
    acyclic: &mut BTreeSet<&'a str>,
) -> Option<Vec<&'a str>> {
    if let Some(start) = path.iter().position(|it| *it == module) {
        return Some([&path[start..], &[module]].concat());
    }
    if acyclic.contains(module) {
        return None;
    }
    path.push(module);
    let mut next = imports.get(module).into_iter().flat_map(BTreeMap::keys);
    let cycle = next.find_map(|next| find_cycle(imports, next, path, acyclic));
    path.pop();
    acyclic.insert(module);
    cycle
}

/// The names and punctuation in a file, without its comments and its inline tests.
fn tokens(file: &Path) -> Vec<String> {
    let text = fs::read_to_string(file).unwrap();
    let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let mut spaced = String::new();
    for character in
        code.lines().flat_map(|line| line.split("//").next().unwrap().chars().chain([' ']))
    {
        if character.is_alphanumeric() || character == '_' {
            spaced.push(character);
        } else {
            spaced.extend([' ', character, ' ']);
        }
    }
    spaced.split_whitespace().map(String::from).collect()
}

fn is_name(token: &str) -> bool {
    token.starts_with(char::is_alphabetic) && !matches!(token, "use" | "as" | "self" | "crate")
}

fn stem(path: &Path) -> &str {
    path.file_stem().unwrap().to_str().unwrap()
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}
