//! The log by itself, on the disk that holds the target directory.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use tempfile::TempDir;
use wal::disk::{Disk, OsDisk};
use wal::{
    Change, ClaimId, Entry, FRAME_BYTES, Found, Group, Limits, LogSpec, Options, Payload, Round,
    Store,
};

const BACKLOG_FRAMES: u64 = 256;

struct Logs {
    group: Group,
    _store: Store,
}

impl Logs {
    fn open(root: &Path, count: usize) -> Logs {
        let spec = |index: usize| LogSpec {
            name: index.to_string(),
            dir: root.join(index.to_string()),
            limits: Limits::default(),
            owners: Vec::new(),
        };
        let specs: Vec<_> = (0..count).map(spec).collect();
        let mut store = Store::open(Arc::new(OsDisk), root, &specs, &Options::default()).unwrap();
        Logs {
            group: store.group(&Vec::from_iter(0..count)),
            _store: store,
        }
    }

    /// Checksums `frames` and commits them to every log. With `settle`, all earlier ones are
    /// delivered in the same commit, so that segments are used again as behind a sink that keeps up.
    fn commit(&mut self, frames: &[Bytes], settle: bool) {
        let appends = frames
            .iter()
            .map(|bytes| Payload::new(1, [bytes.clone()]))
            .collect();
        let next = self.group.logs()[0].view().state().next;
        let changes = Vec::from_iter(settle.then(|| Change::Settle(ClaimId(0), (0..next).into())));
        let entry = Entry {
            appends,
            changes,
            ..Entry::default()
        };
        let round: Round = (0..self.group.logs().len())
            .map(|log| (log, entry.clone()))
            .collect();
        let _durable = self.group.commit(&round).unwrap();
        self.group.tidy(0).unwrap();
    }
}

fn scratch() -> TempDir {
    TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

fn frames(count: usize, bytes: usize) -> Vec<Bytes> {
    vec![
        std::iter::repeat_with(|| fastrand::u8(..))
            .take(bytes)
            .collect();
        count
    ]
}

fn commit(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("commit");
    for (name, frames) in [
        ("one line", frames(1, 190)),
        ("4 MiB", frames(4, FRAME_BYTES)),
    ] {
        group.throughput(Throughput::Bytes(
            frames.iter().map(|bytes| bytes.len() as u64).sum(),
        ));
        for count in [1, 2, 8] {
            let dir = scratch();
            let mut logs = Logs::open(dir.path(), count);
            let id = BenchmarkId::new(name, format!("{count} logs"));
            group.bench_function(id, |bencher| bencher.iter(|| logs.commit(&frames, true)));
        }
    }
}

fn backlog(criterion: &mut Criterion) {
    let (dir, frames) = (scratch(), frames(4, FRAME_BYTES));
    let mut logs = Logs::open(dir.path(), 1);
    (0..BACKLOG_FRAMES / 4).for_each(|_| logs.commit(&frames, false));
    let view = logs.group.logs()[0].view().clone();
    drop(logs);

    let mut group = criterion.benchmark_group("backlog of 256 MiB");
    group.sample_size(10);
    let disk: Arc<dyn Disk> = Arc::new(OsDisk);
    group.bench_function("survey", |bencher| {
        bencher.iter(|| wal::survey(&disk, dir.path(), &[]).unwrap())
    });
    group.throughput(Throughput::Bytes(BACKLOG_FRAMES * FRAME_BYTES as u64));
    group.bench_function("read", |bencher| {
        bencher.iter(|| {
            let mut reader = view.reader();
            (0..BACKLOG_FRAMES)
                .for_each(|event| assert!(matches!(reader.read(event), Ok(Found::Frame { .. }))));
        });
    });
    let segments = Vec::from_iter(view.state().segments.keys().copied());
    let is_intact = |&segment| {
        wal::verify_segment(&view, segment, |_| {})
            .unwrap()
            .is_empty()
    };
    group.bench_function("verify", |bencher| {
        bencher.iter(|| assert!(segments.iter().all(is_intact)))
    });
}

criterion_group!(benches, commit, backlog);
criterion_main!(benches);
