//! Builds and pulls the project's images without moving any tag of the user's.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::{Duration, SystemTime};

use bollard::errors::Error;
use bollard::models::{HealthConfig, ImageInspect};
use futures_util::future::try_join_all;
use ordeal_core::limit::{MIB, read_file};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, Command};
use tokio::time::{Instant, timeout_at};

use super::clean::built_image;
use super::engine::failed;
use super::model::{Model, Pull, ServiceSpec};
use super::run::Run;
use super::tool::temporary_file;
use super::{engine, tool};
use crate::RuntimeError;
use crate::logs::{LineSplitter, Tail};

const INLINE: &str = "dockerfile_inline";
/// For the build or the pull of one image.
const IMAGE_WITHIN: Duration = Duration::from_secs(3600);
const LARGEST_DOCKERFILE: u64 = 16 * MIB;

/// What an image contributes to its containers.
#[derive(Clone, Debug, Default)]
pub(super) struct Image {
    /// Containers are made from the id, so that a tag that moves during the run changes nothing.
    pub(super) id: String,
    /// Unlike the id, these are the same when an unchanged image is built again.
    pub(super) layers: Vec<String>,
    pub(super) environment: Vec<String>,
    pub(super) labels: Vec<String>,
    pub(super) volumes: BTreeSet<String>,
    pub(super) ports: BTreeSet<u16>,
    pub(super) health: HealthConfig,
    pub(super) shell: Option<Vec<String>>,
    pub(super) working_dir: String,
}

impl From<ImageInspect> for Image {
    fn from(image: ImageInspect) -> Self {
        let config = image.config.unwrap_or_default();
        let ports = config.exposed_ports.into_iter().flatten();
        Self {
            id: image.id.unwrap_or_default(),
            layers: image.root_fs.and_then(|it| it.layers).unwrap_or_default(),
            environment: config.env.unwrap_or_default(),
            labels: config.labels.unwrap_or_default().into_keys().collect(),
            volumes: config
                .volumes
                .iter()
                .flatten()
                .map(|path| format!("/{}", path.trim_matches('/')))
                .collect(),
            ports: ports.filter_map(|port| port.trim_end_matches("/tcp").parse().ok()).collect(),
            health: config.healthcheck.unwrap_or_default(),
            shell: config.shell,
            working_dir: config.working_dir.unwrap_or_default(),
        }
    }
}

/// Returns the image of each service.
pub(super) async fn provide(run: &Run) -> Result<HashMap<String, Image>, RuntimeError> {
    let model = &run.project.model;
    let tags = run.scope.unless_lost(build_all(run)).await?;
    let images = model.services.iter().map(async |service| {
        let built =
            tags.get(&service.name).or_else(|| tags.get(&builder_of(model, service.image.as_ref()?)?.name));
        let name = built.or(service.image.as_ref()).map_or("", String::as_str);
        let pull = if built.is_some() { Pull::Never } else { service.pull };
        let name = &match pull {
            Pull::Always => latest(run, service, name).await?,
            Pull::Missing | Pull::Never => name.to_owned(),
        };
        let mut image = inspect(run, name).await?;
        if image.is_none() && pull != Pull::Never {
            let services = json!({ "pull": { "image": name, "platform": service.platform } });
            compose(run, (&service.name, name), "pull", json!({ "services": services }), false).await?;
            image = inspect(run, name).await?;
        }
        let missing = || {
            RuntimeError::Invalid(format!(
                "the image {name} of service {} is missing; pull it first",
                service.name
            ))
        };
        Ok((service.name.clone(), image.ok_or_else(missing)?))
    });
    run.scope.unless_lost(try_join_all(images)).await.map(HashMap::from_iter)
}

/// The name with the digest that its registry gives it now. A pull by digest moves no tag.
async fn latest(run: &Run, service: &ServiceSpec, image: &str) -> Result<String, RuntimeError> {
    if image.contains('@') {
        return Ok(image.to_owned());
    } else if run.project.compose.is_legacy() {
        return Err(RuntimeError::Invalid(format!(
            "Compose 1 cannot follow the `pull_policy` of service {}; use a later one, or remove the key",
            service.name
        )));
    }
    let file = temporary_file(&json!({ "services": { "pull": { "image": image } } }).to_string())?;
    let mut command = compose_on(run, &file);
    command.args(["config", "--resolve-image-digests", "--format=json"]);
    let output = tool::output("config", command).await?.map_err(unavailable)?;
    let resolved: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
    match resolved["services"]["pull"]["image"].as_str().filter(|name| name.contains('@')) {
        Some(name) => Ok(name.to_owned()),
        None => Err(RuntimeError::Service {
            service: service.name.clone(),
            problem: format!(
                "asks for the latest {image}, which its registry did not give; to test the image that is \
                 here, set `pull_policy: missing`"
            ),
            logs: String::from_utf8_lossy(&output.stderr).lines().map(str::to_owned).collect(),
        }),
    }
}

