//! The little of Protocol Buffers that Flume's file channel uses: fixed-size numbers and bytes.

/// The fields of a message that are not yet taken. They end early at one that is malformed.
#[derive(Clone, Copy)]
pub struct Message<'a>(pub &'a [u8]);

#[derive(Clone, Copy)]
pub enum Field<'a> {
    Fixed32(u32),
    Fixed64(u64),
    Bytes(&'a [u8]),
}

impl<'a> Message<'a> {
    /// Takes a message that is preceded by its length off `bytes`.
    pub fn take(bytes: &mut &'a [u8]) -> Option<Message<'a>> {
        let len = take_length(bytes)?;
        bytes.split_off(..len).map(Message)
    }

    pub fn number(mut self, field: usize) -> Option<u64> {
        match self.find(|&(own, _)| own == field)?.1 {
            Field::Fixed32(number) => Some(number.into()),
            Field::Fixed64(number) => Some(number),
            Field::Bytes(_) => None,
        }
    }

    /// Each value of a field of bytes, strings or messages.
    pub fn all(self, field: usize) -> impl Iterator<Item = &'a [u8]> {
        self.filter_map(move |(own, value)| match value {
            Field::Bytes(bytes) if own == field => Some(bytes),
            _ => None,
        })
    }

    pub fn bytes(self, field: usize) -> Option<&'a [u8]> {
        self.all(field).next()
    }
}

impl<'a> Iterator for Message<'a> {
    type Item = (usize, Field<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        let rest = &mut self.0;
        let tag = take_length(rest)?;
        let field = match tag & 7 {
            1 => Field::Fixed64(u64::from_le_bytes(*rest.split_off(..8)?.first_chunk()?)),
            2 => Field::Bytes(Message::take(rest)?.0),
            5 => Field::Fixed32(u32::from_le_bytes(*rest.split_off(..4)?.first_chunk()?)),
            _ => return None,
        };
        Some((tag >> 3, field))
    }
}

/// Takes a varint of up to 32 bits.
pub fn take_length(bytes: &mut &[u8]) -> Option<usize> {
    let mut length = 0u64;
    for shift in (0..35).step_by(7) {
        let byte = *bytes.split_off_first()?;
        length |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return usize::try_from(length).ok();
        }
    }
    None
}

/// Writes a message of under 128 bytes after its length. Its fields are numbered from 1.
pub fn put(fields: &[Field], out: &mut Vec<u8>) {
    let start = out.len();
    out.push(0);
    for (number, field) in (1u8..).zip(fields) {
        let (wire_type, parts): (u8, [&[u8]; 2]) = match field {
            Field::Fixed32(value) => (5, [&value.to_le_bytes(), &[]]),
            Field::Fixed64(value) => (1, [&value.to_le_bytes(), &[]]),
            Field::Bytes(value) => (2, [&[value.len() as u8], value]),
        };
        out.push(number << 3 | wire_type);
        out.extend(parts.into_iter().flatten());
    }
    let len = out.len() - start - 1;
    assert!(len < 0x80);
    out[start] = len as u8;
}
