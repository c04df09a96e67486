//! The files and variables by which a service comes to trust the run's authority, beside those that it trusts already.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use sha1::{Digest, Sha1};

/// Where a container has the files.
pub(crate) const FOLDER: &str = "/.ordeal";
const BUNDLE: &str = "bundle.pem";
const KEY_STORE: &str = "cacerts";
/// Read by OpenSSL, Go, Ruby, PHP and .NET, and by libraries that bring a bundle of their own.
const BUNDLE_VARIABLES: [&str; 7] = [
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "AWS_CA_BUNDLE",
    "HTTPLIB2_CA_CERTS",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "NODE_EXTRA_CA_CERTS",
];

/// Certificates, in DER.
pub(crate) type Roots = BTreeSet<Vec<u8>>;

pub(crate) fn of_this_machine() -> Roots {
    rustls_native_certs::load_native_certs().certs.iter().map(|it| it.to_vec()).collect()
}

pub(crate) fn in_bundle(text: &[u8]) -> Roots {
    CertificateDer::pem_slice_iter(text).flatten().map(|it| it.to_vec()).collect()
}

/// Both of Java's formats hold certificates as they are, unless the store is encrypted.
pub(crate) fn in_key_store(mut bytes: &[u8]) -> Roots {
    let mut roots = Roots::new();
    while let Some(rest) = bytes.get(1..) {
        // A sequence whose first item is a sequence, which starts with a version or a serial number.
        let found = match *bytes {
            [0x30, 0x82, high, low, 0x30, 0x82, _, _, 0xa0 | 0x02, ..]
            | [0x30, 0x82, high, low, 0x30, 0x81, _, 0xa0 | 0x02, ..] => {
                bytes.split_at_checked(4 + usize::from(u16::from_be_bytes([high, low])))
            }
            _ => None,
        };
        roots.extend(found.map(|(certificate, _)| certificate.to_vec()));
        bytes = found.map_or(rest, |(_, after)| after);
    }
    roots
}

pub(crate) fn pem(certificate: &[u8]) -> String {
    let lines: Vec<String> = certificate.chunks(48).map(|line| BASE64_STANDARD.encode(line)).collect();
    format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"))
}

/// A JKS file with the usual password, which every Java reads.
pub(crate) fn key_store(roots: &Roots) -> Vec<u8> {
    const TRUSTED_CERTIFICATE: u32 = 2;
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let mut bytes = [0xfeed_feed, 2, roots.len() as u32].map(u32::to_be_bytes).concat();
    for (index, root) in roots.iter().enumerate() {
        let (alias, time, len) = (text(&index.to_string()), [0; 8], (root.len() as u32).to_be_bytes());
        bytes.extend(
            [&TRUSTED_CERTIFICATE.to_be_bytes()[..], &alias, &time, &text("X.509"), &len, root].concat(),
        );
    }
    let password: Vec<u8> = "changeit".encode_utf16().flat_map(u16::to_be_bytes).collect();
    let digest =
        Sha1::new().chain_update(password).chain_update("Mighty Aphrodite").chain_update(&bytes).finalize();
    [&bytes[..], &digest].concat()
}

/// What goes into the folder that the variables point at.
pub(crate) fn files(mut roots: Roots, authority: &[u8]) -> [(&'static str, Vec<u8>); 2] {
    roots.insert(authority.to_vec());
    [(BUNDLE, roots.iter().map(|root| pem(root)).collect::<String>().into()), (KEY_STORE, key_store(&roots))]
}

/// The variables to set, given those that a service has. One that names a file of the user's stays as it is.
pub(crate) fn variables<'a>(
    folder: &str,
    given: impl Fn(&str) -> Option<&'a String>,
    for_java: bool,
) -> Vec<(String, String)> {
    let unset = BUNDLE_VARIABLES.iter().filter(|name| given(name).is_none_or(String::is_empty));
    let mut variables: Vec<_> =
        unset.map(|name| ((*name).to_owned(), format!("{folder}/{BUNDLE}"))).collect();
    // The user's own options come later, and win.
    let mut add_option = |name: &str, option: String| {
        variables
            .push((name.to_owned(), given(name).map_or(option.clone(), |own| format!("{option} {own}"))));
    };
    if given("NODE_EXTRA_CA_CERTS").is_some_and(|file| !file.is_empty()) {
        add_option("NODE_OPTIONS", "--use-openssl-ca".to_owned());
    }
    if for_java {
        add_option("JAVA_TOOL_OPTIONS", format!("-Djavax.net.ssl.trustStore={folder}/{KEY_STORE}"));
    }
    variables
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn certificates_survive_both_kinds_of_file() {
        let certificate =
            |name: &str| rcgen::generate_simple_self_signed([name.to_owned()]).unwrap().cert.der().to_vec();
        let roots: Roots = ["a.example", "b.example"].map(certificate).into();
        let own = certificate("c.example");
        let [(_, bundle), (_, store)] = files(roots.clone(), &own);
        let all = roots.into_iter().chain([own]).collect();
        assert_eq!([in_bundle(&bundle), in_key_store(&store)], [Roots::clone(&all), all]);
    }

    #[test]
    fn the_users_own_variables_keep_their_effect() {
        let own = [("SSL_CERT_FILE", "/ca.pem"), ("JAVA_TOOL_OPTIONS", "-Xmx1g")]
            .map(|(name, it)| (name, it.to_owned()));
        let set = variables("/t", |name| own.iter().find(|it| it.0 == name).map(|it| &it.1), true);
        let value = |name: &str| set.iter().find(|it| it.0 == name).map(|it| it.1.as_str());
        assert_eq!(value("SSL_CERT_FILE"), None);
        assert_eq!(value("REQUESTS_CA_BUNDLE"), Some("/t/bundle.pem"));
        assert_eq!(value("JAVA_TOOL_OPTIONS"), Some("-Djavax.net.ssl.trustStore=/t/cacerts -Xmx1g"));
    }
}