/// Explains the engine's refusal to create a container, if that is about the service's platform.
pub(super) fn other_platform(service: &ServiceSpec, refusal: &Error) -> Option<RuntimeError> {
    let (image, platform) = (service.image.as_ref()?, service.platform.as_ref()?);
    engine::cause(refusal).contains("platform").then(|| {
        RuntimeError::Invalid(format!(
            "service {} needs {image} for {platform}, and the image here is for another platform; Ordeal \
             moves no tag, so run `docker pull --platform {platform} {image}` first",
            service.name
        ))
    })
}

pub(super) async fn inspect(run: &Run, image: &str) -> Result<Option<Image>, RuntimeError> {
    match run.scope.docker.inspect_image(image).await {
        Ok(found) => Ok(Some(found.into())),
        Err(error) if engine::status(&error) == Some(404) => Ok(None),
        Err(error) => Err(failed(format!("look for the image {image}"), &error)),
    }
}

/// The service whose build Compose would tag with this name.
fn builder_of<'a>(model: &'a Model, image: &str) -> Option<&'a ServiceSpec> {
    let plain = |image: &str| image.trim_end_matches(":latest").to_owned();
    model.builders().find(|service| match &service.image {
        Some(named) => plain(named) == plain(image),
        None => {
            ["-", "_"].iter().any(|joint| format!("{}{joint}{}", model.name, service.name) == plain(image))
        }
    })
}

/// Builds each distinct image once, after those it starts from. Returns the private tag of each service.
async fn build_all(run: &Run) -> Result<HashMap<String, String>, RuntimeError> {
    let model = &run.project.model;
    let mut waiting: Vec<_> = model.builders().collect();
    let mut tags: HashMap<String, String> = HashMap::new();
    while !waiting.is_empty() {
        let pending: Vec<_> = waiting.iter().map(|service| service.name.clone()).collect();
        let mut builds: Vec<(Build, &ServiceSpec, String)> = Vec::new();
        let mut tagged = HashMap::new();
        waiting.retain(|service| {
            let build = Build::of(service, model, &tags);
            if build.bases.iter().any(|base| pending.contains(base)) {
                return true;
            }
            let position = builds.iter().position(|(same, ..)| *same == build).unwrap_or_else(|| {
                builds.push((build, service, built_image(&run.id, tags.len() + builds.len() + 1)));
                builds.len() - 1
            });
            tagged.insert(service.name.clone(), builds[position].2.clone());
            false
        });
        if builds.is_empty() {
            let services = pending.join(" and ");
            return Err(RuntimeError::Invalid(format!("the images of {services} are built from each other")));
        }
        try_join_all(builds.into_iter().map(|(build, service, tag)| build.run(run, service, tag))).await?;
        tags.extend(tagged);
    }
    Ok(tags)
}

/// A `build` section that refers to the private images of other services instead of the user's.
#[derive(PartialEq)]
struct Build {
    section: Value,
    platform: Option<String>,
    /// The Dockerfile, if it had to be changed.
    dockerfile: Option<String>,
    /// The services whose images it uses.
    bases: BTreeSet<String>,
}

impl Build {
    fn of(service: &ServiceSpec, model: &Model, tags: &HashMap<String, String>) -> Self {
        let mut section = service.build.clone().unwrap_or_default();
        if !section.is_object() {
            section = json!({ "context": section });
        }
        if let Some(section) = section.as_object_mut() {
            section.retain(|key, _| !["tags", "cache_to", "platforms"].contains(&key.as_str()));
        }
        let mut bases = BTreeSet::new();
        let mut private = |base: &str| {
            bases.insert(base.to_owned());
            tags.get(base).cloned().unwrap_or_default()
        };
        let contexts = section.get_mut("additional_contexts").and_then(Value::as_object_mut);
        for context in contexts.into_iter().flat_map(|contexts| contexts.values_mut()) {
            if let Some(base) = context.as_str().and_then(|context| context.strip_prefix("service:")) {
                *context = format!("docker-image://{}", private(base)).into();
            }
        }
        let path = |key: &str, default| section[key].as_str().unwrap_or(default).replace("$$", "$");
        let file = Path::new(&path("context", ".")).join(path("dockerfile", "Dockerfile"));
        let inline = section[INLINE].as_str().map(|text| text.replace("$$", "$"));
        let in_file = || String::from_utf8(read_file(file, LARGEST_DOCKERFILE).ok()?).ok();
        let dockerfile = inline.or_else(in_file).and_then(|original| {
            with_other_images(&original, |image| {
                builder_of(model, image)
                    .filter(|base| base.name != service.name)
                    .map(|base| private(&base.name))
            })
        });
        if let Some(section) = section.as_object_mut().filter(|_| dockerfile.is_some()) {
            section.shift_remove(INLINE);
        }
        Self { section, platform: service.platform.clone(), dockerfile, bases }
    }

