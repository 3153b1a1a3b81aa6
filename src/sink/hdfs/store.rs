//! Carries out what the buckets have decided: creates files, writes them and closes them.
//!
//! Each step takes all files that are ready for it, so that they share its commits and syncs.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use bytes::Bytes;

use super::file::{File, Output};
use super::format::Format;
use super::fs::{Doing, FileSystem, FsError, Left, Sealed, Volumes, persist};
use super::names::{Layout, Name, Numbers, directory_of};
use super::notes;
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

    /// Creates `files`, under names that nobody has. It leaves out those for which headers have
    /// chosen a directory that is a file.
    pub fn create(
        &self,
        mut files: Vec<&mut File>,
        numbers: &mut Numbers,
        stage: &Stage,
    ) -> Result<(), Failure> {
        let disk = stage.disk();
        self.make_directories(&mut files)?;
        for tries in 0..NAMING_TRIES {
            let names = numbers.take(
                files.iter().map(|file| &file.stem),
                self.layout,
                disk.wall_ms(),
            );
            if self.are_free(&names)? {
                self.create_as(&mut files, names, numbers.highest, stage)?;
                files.retain(|file| file.output.is_none());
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

    fn make_directories(&self, files: &mut Vec<&mut File>) -> Result<(), FsError> {
        let Layout {
            volume,
            root,
            has_headers,
            ..
        } = self.layout;
        let make = |directory| self.fs.make_directory(directory);
        let names = Vec::from_iter(files.iter().map(|file| self.layout.name(&file.stem, 0)));
        let directories = BTreeSet::from_iter(names.iter().flat_map(Name::directories));
        let barred = workers::each(self.threads, directories, |directory| {
            match make(directory) {
                Err(error) if *has_headers && error.kind() == ErrorKind::NotADirectory => {
                    // If the root is at fault, no event is.
                    make(directory_of(root)).doing("create", volume, root)?;
                    Ok(Some(directory))
                }
                made => made.doing("create", volume, directory).map(|()| None),
            }
        })?;
        let barred = BTreeSet::from_iter(barred.into_iter().flatten());
        let mut are_barred = names
            .iter()
            .map(|name| name.directories().iter().any(|own| barred.contains(own)));
        files.retain(|_| are_barred.next() == Some(false));
        Ok(())
    }

    fn are_free(&self, names: &[Name]) -> Result<bool, FsError> {
        let paths = names
            .iter()
            .flat_map(|name| [name.temporary.clone(), name.finished(0)]);
        let taken = workers::each(self.threads, BTreeSet::from_iter(paths), |path| {
            self.fs
                .length(&path)
                .doing("create", &self.layout.volume, &path)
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

        let outcomes = workers::each(self.threads, files.iter_mut().zip(names), |(file, name)| {
            let path = &name.temporary;
            let writer = match self.fs.create(path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    return Ok((notes::key(volume, path), None));
                }
                created => created.doing("create", volume, path)?,
            };
            let note = notes::file(volume, path, Left::Created(writer.upload_id()));
            file.output = Some(Output::new(name, writer));
            Ok::<_, FsError>(note)
        })?;
        stage.note_all(outcomes)
    }

    /// Writes the events that `files` hold, and closes the first `closing` of them: makes them
    /// durable under their temporary names. All have been created.
    pub fn write(
        &self,
        mut files: Vec<&mut File>,
        closing: usize,
        wall_ms: u64,
    ) -> Result<Vec<Sealed>, Failure> {
        let volume = &self.layout.volume;
        let contents = self.encode(&mut files)?;
        // A file is closed at once, as until then it may hold a connection to each of its DataNodes.
        let jobs = files.into_iter().zip(contents).enumerate();
        let sealed = workers::each(self.threads, jobs, |(index, (file, mut parts))| {
            let output = file.output.as_mut().expect("it was created");
            let (path, closes) = (output.name.temporary.clone(), index < closing);
            parts.extend(self.format.trailer().filter(|_| closes));
            output.append(parts).doing("write", volume, &path)?;
            let closed = file
                .output
                .take_if(|_| closes)
                .map(|output| output.close(wall_ms));
            closed.transpose().doing("close", volume, &path)
        })?;
        let sealed = Vec::from_iter(sealed.into_iter().flatten());
        // A claimed file that a power cut took away would pass for a finished one.
        let directories = sealed.iter().map(|file| file.name.directories()[0]);
        persist(&*self.fs, volume, directories, self.threads)?;
        Ok(sealed)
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
