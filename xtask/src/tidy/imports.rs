//! Which file of a crate uses which. A name that is passed on with `use` counts for the file that defines it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use petgraph::algo::tarjan_scc;
use petgraph::graphmap::DiGraphMap;
use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Item, UseTree, Visibility};

type Name = Vec<String>;

#[derive(Default)]
struct Module {
    file: String,
    aliases: BTreeMap<String, Name>,
    /// The paths that it imports for itself, or that its code spells out.
    used: BTreeSet<Name>,
}

/// Each set of more than `most` files that all depend on each other, with the names that tie them.
pub(super) fn cycles(package: &Path, most: usize) -> Vec<String> {
    let modules: BTreeMap<Name, Module> = super::sources(package)
        .into_iter()
        .map(|(path, text)| read(path.strip_prefix(package.join("src")).unwrap(), &text))
        .collect();
    let mut graph = DiGraphMap::<&str, BTreeSet<String>>::new();
    for (name, module) in &modules {
        for (home, item) in module.used.iter().filter_map(|path| resolve(&modules, name.clone(), path)) {
            let (from, to) = (module.file.as_str(), modules[&home].file.as_str());
            let items = graph.edge_weight(from, to).into_iter().flatten().cloned().chain([item]).collect();
            graph.add_edge(from, to, items);
        }
    }
    let describe = |files: Vec<&str>| {
        let inner = graph
            .all_edges()
            .filter(|(from, to, _)| from != to && files.contains(from) && files.contains(to));
        let lines: String = inner.map(|(from, to, items)| format!("  {from} -> {to}: {items:?}\n")).collect();
        format!("{} files of {}\n{lines}", files.len(), package.file_name().unwrap().display())
    };
    tarjan_scc(&graph).into_iter().filter(|files| files.len() > most).map(describe).collect()
}

fn read(path: &Path, text: &str) -> (Name, Module) {
    let stem = path.with_extension("");
    let parts = stem.iter().map(|part| part.to_str().unwrap().to_owned());
    let name = parts.filter(|part| !["lib", "main", "mod"].contains(&part.as_str())).collect();
    let mut module = Module { file: path.display().to_string(), ..Module::default() };
    for item in syn::parse_file(text).unwrap().items {
        match item {
            Item::Use(import) => {
                for (alias, path) in flatten(Name::new(), &import.tree) {
                    module.used.extend(matches!(import.vis, Visibility::Inherited).then(|| path.clone()));
                    module.aliases.insert(alias, path);
                }
            }
            // One with a body holds tests.
            Item::Mod(_) => {}
            other => paths(other.into_token_stream(), &mut module.used),
        }
    }
    (name, module)
}

fn flatten(prefix: Name, tree: &UseTree) -> Vec<(String, Name)> {
    let below = |part: &syn::Ident| [prefix.clone(), vec![part.to_string()]].concat();
    match tree {
        UseTree::Path(path) => flatten(below(&path.ident), &path.tree),
        UseTree::Name(name) if name.ident == "self" => vec![(prefix[prefix.len() - 1].clone(), prefix)],
        UseTree::Name(name) => vec![(name.ident.to_string(), below(&name.ident))],
        UseTree::Rename(rename) => vec![(rename.rename.to_string(), below(&rename.ident))],
        UseTree::Glob(_) => vec![("*".to_owned(), [prefix, vec!["*".to_owned()]].concat())],
        UseTree::Group(group) => group.items.iter().flat_map(|it| flatten(prefix.clone(), it)).collect(),
    }
}

/// Tokens, unlike syntax, reach into macros.
fn paths(tokens: TokenStream, found: &mut BTreeSet<Name>) {
    let (mut path, mut colons) = (Name::new(), 0);
    let keep = |path: Name, found: &mut BTreeSet<Name>| {
        // A lone word in lower case is a variable or a field.
        found.extend(Some(path).filter(|it| it.len() > 1 || it.concat().starts_with(char::is_uppercase)));
    };
    for token in tokens {
        match &token {
            TokenTree::Punct(mark) if mark.as_char() == ':' => {
                colons += 1;
                continue;
            }
            TokenTree::Ident(_) if colons == 2 => {}
            _ => keep(std::mem::take(&mut path), found),
        }
        colons = 0;
        match token {
            TokenTree::Ident(word) => path.push(word.to_string()),
            TokenTree::Group(group) => paths(group.stream(), found),
            _ => {}
        }
    }
    keep(path, found);
}

/// The module that defines what a path names, and the item. `None` for a module.
fn resolve(modules: &BTreeMap<Name, Module>, at: Name, path: &[String]) -> Option<(Name, String)> {
    let (first, rest) = path.split_first()?;
    let child = [&at[..], std::slice::from_ref(first)].concat();
    match (first.as_str(), modules.get(&at)?.aliases.get(first)) {
        ("crate", _) => resolve(modules, Name::new(), rest),
        ("self", _) => resolve(modules, at, rest),
        ("super", _) => resolve(modules, at.split_last()?.1.to_vec(), rest),
        (_, alias) if modules.contains_key(&child) && (alias.is_none() || !rest.is_empty()) => {
            resolve(modules, child, rest)
        }
        (_, Some(alias)) if alias[0] != *first => resolve(modules, at, &[&alias[..], rest].concat()),
        (_, Some(alias)) if modules.contains_key(&child) => resolve(modules, child, &alias[1..]),
        _ => Some((at, first.clone())),
    }
}
