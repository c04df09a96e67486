//! The health check of a service, from the Compose file or the image.

use std::time::Duration;

use super::images::Image;
use super::model::ServiceSpec;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// A `healthcheck` of the Compose file or the image.
#[derive(Clone, Debug)]
pub(super) struct Check {
    pub(super) command: Vec<String>,
    pub(super) timeout: Duration,
}

impl Check {
    pub(super) fn of(service: &ServiceSpec, image: &Image) -> Option<Self> {
        let configs = [&service.health, &image.health];
        let (form, words) = configs.iter().find_map(|config| config.test.as_ref()?.split_first())?;
        let command = match form.as_str() {
            "CMD" => words.to_vec(),
            "CMD-SHELL" => {
                let shell =
                    image.shell.clone().unwrap_or_else(|| vec!["/bin/sh".to_owned(), "-c".to_owned()]);
                [&shell, words].concat()
            }
            _ => return None,
        };
        let nanos = configs.iter().find_map(|config| config.timeout.filter(|nanos| *nanos > 0));
        Some(Self {
            command,
            timeout: nanos.map_or(DEFAULT_TIMEOUT, |n| Duration::from_nanos(n.unsigned_abs())),
        })
    }
}
