//! Finds the secrets in the files that an application is given.

use std::path::Path;

use crate::{
    Certainty, Secrets, could_be_secret, credentials_in, is_credential_field, is_credential_variable,
    is_plain_word, looks_generated,
};

const SETTINGS: &str = "json yaml yml toml ini conf cfg cnf config properties xml tfvars npmrc pypirc";

/// How a file holds its secrets.
#[derive(Clone, Copy, PartialEq)]
pub enum FileKind {
    /// `NAME=value` on each line.
    Variables,
    /// Under names, among much else.
    Settings,
    /// It is one secret, or a list of logins.
    Secret,
}

/// How a file of this name holds secrets, if it is likely to.
pub fn kind_of(path: &Path) -> Option<FileKind> {
    let name = path.file_name()?.to_str()?.to_ascii_lowercase();
    let (stem, extension) = name.rsplit_once('.').unwrap_or((&name, ""));
    let is_among = |list: &str, word: &str| list.split(' ').any(|it| it == word);
    let folder = path.parent().and_then(Path::file_name).and_then(|it| it.to_str()).unwrap_or_default();
    if name.starts_with(".env")
        || name.starts_with("env.") && extension.len() > 3
        || is_among("env vars", extension)
    {
        Some(FileKind::Variables)
    } else if is_among(SETTINGS, extension) {
        // These describe the app or its packages, and hold examples at most.
        let is_description =
            ["lock", "package", "openapi", "swagger", "ordeal", "compose"].iter().any(|it| stem.contains(it));
        (!is_description).then_some(FileKind::Settings)
    } else {
        let is_named = is_credential_variable(stem)
            || stem.starts_with("id_")
            || folder.trim_start_matches('.') == "secrets";
        let is_secret = is_among("pem key token secret netrc pgpass htpasswd git-credentials", extension);
        (is_secret || is_named && ["", "txt"].contains(&extension)).then_some(FileKind::Secret)
    }
}

impl Secrets {
    /// Adds those of a file that a service is given by itself. Its name says how to read it.
    pub fn look_in_file(&mut self, name: &str, content: &str) {
        self.look_in_kind(kind_of(Path::new(name)).unwrap_or(FileKind::Settings), content);
    }

    /// Adds those of a file of a known kind.
    pub fn look_in_kind(&mut self, kind: FileKind, content: &str) {
        match kind {
            FileKind::Variables => {
                assignments(content).for_each(|(name, value)| self.add_variable(name, value));
                // A private key goes over several lines.
                content
                    .find("-----BEGIN")
                    .into_iter()
                    .for_each(|start| self.look_in_settings(&content[start..]));
            }
            // Ordeal's own configuration has its own rules.
            FileKind::Settings if content.contains("[[operation]]") => {}
            FileKind::Settings => self.look_in_settings(content),
            FileKind::Secret => {
                self.look_in_settings(content);
                for line in content.lines().map(str::trim).filter(|line| !line.starts_with(['#', '-', '['])) {
                    // The last field of `.pgpass` and `.netrc` is the password.
                    let last = line.rsplit([':', ' ']).next().unwrap_or_default();
                    let is_login = line.contains(':') && !line.contains(' ') || line.contains("password ");
                    if is_login || line == content.trim() && !line.contains(' ') {
                        self.add(last);
                    }
                }
            }
        }
    }

    fn look_in_settings(&mut self, content: &str) {
        let named = credentials_in(content, is_credential_field).into_iter();
        let named = named.filter(|it| it.certainty > Certainty::Possible).map(|it| &content[it.at]);
        // `key: user_id` is no secret, and `stripe_key: 4eC39HqLyjWDarjt` is one.
        let keys = credentials_in(content, is_credential_variable).into_iter().map(|it| &content[it.at]);
        let assigned =
            assignments(content).filter(|(name, it)| is_credential_field(name) && could_be_secret(name, it));
        // A translation has a label or a sentence under `password`.
        let is_label = |value: &str| {
            is_plain_word(value) && value.starts_with(char::is_uppercase)
                || value.contains(' ') && !value.contains(|it: char| it.is_ascii_digit())
        };
        let values = named.chain(keys.filter(|it| looks_generated(it, 12))).chain(assigned.map(|(_, it)| it));
        self.found
            .extend(values.filter(|it| !is_label(it) && !it.starts_with(['{', '['])).map(str::to_owned));
    }
}

/// The lines of the form `NAME=value`, or `name value` as Redis and nginx have them.
fn assignments(content: &str) -> impl Iterator<Item = (&str, &str)> {
    content.lines().filter_map(|line| {
        let line = line.trim().trim_start_matches("export ");
        let (name, rest) = line.split_once(['=', ' ', '\t'])?;
        let rest = rest.trim_start_matches([' ', '\t']).trim_start_matches('=').trim_start();
        let value = match rest.chars().next().filter(|it| "\"'".contains(*it)) {
            Some(quote) => rest[1..].rsplit_once(quote).map_or(&rest[1..], |(inside, _)| inside),
            None => rest.split(" #").next()?.trim_end(),
        };
        let is_name = name.bytes().all(|it| it.is_ascii_alphanumeric() || b"_-.".contains(&it));
        (is_name && !value.starts_with("${")).then_some((name, value))
    })
}
