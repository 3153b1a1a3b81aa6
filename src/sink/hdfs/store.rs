//! Carries out what the buckets have decided: creates files, writes them and closes them.
//!
//! Each step takes all files that are ready for it, so that they share its commits and syncs.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::sync::Arc;

use bytes::Bytes;

use super::file::{File, Output};
use super::format::Format;
use super::fs::{Doing, FileSystem, FsError, Left, Sealed, Volumes, persist};
use super::names::{Layout, Name, Numbers, directory_of};
use super::notes;
use super::refusals::Refusal;
use super::workers::{self, CORES};
use crate::sink::{Failure, Stage};

/// How often new names are tried at once. Each try goes twice as far ahead as the last.
const NAMING_TRIES: u32 = 24;

pub struct Store<'a> {
    fs: Arc<dyn FileSystem>,
    layout: &'a Layout,
    format: &'a Format,
    threads: usize,
}

impl<'a> Store<'a> {
    pub fn new(
        layout: &'a Layout,
        format: &'a Format,
        volumes: &mut Volumes,
        stage: &Stage,
    ) -> Result<Self, FsError> {
        Ok(Store {
            fs: volumes.open(&layout.volume, stage.disk())?,
            layout,
            format,
            threads: volumes.threads,
        })
    }

    /// Creates `files`, under names that nobody has, but for those that it finds [barred](File::barred).
    pub fn create(
        &self,
        mut files: Vec<&mut File>,
        numbers: &mut Numbers,
        stage: &Stage,
    ) -> Result<(), Failure> {
        let disk = stage.disk();
        self.make_directories(&mut files)?;
        files.retain(|file| file.barred.is_none());
        for tries in 0..NAMING_TRIES {
            let names = numbers.take(
                files.iter().map(|file| &file.stem),
                self.layout,
                disk.wall_ms(),
            );
            if self.are_free(&names)? {
                self.create_as(&mut files, names, numbers.highest, stage)?;
                files.retain(|file| file.output.is_none() && file.barred.is_none());
            }
            if files.is_empty() {
                return Ok(());
            }
            // By chance, so that two writers which met do not meet again.
            numbers.skip(disk.random() % (256 << tries), disk.wall_ms());
        }
        Err(format!(
            "every name that was tried in {} is taken",
            self.layout.volume.uri(&self.layout.root)
        )
        .into())
    }

    /// All are made before any is synced, so that siblings share one sync of their parent.
    fn make_directories(&self, files: &mut [&mut File]) -> Result<(), FsError> {
        let Layout { volume, root, .. } = self.layout;
        let anchor = |path| self.fs.anchor_directory(path).doing("create", volume, path);
        anchor(directory_of(root))?;
        let names = Vec::from_iter(files.iter().map(|file| self.layout.name(&file.stem, 0)));
        let directories = BTreeSet::from_iter(names.iter().flat_map(Name::directories));
        let made = workers::each(self.threads, directories, |directory| {
            let refusal = self.fs.make_directory(directory).err();
            let barred = refusal.map(|error| self.blame(error, directory));
            barred.transpose().map(|barred| (directory, barred))
        })?;
        let barred = BTreeMap::from_iter(made);
        for (file, name) in files.iter_mut().zip(&names) {
            file.barred = name
                .directories()
                .iter()
                .find_map(|own| barred[own].clone());
        }
        // Also those that were there: we may have been killed just after making them.
        let open = barred.iter().filter(|(_, why)| why.is_none());
        let ways = open.flat_map(|(directory, _)| self.layout.way_to(directory));
        let by_parent = BTreeMap::from_iter(ways.map(|path| (directory_of(path), path)));
        workers::each(self.threads, by_parent.into_values(), anchor).map(drop)
    }

    /// A refusal that headers may be to blame for, if `error` comes from a directory that they have
    /// chosen and that is there. Any other is for all events, and the sink fails.
    fn blame(&self, error: io::Error, directory: &str) -> Result<Refusal, FsError> {
        let kind = error.kind();
        let is_shut = matches!(kind, ErrorKind::NotADirectory | ErrorKind::PermissionDenied);
        let is_there = |chosen: &&str| is_shut && matches!(self.fs.length(chosen), Ok(Some(_)));
        let failed = Err(error).doing("create a file in", &self.layout.volume, directory);
        failed.or_else(
            |failure| match self.layout.chosen(directory).filter(is_there) {
                Some(chosen) => Ok(Refusal {
                    chosen: chosen.into(),
                    kind,
                    failure: failure.to_string(),
                }),
                None => Err(failure),
            },
        )
    }

    fn are_free(&self, names: &[Name]) -> Result<bool, FsError> {
        let paths = names
            .iter()
            .flat_map(|name| [name.temporary.clone(), name.finished(0)]);
        let taken = workers::each(self.threads, BTreeSet::from_iter(paths), |path| {
            // A file that is barred is found so when it is created.
            let or_free = |error| self.blame(error, directory_of(&path)).map(|_| None);
            self.fs.length(&path).or_else(or_free)
        })?;
        Ok(taken.iter().all(Option::is_none))
    }

