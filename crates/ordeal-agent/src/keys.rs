//! Finds the private key of a certificate among a service's files.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use walkdir::{DirEntry, WalkDir};

/// A client waits meanwhile.
const SEARCH_WITHIN: Duration = Duration::from_secs(10);
const LARGEST_FILE: u64 = 256 << 10;
const SIGNS: [&str; 8] = ["key", ".pem", "priv", "tls", "ssl", "cert", "secret", ".crt"];
const SKIPPED: [&str; 7] = ["proc", "sys", "dev", "node_modules", "site-packages", "dist-packages", ".git"];

/// The private keys in a PEM text, in DER. Those that are encrypted are left out.
pub fn in_text(text: &[u8]) -> Vec<Vec<u8>> {
    PrivateKeyDer::pem_slice_iter(text).map_while(Result::ok).map(|key| key.secret_der().to_vec()).collect()
}

/// Whether a key is that of a certificate. The certificate is not parsed, since many that are made by hand are of a
/// version that libraries refuse.
pub fn fits(key: &[u8], certificate: &[u8]) -> bool {
    let signer = crate::relay::signer(key);
    let public = signer.as_ref().and_then(|signer| signer.public_key());
    public.is_some_and(|public| memchr::memmem::find(certificate, &public).is_some())
}

/// Looks at each place in turn: a file, or below a folder the files whose names suggest a key.
pub fn find(places: impl IntoIterator<Item = PathBuf>, certificate: &[u8]) -> Option<Vec<u8>> {
    let began = Instant::now();
    let is_entered =
        |entry: &DirEntry| entry.depth() == 0 || !SKIPPED.iter().any(|name| entry.file_name() == *name);
    let entries = places
        .into_iter()
        .flat_map(|place| WalkDir::new(place).into_iter().filter_entry(is_entered).flatten());
    let is_likely = |entry: &DirEntry| {
        let folder = entry.path().parent().and_then(Path::file_name).unwrap_or_default();
        let names =
            [folder, entry.file_name()].map(|name| name.to_string_lossy().to_ascii_lowercase()).concat();
        entry.depth() == 0 || SIGNS.iter().any(|sign| names.contains(sign))
    };
    let mut files = entries.take_while(|_| began.elapsed() < SEARCH_WITHIN).filter(is_likely);
    files.find_map(|entry| in_text(&read(entry.path())?).into_iter().find(|key| fits(key, certificate)))
}

fn read(path: &Path) -> Option<Vec<u8>> {
    // Opening a pipe or a device could block, or disturb the service.
    path.metadata().ok().filter(|it| it.is_file() && it.len() <= LARGEST_FILE)?;
    let mut content = Vec::new();
    File::open(path).ok()?.take(LARGEST_FILE).read_to_end(&mut content).ok()?;
    Some(content)
}

/// The paths in a process's arguments and environment, such as that in `--key=/certs/a` or `DB=x?sslkey=/certs/a`.
pub fn paths_in(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_whitespace() || "\0=&,;:'\"".contains(c)).filter(|word| word.len() > 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_key_that_fits_is_picked_from_among_others() {
        let folder = tempfile::tempdir().unwrap();
        let [wanted, other] =
            [(); 2].map(|()| rcgen::generate_simple_self_signed(["db".to_owned()]).unwrap());
        let write = |name: &str, text: String| std::fs::write(folder.path().join(name), text).unwrap();
        let search = |place: &str| find([folder.path().join(place)], wanted.cert.der());
        write("a.key", other.signing_key.serialize_pem());
        assert_eq!(search(""), None);

        // Saved on Windows, after its certificate.
        write("odd", (wanted.cert.pem() + &wanted.signing_key.serialize_pem()).replace('\n', "\r\n"));
        assert_eq!(search("odd"), Some(wanted.signing_key.serialize_der()));
        std::fs::rename(folder.path().join("odd"), folder.path().join("Server.PEM")).unwrap();
        assert_eq!(search(""), Some(wanted.signing_key.serialize_der()));
    }
}