    async fn run(mut self, run: &Run, service: &ServiceSpec, tag: String) -> Result<(), RuntimeError> {
        let dockerfile = self.dockerfile.as_deref().map(temporary_file).transpose()?;
        if let Some(file) = &dockerfile {
            self.section["dockerfile"] = file.to_string_lossy().replace('$', "$$").into();
        }
        let secrets = self.section.get("secrets").map(|_| &run.project.model.build_secrets);
        let services = json!({ "build": { "image": tag, "build": self.section, "platform": self.platform } });
        let document = json!({ "services": services, "secrets": secrets });
        compose(run, (&service.name, &tag), "build", document, !self.bases.is_empty()).await
    }
}

/// Replaces the images named by `FROM` and `--from`. `None` if there is nothing to replace.
fn with_other_images(dockerfile: &str, mut other: impl FnMut(&str) -> Option<String>) -> Option<String> {
    let mut stages = Vec::new();
    let mut changed = String::new();
    for line in dockerfile.split_inclusive('\n') {
        let words: Vec<_> = line.split_whitespace().collect();
        let is = |word: Option<&&str>, keyword| word.is_some_and(|word| word.eq_ignore_ascii_case(keyword));
        let image = if is(words.first(), "FROM") {
            words.iter().skip(1).find(|word| !word.starts_with("--")).copied()
        } else {
            words.iter().find_map(|word| word.strip_prefix("--from="))
        };
        match image.filter(|image| !stages.contains(image)).and_then(|image| Some((image, other(image)?))) {
            Some((image, private)) => {
                let replaced = |word: &&str| match word.strip_prefix("--from=").unwrap_or(word) == image {
                    true => format!("{}{private}", &word[..word.len() - image.len()]),
                    false => (*word).to_owned(),
                };
                let first = words.iter().position(|word| replaced(word) != *word).unwrap_or_default();
                let rest = words[first + 1..].join(" ");
                changed += &format!("{} {} {rest}\n", words[..first].join(" "), replaced(&words[first]));
            }
            None => changed += line,
        }
        if is(words.first(), "FROM") && is(words.iter().nth_back(1), "AS") {
            stages.extend(words.last().copied());
        }
    }
    (changed != dockerfile).then_some(changed)
}

/// Compose, on a file of Ordeal's. It knows the user's builders and logins.
fn compose_on(run: &Run, file: &Path) -> Command {
    let mut command = run.project.compose.on_file(&run.project.options, file);
    // Compose 1 ignores the current context.
    if run.project.compose.is_legacy() {
        command.envs(engine::variables(&run.engine.socket));
    }
    command
}

fn unavailable(cause: std::io::Error) -> RuntimeError {
    RuntimeError::Unavailable(format!("could not run Compose: {cause}"))
}

/// Builds an image of Ordeal's own.
pub(super) async fn build_own(
    run: &Run,
    name: &str,
    context: &Path,
    image: &str,
) -> Result<(), RuntimeError> {
    let build =
        json!({ "image": image, "build": { "context": context.to_string_lossy().replace('$', "$$") } });
    compose(run, (name, image), "build", json!({ "services": { "build": build } }), false).await
}

/// Has Compose build or pull the one service in `document`.
async fn compose(
    run: &Run,
    (service, image): (&str, &str),
    verb: &str,
    document: Value,
    uses_private_images: bool,
) -> Result<(), RuntimeError> {
    let file = temporary_file(&without_nulls(document).to_string())?;
    let mut command = compose_on(run, &file);
    // Any builder but the engine's own would ask a registry for them.
    command.envs(uses_private_images.then_some(("BUILDX_BUILDER", &run.engine.context)));
    command.arg(verb).args((verb == "build").then_some("--force-rm"));
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().map_err(unavailable)?;
    let began = SystemTime::now();
    let Ended { status, logs, step } = follow(child).await;
    let Some(status) = status else {
        let within = humantime::format_duration(IMAGE_WITHIN);
        let problem = format!("got no image within {within}; run `docker compose {verb} {service}` first");
        return Err(RuntimeError::Service { service: service.to_owned(), problem, logs });
    };
    if status.map_err(unavailable)?.success() {
        return Ok(());
    }
    if let Some(container) = step {
        remove_failed_step(run, &container, began).await;
    }
    let problem = match verb {
        "pull" => format!("needs the image {image}, which could not be pulled"),
        _ => "could not be built".to_owned(),
    };
    Err(RuntimeError::Service { service: service.to_owned(), problem, logs })
}

