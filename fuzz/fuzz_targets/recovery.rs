//! Whatever is done to a store's files, it opens or gives an error; and if it opens, each pending
//! event is either read as it was written or reported, and new commits work.

#![no_main]

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use arbitrary::Arbitrary;
use bytes::Bytes;
use libfuzzer_sys::fuzz_target;
use wal::disk::sim::{Image, SimDisk};
use wal::disk::{Access, Disk, Open};
use wal::format::{Content, Kind, Scanner, lay_out};
use wal::{
    Change, ClaimId, Entry, Found, Group, Limits, LogSpec, Options, Payload, Round, SegmentId,
    Store,
};

#[derive(Arbitrary, Debug)]
enum Harm {
    Write {
        file: u8,
        offset: u16,
        bytes: Vec<u8>,
    },
    Zero {
        file: u8,
        offset: u16,
        len: u16,
    },
    Truncate {
        file: u8,
        len: u16,
    },
    Remove {
        file: u8,
    },
    CopyOver {
        file: u8,
        over: u8,
    },
    Plant {
        like: u8,
        number: u8,
        bytes: Vec<u8>,
    },
    /// Changes a record or a snapshot and gives it right checksums, as a bug of ours might.
    Forge {
        file: u8,
        frame: u8,
        offset: u16,
        bytes: Vec<u8>,
    },
}

const ROOT: &str = "/store";

static WRITTEN: LazyLock<Image> = LazyLock::new(|| {
    let disk = SimDisk::new(Image::default(), 0);
    let (_store, mut group) = open(&disk).unwrap();
    for number in 0..12 {
        let mut round = Round::from([(0, append(number)), (1, append(number))]);
        let settled = Change::Settle(ClaimId(0), (0..number / 2).into());
        round.entry(0).or_default().changes.push(settled);
        let _ = group.commit(&round).unwrap();
        // Slowly, so that the segments stay small and there are several.
        disk.advance(2000);
        group.tidy(0).unwrap();
        group.tidy(1).unwrap();
    }
    disk.machine().image.clone()
});

fuzz_target!(|harms: Vec<Harm>| {
    let disk = SimDisk::new(WRITTEN.clone(), 1);
    let forged = harms.iter().any(|harm| matches!(harm, Harm::Forge { .. }));
    harms
        .into_iter()
        .take(8)
        .for_each(|harm| _ = inflict(&disk, harm));
    let Ok((store, mut group)) = open(&disk) else {
        return;
    };
    for (log, view) in store.views.iter().enumerate() {
        let segments = Vec::from_iter(view.state().segments.keys().copied());
        segments
            .into_iter()
            .for_each(|segment| _ = wal::verify_segment(view, segment, |_| {}));
        let mut reader = view.reader();
        for _ in 0..100 {
            let Some(first) = view.state().pending.first().map(|range| range.start) else {
                break;
            };
            let change = match reader.read(first) {
                Ok(Found::Frame {
                    events, payload, ..
                }) => {
                    assert!(forged || payload == body(first));
                    Change::Settle(ClaimId(0), events.into())
                }
                Ok(Found::Damaged(damage)) => Change::Damaged(damage),
                other => return assert!(forged, "{other:?}"),
            };
            let _ = group
                .commit(&Round::from([(log, Entry::of(vec![change]))]))
                .unwrap();
        }
        let state = view.state().clone();
        assert!(forged || state.next == state.counters.delivered + state.counters.lost);
        let appended = group.commit(&Round::from([(log, append(state.next))]));
        assert!(
            forged
                || (appended.is_ok() && matches!(reader.read(state.next), Ok(Found::Frame { .. })))
        );
    }
    assert!(group.close().is_ok() || forged);
});

