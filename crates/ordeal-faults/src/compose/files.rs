//! Reads files of a service as they were at one instant, without any program in its image.

use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use bollard::query_parameters::DownloadFromContainerOptions;
use futures_util::StreamExt;
use ordeal_agent::Gateway;
use ordeal_agent::launch::VOLUMES;

use super::engine::{self, failed};
use super::generation::Generation;
use super::instance::Instance;
use super::layout::{Backing, Mounted};
use super::side_channels::Visit;
use super::{exec, to_the_end};
use crate::{ConnectError, RuntimeError};

const MAX_FILE_BYTES: usize = 1 << 30;
const MAX_LINKS: usize = 8;
/// How often the files are read again before their writers are frozen.
const COMPARISONS: usize = 2;

type Contents = Vec<Option<Vec<u8>>>;

struct Reader {
    gateway: Gateway,
    generation: Arc<Generation>,
    instance: Arc<Instance>,
    paths: Vec<PathBuf>,
}

/// Two reads that agree show the files as they were together, such as a database and its log, and
/// disturb nobody. Files that never hold still are read with their writers frozen. A lone file is read once.
pub(super) async fn read(
    gateway: Gateway,
    generation: Arc<Generation>,
    instance: Arc<Instance>,
    paths: &[String],
) -> Result<Contents, ConnectError> {
    if instance.known()?.id.is_empty() {
        return Err(ConnectError::Unreachable(format!("{} has no container", instance.name)));
    }
    let image = &generation.prepared.images[&instance.spec.name];
    let directory =
        Path::new("/").join(instance.spec.container.working_dir.as_ref().unwrap_or(&image.working_dir));
    let paths: Vec<PathBuf> = paths.iter().map(|path| normalized(&directory.join(path))).collect();
    let visit = Visit::Read { service: instance.spec.name.clone(), paths: paths.clone() };
    let channels = generation.channels.clone();
    channels.during(visit, read_at_one_instant(Reader { gateway, generation, instance, paths })).await
}

async fn read_at_one_instant(reader: Reader) -> Result<Contents, ConnectError> {
    let mut earlier = reader.all().await?;
    if reader.paths.len() == 1 {
        return Ok(earlier);
    }
    for _ in 0..COMPARISONS {
        let later = reader.all().await?;
        if later == earlier {
            return Ok(later);
        }
        earlier = later;
    }
    if reader.paths.iter().any(|path| reader.is_in_memory(path)) {
        let action = format!("read files of {}", reader.instance.name);
        return Err(RuntimeError::failed(
            action,
            "they keep changing; keep them on a volume instead of a tmpfs",
        )
        .into());
    }
    to_the_end(reader.all_while_frozen()).await
}

impl Reader {
    async fn all_while_frozen(self) -> Result<Contents, ConnectError> {
        let (name, layout) = (&self.instance.name, &self.generation.prepared.layout);
        let writers = self.generation.instances.iter();
        let writers = writers.filter(|other| other.name == *name || layout.share_a_volume(name, &other.name));
        let mut frozen = Vec::new();
        let contents = async {
            for writer in writers {
                frozen.extend(writer.freeze().await?.map(|life| (writer, life)));
            }
            self.all().await
        };
        let mut contents = contents.await;
        for (writer, life) in frozen {
            if let Err(error) = writer.thaw(life).await {
                contents = Err(error.into());
            }
        }
        contents
    }

    async fn all(&self) -> Result<Contents, ConnectError> {
        if let Some(contents) = self.all_through_gateway().await {
            return Ok(contents);
        }
        let mut contents = Vec::new();
        for path in &self.paths {
            let in_memory = self.is_in_memory(path);
            contents.push(if in_memory {
                self.with_cat(path).await?
            } else {
                self.instance.scope.unless_lost(self.through_engine(path)).await?
            });
        }
        Ok(contents)
    }

    /// The quick way, for files in volumes. The gateway refuses a link out of a volume, and then the engine
    /// is asked.
    async fn all_through_gateway(&self) -> Option<Contents> {
        let mut contents = Vec::new();
        for path in &self.paths {
            let mount = self.mount_of(path).filter(|_| !self.is_in_memory(path))?;
            let Backing::Volume { key, inside, .. } = &mount.backing else { return None };
            let rest = path.strip_prefix(&mount.target).ok()?;
            let in_gateway = normalized(&Path::new(VOLUMES).join(key).join(inside).join(rest));
            contents.push(self.gateway.read_file(in_gateway.to_str()?).await.ok()?);
        }
        Some(contents)
    }