struct Ended {
    /// `None` if it was out of time.
    status: Option<std::io::Result<ExitStatus>>,
    logs: Vec<String>,
    /// The container of the last build step, if the classic builder named one.
    step: Option<String>,
}

async fn follow(mut child: Child) -> Ended {
    let deadline = Instant::now() + IMAGE_WITHIN;
    let (stdout, stderr) = (tail(child.stdout.take(), deadline), tail(child.stderr.take(), deadline));
    let ((stdout, step), (stderr, other_step), status) =
        tokio::join!(stdout, stderr, timeout_at(deadline, child.wait()));
    Ended { status: status.ok(), logs: [stdout, stderr].concat(), step: step.or(other_step) }
}

/// Compose 2 and later ignore `--force-rm`, so the classic builder keeps the container of a step that failed.
async fn remove_failed_step(run: &Run, id: &str, build_began: SystemTime) {
    let docker = &run.scope.docker;
    let created = engine::inspect(docker, id).await.ok().and_then(|container| container.created);
    // The id comes from the build's output, which a step can print to as well.
    let is_of_this_build =
        created.and_then(|at| humantime::parse_rfc3339(&at).ok()).is_some_and(|at| at >= build_began);
    if is_of_this_build {
        let _ = docker.remove_container(id, None).await;
    }
}

fn without_nulls(value: Value) -> Value {
    let Value::Object(entries) = value else { return value };
    entries
        .into_iter()
        .filter(|(_, value)| !value.is_null())
        .map(|(key, value)| (key, without_nulls(value)))
        .collect()
}

/// The last lines, and the container of the last build step if the classic builder named one.
async fn tail(output: Option<impl AsyncRead + Unpin>, deadline: Instant) -> (Vec<String>, Option<String>) {
    let Some(mut output) = output else { return Default::default() };
    let (mut lines, mut tail, mut step) = (LineSplitter::default(), Tail::default(), None);
    let mut chunk = vec![0; 8192];
    while Instant::now() < deadline
        && let Ok(Ok(length @ 1..)) = timeout_at(deadline, output.read(&mut chunk)).await
    {
        lines.feed(&chunk[..length], |line| {
            let id = line.text.trim().strip_prefix("---> Running in ");
            step = id
                .filter(|id| id.len() >= 12 && id.bytes().all(|it| it.is_ascii_hexdigit()))
                .map(str::to_owned)
                .or(step.take());
            tail.push(&line.text);
        });
    }
    lines.finish(|line| tail.push(&line.text));
    (tail.lines(), step)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compose::tool::Resolved;

    #[tokio::test(start_paused = true)]
    async fn a_build_that_hangs_is_given_up() {
        let mut command = Command::new("sleep");
        let child = command.arg("1000").stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        assert!(follow(child).await.status.is_none());
    }

    #[test]
    fn an_inline_dockerfile_starts_from_the_private_image_too() {
        let document = json!({ "services": {
            "base": { "image": "mine", "build": { "context": "/absent" } },
            "top": { "build": { "context": "/absent", "dockerfile_inline": "FROM mine\nENV A=$$B\n" } },
        }});
        let outside = Default::default();
        let consent = super::super::model::Consent::new(&outside, "/".as_ref());
        let model = Model::read(Resolved { document, variables: HashMap::new() }, &consent).unwrap();
        let tags = [("base".to_owned(), "private:1".to_owned())].into();
        let build = Build::of(&model.services[1], &model, &tags);
        assert_eq!(build.dockerfile.unwrap(), "FROM private:1 \nENV A=$B\n");
        assert_eq!(build.section, json!({ "context": "/absent" }));
    }

    #[test]
    fn only_images_of_the_project_are_replaced() {
        let private = |image: &str| (image == "base").then(|| "private:1".to_owned());
        let dockerfile =
            "from --platform=x base AS base\nRUN echo  base\nCOPY --from=base /a /b\nFROM base\n";
        let expected =
            "from --platform=x private:1 AS base\nRUN echo  base\nCOPY --from=base /a /b\nFROM base\n";
        assert_eq!(with_other_images(dockerfile, private).unwrap(), expected);
        let copied = with_other_images("FROM other\nCOPY --from=base base /b\n", private);
        assert_eq!(copied.unwrap(), "FROM other\nCOPY --from=private:1 base /b\n");
        assert_eq!(with_other_images("FROM other\n", private), None);
    }
}