fn open(disk: &SimDisk) -> Result<(Store, Group), wal::Error> {
    let spec = |name: &str| LogSpec {
        name: name.into(),
        dir: Path::new(ROOT).join(name),
        limits: Limits {
            min_segment_bytes: Some(16 << 10),
            ..Limits::default()
        },
        owners: Vec::new(),
    };
    let specs = [spec("a"), spec("b")];
    let mut store = Store::open(
        Arc::new(disk.clone()),
        Path::new(ROOT),
        &specs,
        &Options::default(),
    )?;
    let group = store.group(&[0, 1]);
    Ok((store, group))
}

fn body(number: u64) -> Bytes {
    format!("event {number}").into()
}

fn append(number: u64) -> Entry {
    Entry {
        appends: vec![Payload::new(1, [body(number)])],
        ..Entry::default()
    }
}

fn inflict(disk: &SimDisk, harm: Harm) -> Option<()> {
    let image = disk.machine().image.clone();
    let logs = ["a", "b"].map(|name| image.children(&Path::new(ROOT).join(name)));
    let mut files: Vec<PathBuf> = logs.concat();
    files.retain(|file| file.extension().is_some_and(|extension| extension == "seg"));
    files.push(Path::new(ROOT).join("manifest"));
    let pick = |index: u8| &files[usize::from(index) % files.len()];
    let write = |file, offset: u16, bytes: Vec<u8>| {
        disk.open(pick(file), Open::Write)
            .ok()?
            .write(offset.into(), &[bytes.into()])
            .ok()
    };
    let create = |path: &Path, bytes: Vec<u8>| {
        let _ = disk.remove(path);
        disk.open(path, Open::Create(Access::Private))
            .ok()?
            .write(0, &[bytes.into()])
            .ok()
    };
    match harm {
        Harm::Write {
            file,
            offset,
            bytes,
        } => write(file, offset, bytes),
        Harm::Zero { file, offset, len } => write(file, offset, vec![0; len.into()]),
        Harm::Truncate { file, len } => create(
            pick(file),
            image.read(pick(file)).ok()?.get(..len.into())?.to_vec(),
        ),
        Harm::Remove { file } => disk.remove(pick(file)).ok(),
        Harm::CopyOver { file, over } => create(pick(over), image.read(pick(file)).ok()?),
        Harm::Plant {
            like,
            number,
            bytes,
        } => {
            let name = SegmentId {
                number: number.into(),
                identity: 0,
            }
            .file_name();
            create(&pick(like).with_file_name(name), bytes)
        }
        Harm::Forge {
            file,
            frame,
            offset,
            bytes,
        } => forge(disk, pick(file), frame, offset.into(), &bytes),
    }
}

/// Writes the commit of the `nth` frame anew, with `bytes` at `offset` of each frame of that kind.
fn forge(disk: &SimDisk, path: &Path, nth: u8, offset: usize, bytes: &[u8]) -> Option<()> {
    let segment = SegmentId::parse(path.file_name()?.to_str()?)?;
    let mut scanner = Scanner::open(disk, path.parent()?, segment, Open::Read).ok()?;
    let first = scanner.next_frame(0).ok()?;
    let frames: Vec<_> =
        std::iter::successors(first, |last| scanner.next_frame(last.next_at()).ok()?).collect();
    let chosen = frames
        .get(usize::from(nth))
        .filter(|frame| frame.kind != Kind::Events)?;
    let mut payloads = Vec::new();
    for frame in frames.iter().filter(|frame| frame.commit == chosen.commit) {
        let mut payload = scanner.payload(frame).ok()??.to_vec();
        if frame.kind == chosen.kind {
            payload
                .get_mut(offset..offset + bytes.len())?
                .copy_from_slice(bytes);
        }
        payloads.push((
            frame,
            Payload::new(frame.events.end - frame.events.start, [payload.into()]),
        ));
    }
    let contents = payloads.iter().map(|(frame, payload)| Content {
        kind: frame.kind,
        first: frame.events.start,
        payload,
    });
    let (parts, _) = lay_out(segment, chosen.commit.start, &contents.collect::<Vec<_>>());
    disk.open(path, Open::Write)
        .ok()?
        .write(chosen.commit.start, &parts)
        .ok()
}
