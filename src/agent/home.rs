//! Where an agent's store is, and where each channel lives in or beside it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use serde::{Deserialize, Serialize};
use wal::LogSpec;
use wal::disk::{self, OsDisk};
use wal::format::preamble::{self, Magic};

use crate::inspect::remedy::{Launch, Place};
use crate::machine::{absolute, variable};
use crate::plan::{ChannelPlan, Plan, SourcePlan};
use crate::text::path_component;

const OWNER_FILE: &str = "agent";
const OWNER_MAGIC: Magic = b"FWAL-AGT";

/// The directory of a store.
#[derive(Clone, Debug)]
pub struct Home {
    /// As an absolute path.
    pub root: PathBuf,
}

/// Whose a store is. It only serves to find the store of a configuration file that was moved.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    agent: String,
    /// Absolute, with symbolic links unresolved.
    file: Vec<u8>,
    content: (u64, u32),
}

/// No directory was named, and the environment has none.
#[derive(Debug, thiserror::Error)]
#[error(
    "there is no place for the store, as neither STATE_DIRECTORY nor HOME is set; name one with --data-dir"
)]
pub struct Homeless;

impl Owner {
    /// The agent called `agent` of the configuration `text`, which is in `file`.
    pub fn new(agent: &str, file: &Path, text: &[u8]) -> Owner {
        Owner {
            agent: agent.to_owned(),
            file: absolute(file).into_os_string().into_encoded_bytes(),
            content: (text.len() as u64, crc32fast::hash(text)),
        }
    }

    fn of(root: &Path) -> Option<Owner> {
        Some(signature(root)?.0)
    }

    fn is_same_file(&self, other: &Owner) -> bool {
        self.agent == other.agent && self.file == other.file
    }

    /// As through `..` or a link.
    fn leads_to_same_file(&self, other: &Owner) -> bool {
        let real = |owner: &Owner| owner.path().canonicalize().ok();
        self.agent == other.agent && real(self).is_some_and(|own| Some(own) == real(other))
    }

    fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.file))
    }

    fn has_moved_to(&self, other: &Owner) -> bool {
        self.agent == other.agent && self.content == other.content && !self.path().exists()
    }
}

impl Home {
    /// The store in `root`.
    pub fn at(root: &Path) -> Home {
        Home {
            root: absolute(root),
        }
    }

    /// The store that `data_dir` or systemd names, or else the owner's in the user's state directory.
    pub fn find(data_dir: Option<&Path>, owner: &Owner) -> Result<Home, Homeless> {
        if let Some(root) = data_dir.map(Path::to_owned).or_else(unit_directory) {
            return Ok(Home::at(&root));
        }
        let parent = state_folder().ok_or(Homeless)?;
        let folders = fs::read_dir(&parent)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        let owned: Vec<_> = folders
            .filter_map(|root| Some((Owner::of(&root)?, root)))
            .collect();
        let own = owned.iter().find(|(known, _)| known.is_same_file(owner));
        let own = own.or_else(|| {
            owned
                .iter()
                .find(|(known, _)| known.leads_to_same_file(owner))
        });
        // Every tutorial calls its agent a1, so the file's path is part of the name.
        let name = format!(
            "{}-{:08x}",
            path_component(&owner.agent),
            crc32fast::hash(&owner.file)
        );
        let mut free = (0..).map(|n| {
            parent.join(if n == 0 {
                name.clone()
            } else {
                format!("{name}-{n}")
            })
        });
        let unowned = free
            .find(|root| owned.iter().all(|(_, taken)| taken != root))
            .unwrap_or_default();
        let moved = || {
            owned
                .iter()
                .find(|(known, _)| !unowned.exists() && known.has_moved_to(owner))
        };
        let root = own
            .or_else(moved)
            .map_or(unowned.clone(), |(_, root)| root.clone());
        Ok(Home { root })
    }

    /// Refuses the store of an agent of another name, whose events are not for `owner`'s sinks.
    pub fn check_owner(&self, owner: &Owner) -> Result<(), String> {
        match Owner::of(&self.root).filter(|known| known.agent != owner.agent) {
            Some(known) if !wal::is_locked(&OsDisk, &self.root) => Err(format!(
                "the store in {:?} is that of agent {:?}; choose another directory or, if this is that agent renamed, delete {:?}",
                self.root,
                known.agent,
                self.root.join(OWNER_FILE)
            )),
            _ => Ok(()),
        }
    }

    /// The file that an agent locks while it waits to open the store.
    pub fn waiting_sign(&self) -> PathBuf {
        self.root.join("waiting")
    }

