//! A sink: each batch becomes one file, which appears whole and exactly once.
//!
//! Staging writes a hidden draft, which is harmless to write again. Finishing renames it, which is
//! harmless to try again: if the draft is gone, it has been renamed.

use std::fs::{self, File};
use std::io::Write;
use std::path::{self, PathBuf};

use flume_wal::config::{Component, Property};
use flume_wal::sink::{Events, Failure, Guarantee, OpenClaim, Outcome, Sink, Stage};
use flume_wal::wal::codec;
use flume_wal::wal::disk::{Access, create_dirs};

const DIRECTORY: Property<PathBuf> = Property::new("directory", "It is for this sink alone.");

pub const PARCELS: Component<Box<dyn Sink>> = Component {
    name: "parcels",
    class: "",
    doc: "Writes each batch to a file that is named for the number of its first event.",
    properties: &[DIRECTORY.declaration],
    build: |settings| Ok(Box::new(Parcels(settings.require(&DIRECTORY)?))),
};

struct Parcels(PathBuf);

impl Sink for Parcels {
    fn guarantee(&self) -> Guarantee {
        Guarantee::ExactlyOnce
    }

    fn stage(&mut self, events: Events, stage: &mut Stage) -> Result<(), Failure> {
        let dir = path::absolute(&self.0)?;
        create_dirs(&**stage.disk(), &dir, Access::Shared)?;
        let first = events.numbers().first().ok_or("no events")?.start;
        let name = format!("{first:020}");
        if dir.join(&name).try_exists()? {
            return Err(format!("{dir:?} has a parcel {name} from another store").into());
        }
        let mut draft = File::create(dir.join(format!(".{name}")))?;
        (events.batches()).try_for_each(|batch| draft.write_all(batch.text()))?;
        // A draft that a power cut could take would later pass for a renamed one.
        draft.sync_data()?;
        File::open(&dir)?.sync_all()?;
        // The token has all that finishing needs, as the settings may be others by then.
        let dir = dir.to_str().ok_or("the directory's name is not UTF-8")?;
        stage.claim(events.numbers().clone(), codec::encode(&(dir, name)));
        Ok(())
    }

    fn finish(&mut self, claim: &mut OpenClaim) -> Result<Outcome, Failure> {
        let (dir, name): (PathBuf, String) = codec::decode(claim.token()).ok_or("a bad token")?;
        let draft = dir.join(format!(".{name}"));
        if draft.try_exists()? {
            fs::rename(draft, dir.join(name))?;
        }
        File::open(dir)?.sync_all()?;
        Ok(Outcome::Done)
    }
}
