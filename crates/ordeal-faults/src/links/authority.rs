//! The certificate authority of one run. Its key never leaves this process.

use std::time::{Duration, SystemTime};

use ordeal_agent::inquiry::Identity;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, Error, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};

const DAY: Duration = Duration::from_secs(24 * 3600);

pub(super) struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub(super) fn new() -> Result<Self, Error> {
        let mut settings = valid_now(Vec::new(), "Ordeal test authority")?;
        settings.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        settings.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        CertifiedIssuer::self_signed(settings, KeyPair::generate()?).map(Self)
    }

    /// In DER.
    pub(super) fn certificate(&self) -> &[u8] {
        self.0.der()
    }

    pub(super) fn issue(&self, hosts: &[&str]) -> Result<Identity, Error> {
        let names = hosts.iter().map(|host| (*host).to_owned()).collect();
        let mut settings = valid_now(names, hosts.first().copied().unwrap_or_default())?;
        // From 3.13 on, Python refuses a certificate without these.
        (settings.is_ca, settings.use_authority_key_identifier_extension) = (IsCa::ExplicitNoCa, true);
        settings.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        settings.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = KeyPair::generate()?;
        Ok((settings.signed_by(&key, &self.0)?.der().to_vec(), key.serialize_der()))
    }
}

fn valid_now(hosts: Vec<String>, name: &str) -> Result<CertificateParams, Error> {
    let mut settings = CertificateParams::new(hosts)?;
    settings.distinguished_name.push(DnType::CommonName, name);
    (settings.not_before, settings.not_after) =
        ((SystemTime::now() - 2 * DAY).into(), (SystemTime::now() + 60 * DAY).into());
    Ok(settings)
}