    /// Leaves a file without an output if another writer is quicker to its name.
    fn create_as(
        &self,
        files: &mut [&mut File],
        names: Vec<Name>,
        highest: u64,
        stage: &Stage,
    ) -> Result<(), Failure> {
        let volume = &self.layout.volume;
        let intents = names
            .iter()
            .map(|name| notes::file(volume, &name.temporary, Left::Intended));
        stage.note_all(intents.chain([notes::highest(highest)]).collect())?;

        let now_ms = stage.disk().wall_ms();
        let outcomes = workers::each(self.threads, files.iter_mut().zip(names), |(file, name)| {
            let path = &name.temporary;
            match self.fs.create(path) {
                Ok(writer) => {
                    let note = notes::file(volume, path, Left::Created(writer.upload_id()));
                    file.output = Some(Output::new(name, writer, now_ms));
                    return Ok(note);
                }
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                Err(error) => file.barred = Some(self.blame(error, directory_of(path))?),
            }
            Ok::<_, FsError>((notes::key(volume, path), None))
        })?;
        stage.note_all(outcomes)
    }

    /// Writes the events that `files` hold, and closes the first `closing` of them: makes them
    /// durable under their temporary names. All have been created.
    pub fn write(&self, mut files: Vec<&mut File>, closing: usize) -> Result<Vec<Sealed>, Failure> {
        let contents = self.encode(&mut files)?;
        let jobs = files.iter_mut().zip(contents).enumerate();
        let sealed = workers::each(self.threads, jobs, |(index, (file, mut parts))| {
            let output = file.output.as_mut().expect("it was created");
            let closes = index < closing;
            parts.extend(self.format.trailer().filter(|_| closes));
            let appended = output.append(parts);
            appended.doing("write", &self.layout.volume, &output.name.temporary)?;
            // On HDFS it must not wait, as it holds a connection to each of its DataNodes.
            let closes_now = closes && !output.wind_down();
            closes_now.then(|| self.close(file)).transpose()
        })?;
        let jobs = files.into_iter().zip(sealed).take(closing);
        let mut sealed = workers::each(self.threads, jobs, |(file, sealed)| {
            sealed.map_or_else(|| self.close(file), Ok)
        })?;
        self.secure_names(&mut sealed)?;
        Ok(sealed)
    }

    fn close(&self, file: &mut File) -> Result<Sealed, FsError> {
        let output = file.output.take().expect("it is closed once");
        let path = output.name.temporary.clone();
        output.close().doing("close", &self.layout.volume, &path)
    }

    /// A claimed file that a power cut took away would pass for a finished one, and so would one
    /// whose directory is no longer the same.
    fn secure_names(&self, sealed: &mut [Sealed]) -> Result<(), FsError> {
        let volume = &self.layout.volume;
        for files in sealed.chunk_by_mut(|a, b| a.name.directories() == b.name.directories()) {
            let path = files[0].name.directories()[0];
            let identity = self.fs.identity(path).doing("sync", volume, path)?;
            files.iter_mut().for_each(|file| file.directory = identity);
        }
        let directories = sealed.iter().map(|file| file.name.directories()[0]);
        persist(&*self.fs, volume, directories, self.threads)?;
        Ok(())
    }

    /// For each file, the bytes of the events that it holds.
    fn encode(&self, files: &mut [&mut File]) -> io::Result<Vec<Vec<Bytes>>> {
        let (mut contents, mut chunks) = (vec![Vec::<Bytes>::new(); files.len()], Vec::new());
        for (index, file) in files.iter_mut().enumerate() {
            if file.output.as_ref().is_some_and(Output::is_empty) {
                contents[index] = self
                    .format
                    .header(file.marker, file.schema.take().as_deref())?;
            }
            chunks.extend(
                file.chunks()
                    .into_iter()
                    .map(|chunk| (index, file.marker, chunk)),
            );
        }
        let threads = if self.format.is_plain() { 1 } else { *CORES };
        let encoded = workers::each(threads, chunks, |(index, marker, chunk)| {
            self.format
                .encode(&chunk, marker)
                .map(|parts| (index, parts))
        })?;
        for (index, parts) in encoded {
            contents[index].extend(parts);
        }
        Ok(contents)
    }

    /// Lets readers see what has been written, and tells whether some of it is left for next time.
    pub fn show(&self, outputs: Vec<&mut Output>) -> Result<bool, FsError> {
        let shown = workers::each(self.threads, outputs, |output| {
            output
                .show()
                .doing("write", &self.layout.volume, &output.name.temporary)?;
            Ok(output.is_shown())
        })?;
        Ok(shown.contains(&false))
    }
}
