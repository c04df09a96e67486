//! Every configuration in the manual passes `ordeal check`, and every link in it leads somewhere.
#![allow(clippy::unwrap_used, reason = "a test may panic")]

mod support;

use std::fs;
use std::path::{Path, PathBuf};

use support::{Folder, assert_says, repository, run};

const COMPOSE: &str = "
services:
  orders: { image: app, ports: ['8080:8000'] }
  payments: { image: app }
  cache: { image: redis }
  warehouse: { image: warehouse }
  db: { image: postgres, environment: { POSTGRES_USER: app, POSTGRES_PASSWORD: secret } }
";
const MANIFEST: &str = "
{ apiVersion: v1, kind: Pod, metadata: { name: orders }, spec: { containers: [{ name: app, image: app }] } }
";
const VARIABLES: [&str; 4] = ["DB_PASSWORD", "REDIS_PASSWORD", "SHOP_PASSWORD", "TOKEN"];
/// What a fragment may refer to without defining it: the section, the name and the rest.
const GIVEN: [(&str, &str, &str); 4] = [
    ("operation", "place_order", "request = 'POST http://orders:8000/orders'\nlet = { ref = '{uuid}' }"),
    ("operation", "read_order", "request = 'GET http://orders:8000/orders/1'"),
    ("table", "charges", "http = 'http://orders:8000/charges'"),
    ("invariant", "charged_once", "unique = 'charges.order_id'"),
];

fn pages() -> Vec<PathBuf> {
    let folders = ["docs", "docs/design"].map(|folder| fs::read_dir(repository().join(folder)).unwrap());
    let files = folders.into_iter().flatten().map(|entry| entry.unwrap().path());
    let pages = files.filter(|file| file.extension().is_some_and(|it| it == "md"));
    pages.chain([repository().join("README.md")]).collect()
}

/// A page's prose, and each of its blocks of code with the language as the first line.
fn read(page: &Path) -> (String, Vec<String>) {
    let text = fs::read_to_string(page).unwrap();
    let prose = text.split("```").step_by(2).collect();
    (prose, text.split("```").skip(1).step_by(2).map(str::to_owned).collect())
}

fn completed(fragment: &str) -> String {
    // A file of the Python tool can have nothing of ours.
    if fragment.starts_with("[compose]") {
        return fragment.to_owned();
    }
    let has =
        |name: &str| ["name", "table"].iter().any(|key| fragment.contains(&format!("\n{key} = \"{name}\"")));
    let lacking = GIVEN.iter().filter(|(_, name, _)| !has(name));
    lacking.fold(fragment.to_owned(), |config, (section, name, rest)| {
        format!("{config}\n[[{section}]]\nname = '{name}'\n{rest}\n")
    })
}

fn check(fragment: &str) {
    let config = completed(fragment);
    let files = [("ordeal.toml", config.as_str()), ("compose.yaml", COMPOSE), ("kubernetes.yaml", MANIFEST)];
    let folder = Folder::with(&files);
    fs::create_dir(folder.path.join("certs")).unwrap();
    folder.write("certs/payments.key", "-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n");
    let mut command = folder.command(&["check"]);
    command.envs(VARIABLES.map(|name| (name, "unguessable"))).env("KUBECONFIG", folder.path.join("missing"));
    if fragment.contains("\nnamespace = ") {
        // Attaching reads the cluster, which comes after all that is checked in the file itself.
        assert_says(&run(&mut command, 3).1, &["there is no kubeconfig"]);
    } else {
        run(&mut command, 0);
    }
}

#[test]
fn every_configuration_passes_check() {
    let mut checked = 0;
    // The oracle's `recipes` test runs each block of invariants.md against its defect.
    for page in pages().iter().filter(|page| !page.ends_with("invariants.md")) {
        for block in read(page).1 {
            match block.split_once('\n').unwrap() {
                ("toml", fragment) => {
                    check(fragment);
                    checked += 1;
                }
                ("sh" | "text" | "yaml" | "json" | "sql", _) => {}
                // The engine's doctests compile these.
                ("rust" | "rust,no_run", _) if page.ends_with("embedding.md") => {}
                (other, _) => panic!("{}: a block marked `{other}` would go unchecked", page.display()),
            }
        }
    }
    assert!(checked >= 20, "{checked}");
}

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    words.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "")
}

#[test]
fn every_relative_link_resolves() {
    for page in pages() {
        let (prose, _) = read(&page);
        let links = prose.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, section) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.parent().unwrap().join(file) };
            let has_section =
                || read(&target).0.lines().any(|line| line.starts_with('#') && anchor(line) == section);
            assert!(target.exists() && (section.is_empty() || has_section()), "{}: {link}", page.display());
        }
    }
}
