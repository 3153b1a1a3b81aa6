//! Makes the fixture's part `log`: a killed agent's store, with some of everything in it.

use std::path::Path;

use flume_wal::agent::Wiring;
use flume_wal::channel::Step;
use flume_wal::event::{Batch, BatchBuilder};
use flume_wal::source::Put;
use wal::disk::sim::{Image, SimDisk};
use wal::{Change, ClaimId, Damage, Harm, Origin, Rejection, codec};

use crate::{CONFIG, put, simulated};

pub fn fixture(to: &Path) {
    let disk = SimDisk::new(Image::default(), 1);
    // The first life's state ends up in a snapshot, and the second's in records.
    for (life, config) in [
        (0, CONFIG.replace("c2", "old")),
        (1, CONFIG.into()),
        (2, CONFIG.into()),
    ] {
        let mut wiring = simulated::wire(&disk, &config, &Default::default());
        let first = life * 4;
        let mut odd = BatchBuilder::default();
        odd.push(format!("{}", first + 2).as_bytes())
            .header("k", "é")
            .push(b"two\nlines\xff");
        let mut lines = Batch::from_lines(
            format!("{first}\n{}\n", first + 1).into(),
            1_800_000_000_000,
        );
        lines.set_header("same", "value".into());
        let put = Put {
            batches: vec![lines, odd.finish(1_800_000_000_001)],
            positions: vec![("next".into(), Some(codec::encode(&(first + 4))))],
        };
        wiring.sources[0].1.put(put).unwrap();
        commit(&wiring);

        let (events, place) = (
            (first + 3..first + 4).into(),
            wiring.channels[0].view().state().place.unwrap(),
        );
        wiring.channels[0].commit(vec![
            Change::Reject {
                events,
                reason: "a reason".into(),
            },
            Change::Skipped(1),
            Change::Unrouted(2),
            Change::Void {
                id: ClaimId(99),
                possible_repeats: 10,
            },
            Change::Damaged(Damage {
                place,
                harm: Harm::Commits,
                lost: Default::default(),
            }),
            Change::Acknowledge,
        ]);
        if life == 0 {
            wiring.channels[1].commit(amendments());
        }
        commit(&wiring);
        // The sink writes its claim, and dies before the settlement.
        for _ in 0..3 {
            while wiring.deliveries[0].1.step() == Step::Again {}
            commit(&wiring);
        }
        disk.advance(1000);
    }
    let image = disk.machine().image.clone();
    ["/store", "/out"]
        .iter()
        .for_each(|top| copy_out(&image, Path::new(top), to));
}

/// Of four events, one is requeued, one purged, one moved, and one left a dead letter.
fn amendments() -> Vec<Change> {
    let origin = Some(Origin {
        source: "r1".into(),
        passed: vec![7],
    });
    vec![
        Change::SetAside {
            events: (0..4).into(),
            reason: Rejection {
                reason: "on the way in".into(),
                origin,
            },
        },
        Change::Requeue((0..1).into()),
        Change::Purge((1..2).into()),
        Change::Move((2..3).into()),
    ]
}

fn commit(wiring: &Wiring) {
    while wiring.committers[0].step() == Step::Again {}
}

/// Leaves out the spare files.
fn copy_out(image: &Image, path: &Path, to: &Path) {
    match image.read(path) {
        Ok(_)
            if path
                .extension()
                .is_some_and(|extension| extension == "spare") => {}
        Ok(bytes) => file(&to.join(path.strip_prefix("/").unwrap()), bytes),
        Err(_) => image
            .children(path)
            .iter()
            .for_each(|child| copy_out(image, child, to)),
    }
}

/// Leaves out the zeros at the end of a segment.
fn file(path: &Path, mut bytes: Vec<u8>) {
    while bytes.len() > 4096 && bytes.ends_with(&[0; 4096]) {
        bytes.truncate(bytes.len() - 4096);
    }
    put(path, bytes);
}