    /// Root could use another user's store, but would leave files in it that their agent cannot open.
    pub fn check_user(&self) -> Result<(), String> {
        match self
            .place(false)
            .sudo
            .filter(|_| rustix::process::geteuid().is_root())
        {
            Some(user) => Err(format!(
                "the store in {:?} is that of user {user}, whose agent could not open files of yours; run this after `sudo -u '#{user}'`",
                self.root
            )),
            None => Ok(()),
        }
    }

    /// What commands for this store are made of, while its agent `is_running` or not.
    pub fn place(&self, is_running: bool) -> Place {
        let (own, launch) = (
            rustix::process::geteuid().as_raw(),
            signature(&self.root).map(|(_, launch)| launch),
        );
        // On a network file system, our own files may seem to be another's.
        let user = match &launch {
            Some(launch) if launch.user == own => Some(own),
            _ => self
                .root
                .join("manifest")
                .metadata()
                .map(|file| file.uid())
                .ok(),
        };
        Place {
            root: self.root.clone(),
            launch,
            user,
            sudo: user.filter(|&user| user != own && !is_running),
        }
    }

    /// Writes down whose store this is. If a power cut undoes that, the next start does it again.
    pub fn sign(&self, owner: &Owner, launch: &Launch) -> Result<(), wal::Error> {
        let known = signature(&self.root);
        // The first spelling stays: it may be a link that will lead to the next release.
        let alias = known
            .as_ref()
            .map(|(known, _)| known)
            .filter(|known| known.leads_to_same_file(owner));
        let owner = Owner {
            file: alias.unwrap_or(owner).file.clone(),
            ..owner.clone()
        };
        let signed = (owner, launch.clone());
        if known.as_ref() == Some(&signed) {
            return Ok(());
        }
        disk::replace(
            &OsDisk,
            &self.root.join(OWNER_FILE),
            preamble::wrap(OWNER_MAGIC, &signed),
        )
    }

    /// The logs of the plan's channels, in order.
    pub fn logs(&self, plan: &Plan) -> Vec<LogSpec> {
        let spec = |(index, channel): (usize, &ChannelPlan)| {
            let keeps = |source: &&SourcePlan| {
                source
                    .keepers()
                    .iter()
                    .any(|&at| source.channels[at] == index)
            };
            let folder = |dir: &PathBuf| subfolder(dir, &plan.agent, channel, "log");
            let mut places = channel.settings.data_dirs.iter().map(folder);
            let outside = places
                .clone()
                .find(|dir| dir.exists())
                .or_else(|| places.next());
            LogSpec {
                name: channel.name.clone(),
                dir: outside.unwrap_or_else(|| {
                    LogSpec::default_parent(&self.root).join(path_component(&channel.name))
                }),
                limits: channel.settings.limits,
                owners: plan
                    .sources
                    .iter()
                    .filter(keeps)
                    .map(|source| source.owner())
                    .collect(),
            }
        };
        plan.channels.iter().enumerate().map(spec).collect()
    }

    /// The directory of a channel's checkpoint.
    pub fn checkpoint_dir(&self, agent: &str, channel: &ChannelPlan) -> PathBuf {
        match &channel.settings.checkpoint_dir {
            Some(dir) => subfolder(dir, agent, channel, "checkpoint"),
            None => self
                .root
                .join("checkpoints")
                .join(path_component(&channel.name)),
        }
    }
}

fn signature(root: &Path) -> Option<(Owner, Launch)> {
    let path = root.join(OWNER_FILE);
    preamble::unwrap(OWNER_MAGIC, &fs::read(&path).ok()?, &path).ok()?
}

/// The directory that systemd has made for this unit.
pub(super) fn unit_directory() -> Option<PathBuf> {
    env::split_paths(&variable("STATE_DIRECTORY")?).next()
}

/// Where this user's stores go that are given no other place.
pub(super) fn state_folder() -> Option<PathBuf> {
    let state = variable("XDG_STATE_HOME").map(PathBuf::from);
    let state = state.or_else(|| Some(env::home_dir()?.join(".local/state")))?;
    Some(absolute(&state).join("flume-wal"))
}

/// A channel's own folder in a directory that Flume or other channels may use too.
fn subfolder(dir: &Path, agent: &str, channel: &ChannelPlan, what: &str) -> PathBuf {
    let (agent, channel) = (path_component(agent), path_component(&channel.name));
    absolute(dir).join(format!("flume-wal.{agent}.{channel}.{what}"))
}

/// The name of the file system under `path`, if it is one that does not outlast a reboot or a container.
pub fn volatile_file_system(path: &Path) -> Option<&'static str> {
    match rustix::fs::statfs(path).ok()?.f_type as u32 {
        0x0102_1994 => Some("tmpfs"),
        0x8584_58f6 => Some("ramfs"),
        0x794c_7630 => Some("overlayfs"),
        _ => None,
    }
}
