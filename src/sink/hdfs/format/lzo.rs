//! Compresses a block as LZO1X, greedily, as hadoop-lzo's default LZO1X-1 does.
//!
//! The lzokay crate searches for the best match, which takes twenty times as long on a log, to save
//! a tenth.

const MIN_MATCH: usize = 4;
const TABLE_BITS: u32 = 14;

/// The farthest that each of the three kinds of match reaches back.
const NEAR: usize = 0x800;
const MIDDLE: usize = 0x4000;
const FAR: usize = 0xbfff;

const END: [u8; 3] = [0x11, 0, 0];

pub fn compress(data: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(data.len() / 2);
    let mut last_seen = vec![0u32; 1 << TABLE_BITS];
    let (mut at, mut written) = (0, 0);
    while let Some(&word) = data.get(at..).and_then(<[u8]>::first_chunk::<MIN_MATCH>) {
        let hash = u32::from_le_bytes(word).wrapping_mul(0x9e37_79b1) >> (32 - TABLE_BITS);
        let earlier = std::mem::replace(&mut last_seen[hash as usize], at as u32) as usize;
        if !(1..=FAR).contains(&(at - earlier)) || !data[earlier..].starts_with(&word) {
            // Ever longer steps get quickly past what does not compress.
            at += 1 + (at - written) / 32;
            continue;
        }
        let len = common_len(&data[earlier..], &data[at..]);
        put_literals(&data[written..at], &mut out);
        put_match(at - earlier, len, &mut out);
        at += len;
        written = at;
    }
    put_literals(&data[written..], &mut out);
    out.extend(END);
    out
}

/// How far both start alike, compared a word at a time.
fn common_len(earlier: &[u8], later: &[u8]) -> usize {
    let mut len = 0;
    for (a, b) in earlier.as_chunks().0.iter().zip(later.as_chunks().0) {
        match u64::from_le_bytes(*a) ^ u64::from_le_bytes(*b) {
            0 => len += 8,
            bits => return len + bits.trailing_zeros() as usize / 8,
        }
    }
    let rest = earlier[len..].iter().zip(&later[len..]);
    len + rest.take_while(|(a, b)| a == b).count()
}

fn put_literals(literals: &[u8], out: &mut Vec<u8>) {
    match (literals.len(), &mut out[..]) {
        (0, _) => {}
        (len @ ..=238, []) => out.push(17 + len as u8),
        // A match has two bits to spare for them.
        (len @ ..=3, [.., bits, _]) => *bits |= len as u8,
        (len, _) => put_length(0, len - 3, 15, out),
    }
    out.extend_from_slice(literals);
}

fn put_match(distance: usize, len: usize, out: &mut Vec<u8>) {
    if distance <= NEAR && len <= 8 {
        let back = distance - 1;
        return out.extend([((len - 1) << 5 | (back & 7) << 2) as u8, (back >> 3) as u8]);
    }
    let (code, most, back) = match distance.checked_sub(MIDDLE) {
        None | Some(0) => (0x20, 31, distance - 1),
        Some(back) => (0x10 | (back >> 11 & 8) as u8, 7, back),
    };
    put_length(code, len - 2, most, out);
    out.extend(((back << 2) as u16).to_le_bytes());
}

/// A length of up to `most` shares the code's byte. Beyond that, each zero byte adds 255.
fn put_length(code: u8, len: usize, most: usize, out: &mut Vec<u8>) {
    if len <= most {
        return out.push(code | len as u8);
    }
    let rest = len - most - 1;
    out.push(code);
    out.extend(std::iter::repeat_n(0, rest / 255));
    out.push((rest % 255 + 1) as u8);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_library_reads_literals_and_matches_of_every_length_and_distance() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let mut data = vec![0];
            for _ in 0..rng.usize(..40) {
                let len = [3, 20, 300, 9000][rng.usize(..4)];
                data.extend((0..rng.usize(..=len)).map(|_| rng.u8(..)));
                let edge = [2, NEAR, MIDDLE, 2 * MIDDLE, FAR][rng.usize(..5)];
                let from = data.len().saturating_sub(rng.usize(edge - 1..=edge + 1));
                let len = [10, 40, 600][rng.usize(..3)];
                (from..from + rng.usize(..=len)).for_each(|at| data.push(data[at]));
            }
            let mut read = vec![0; data.len()];
            lzokay::decompress::decompress(&compress(&data), &mut read).unwrap();
            assert!(read == data);
        }
    }
}