    fn mount_of(&self, path: &Path) -> Option<&Mounted> {
        let mounts = self.generation.prepared.layout.mounts[&self.instance.name].iter();
        mounts.filter(|mount| path.starts_with(&mount.target)).max_by_key(|mount| mount.target.len())
    }

    /// The engine cannot see into a tmpfs, and would say that the file does not exist.
    fn is_in_memory(&self, path: &Path) -> bool {
        let mount = self.mount_of(path);
        let tmpfs =
            self.instance.spec.container.host_config.iter().flat_map(|host| host.tmpfs.iter().flatten());
        let mut tmpfs = tmpfs.map(|(target, _)| target.as_str()).chain(["/dev", "/proc", "/sys"]);
        mount.is_some_and(|mount| matches!(mount.backing, Backing::Tmpfs { .. }))
            || tmpfs.any(|at| path.starts_with(at) && mount.is_none_or(|mount| mount.target.len() < at.len()))
    }

    fn action(&self, path: &Path) -> String {
        format!("read {} in {}", path.display(), self.instance.name)
    }

    async fn with_cat(&self, path: &Path) -> Result<Option<Vec<u8>>, ConnectError> {
        let output =
            exec::run(&self.instance, &["cat".to_owned(), path.to_string_lossy().into_owned()]).await?;
        match output.exit_code {
            Some(0) => Ok(Some(output.stdout)),
            Some(1) if String::from_utf8_lossy(&output.stderr).contains("No such file") => Ok(None),
            _ => {
                let cause =
                    "it is on a tmpfs, and `cat` in the service could not read it; keep it on a volume";
                Err(RuntimeError::failed(self.action(path), cause).into())
            }
        }
    }

    async fn through_engine(&self, wanted: &Path) -> Result<Option<Vec<u8>>, ConnectError> {
        let unreadable =
            |cause: &dyn std::fmt::Display| RuntimeError::failed(self.action(wanted), cause).into();
        let mut path = wanted.to_owned();
        for _ in 0..MAX_LINKS {
            let options = DownloadFromContainerOptions { path: path.to_string_lossy().into_owned() };
            let mut chunks =
                self.instance.scope.docker.download_from_container(&self.instance.state().id, Some(options));
            let mut archive = Vec::new();
            while let Some(chunk) = chunks.next().await {
                match chunk {
                    Ok(chunk) if archive.len() < MAX_FILE_BYTES => archive.extend_from_slice(&chunk),
                    Ok(_) => return Err(unreadable(&"it is larger than 1 GiB")),
                    Err(error) if engine::status(&error) == Some(404) => return self.absent().await,
                    Err(error) => return Err(failed(self.action(wanted), &error).into()),
                }
            }
            match unpack(&archive).map_err(|cause| unreadable(&cause))? {
                Entry::File(content) => return Ok(Some(content)),
                Entry::Link(target) => path = normalized(&path.with_file_name("").join(target)),
            }
        }
        Err(unreadable(&"it is behind too many symbolic links"))
    }

    /// The engine answers alike for a file that is missing and for a container that is.
    async fn absent(&self) -> Result<Option<Vec<u8>>, ConnectError> {
        let state = self.instance.state();
        match engine::inspect(&self.instance.scope.docker, &state.id).await {
            Ok(_) => Ok(None),
            Err(error) if engine::status(&error) == Some(404) => {
                Err(ConnectError::Unreachable(format!("the container of {} is gone", self.instance.name)))
            }
            Err(error) => Err(failed(format!("read files of {}", self.instance.name), &error).into()),
        }
    }
}

enum Entry {
    File(Vec<u8>),
    Link(PathBuf),
}

fn unpack(archive: &[u8]) -> io::Result<Entry> {
    let mut archive = tar::Archive::new(archive);
    let mut entry = archive.entries()?.next().ok_or(io::ErrorKind::UnexpectedEof)??;
    if let Some(target) = entry.link_name()? {
        return Ok(Entry::Link(target.into_owned()));
    }
    if !entry.header().entry_type().is_file() {
        return Err(io::Error::other("it is not a file"));
    }
    let mut content = Vec::new();
    entry.read_to_end(&mut content)?;
    // A file that shrank while the engine read it comes out short. The next read will differ.
    Ok(Entry::File(content))
}

fn normalized(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir {
            plain.pop();
        } else {
            plain.push(component);
        }
    }
    plain
}
