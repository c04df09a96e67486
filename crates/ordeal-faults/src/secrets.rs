//! Reads the files that an application is given, for their secrets.

use std::collections::VecDeque;
use std::path::Path;

use ordeal_core::limit::{MIB, read_file};
use ordeal_core::text::decode_text;
use ordeal_secrets::{FileKind, Secrets, kind_of};

/// A mounted folder may be a whole repository or a store's data, and a start must not wait for all of it.
const MOST_ENTRIES: usize = 20_000;
const MOST_BYTES: usize = 8 << 20;
const SKIPPED_FOLDERS: &str = ".git .ordeal ordeal-regressions node_modules target vendor venv .venv __pycache__ .next .cache locales i18n";

/// Adds those of a file, or of the files in a folder that are likely to hold some. Nearer files come first.
pub(crate) fn look_under(secrets: &mut Secrets, path: &Path) {
    let read = |path: &Path| {
        // Opening a pipe would wait for ever.
        path.is_file().then(|| decode_text(&read_file(path, MIB).ok()?).ok())?
    };
    if let Some(content) = read(path) {
        return secrets.look_in_file(&path.to_string_lossy(), &content);
    }
    let (mut folders, mut entries, mut bytes) = (VecDeque::from([path.to_owned()]), 0, 0);
    while let Some(folder) = folders.pop_front().filter(|_| entries < MOST_ENTRIES) {
        for entry in std::fs::read_dir(folder).into_iter().flatten().flatten().take(MOST_ENTRIES) {
            entries += 1;
            let path = entry.path();
            if entry.file_type().is_ok_and(|it| it.is_dir()) {
                let is_skipped = SKIPPED_FOLDERS.split(' ').any(|name| entry.file_name() == name);
                folders.extend((!is_skipped).then_some(path));
            } else if let Some(kind) =
                kind_of(&path).filter(|it| *it != FileKind::Settings || bytes < MOST_BYTES)
                && let Some(content) = read(&path)
            {
                bytes += content.len();
                secrets.look_in_kind(kind, &content);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_files_of_a_folder_give_their_secrets_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        for (name, content) in [
            (
                ".env",
                "# note\r\nexport API_KEY=\"planted 1\" # old\r\nMODE=fast\r\nURL=amqp://a:planted2@mq\r\n",
            ),
            ("config/app.yaml", "key: user_id\ndb:\n  password: planted3\nstripe_key: planted4planted4\n"),
            ("config/de.json", r#"{ "password": "Passwort", "token": "Ihr Zugang ist abgelaufen" }"#),
            ("redis.conf", "port 6379\nrequirepass planted5\n"),
            ("secrets/db", "planted6\n"),
            (".pgpass", "db:5432:shop:app:planted7\n"),
            ("app.py", "password = 'source-code'\n"),
            ("node_modules/x/.env", "TOKEN=of-a-package\n"),
        ] {
            let path = folder.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, content).unwrap();
        }
        let mut secrets = Secrets::default();
        look_under(&mut secrets, folder.path());
        let mut found = secrets.longest_first();
        found.sort();
        assert_eq!(
            found,
            ["planted 1", "planted2", "planted3", "planted4planted4", "planted5", "planted6", "planted7"]
        );
    }
}
