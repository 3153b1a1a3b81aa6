//! A batch as the payload of a frame: a length, a description, then the bodies as they are.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use wal::codec;

use super::{Batch, Column};

#[derive(Serialize, Deserialize)]
struct Description {
    ingested_ms: u64,
    /// Left out where the LFs tell the same.
    ends: Option<Arc<[u32]>>,
    headers: Arc<BTreeMap<String, Column>>,
}

impl Batch {
    /// The two parts of the stored form. The second is the batch's own buffer.
    pub fn encode(&self) -> [Bytes; 2] {
        let description = codec::encode(&Description {
            ingested_ms: self.ingested_ms,
            ends: (!self.lines).then(|| self.ends().clone()),
            headers: self.headers.clone(),
        });
        let length = (description.len() as u32).to_le_bytes();
        [
            [&length[..], &description].concat().into(),
            self.text.clone(),
        ]
    }

    /// Reads the stored form, without copying the bodies. Gives `None` for any other bytes.
    pub fn decode(payload: &Bytes) -> Option<Batch> {
        let (length, rest) = payload.split_first_chunk()?;
        let (description, text) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        let description: Description = codec::decode(description)?;
        if text.last().is_some_and(|&last| last != b'\n') {
            return None;
        }
        let mut batch = Batch::from_lines(payload.slice_ref(text), description.ingested_ms);
        if let Some(ends) = description.ends {
            let sound = ends.is_sorted_by(|a, b| a < b)
                && ends.first() != Some(&0)
                && ends.last().map_or(0, |&end| end as usize) == text.len()
                && ends.iter().all(|&end| text[end as usize - 1] == b'\n');
            if !sound {
                return None;
            }
            batch.len = ends.len();
            batch.lines = false;
            batch.ends = OnceLock::from(ends);
        }
        batch.headers = description.headers;
        let complete = batch.headers.values().all(|of| of.fits(batch.len));
        complete.then_some(batch)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_map, vec};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::event::BatchBuilder;

    type Plain = (Vec<u8>, BTreeMap<String, String>);

    fn plain(batch: &Batch) -> Vec<Plain> {
        let own = |(name, value): (&str, &str)| (name.to_owned(), value.to_owned());
        let events = batch.events();
        events
            .map(|event| (event.body().to_vec(), event.headers().map(own).collect()))
            .collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn splitting_storing_and_selecting_keep_every_event(
            events in vec(
                (vec(prop_oneof![20 => any::<u8>(), 1 => Just(b'\n')], 0..9),
                 btree_map("[ab]", ".{0,3}", 0..3)),
                0..12,
            ),
            max_bytes in 1..40usize,
        ) {
            let mut builder = BatchBuilder::default();
            for (body, headers) in &events {
                builder.push(body);
                for (name, value) in headers {
                    builder.header(name, value);
                }
            }
            let batch = builder.finish(7);

            let mut read = Vec::new();
            for piece in batch.split(max_bytes) {
                prop_assert!(piece.len() <= 1 || piece.text().len() <= max_bytes);
                let decoded = Batch::decode(&piece.encode().concat().into()).unwrap();
                prop_assert_eq!(decoded.ingested_ms(), 7);
                read.extend(plain(&decoded));
            }
            prop_assert_eq!(&read, &events);

            let odd: Vec<usize> = (1..events.len()).step_by(2).collect();
            let expected: Vec<Plain> = odd.iter().map(|&at| events[at].clone()).collect();
            prop_assert_eq!(plain(&batch.select(&odd)), expected);
        }
    }
}
