//! Flexbuffers, in which custom ops keep their options.

use bytes::Bytes;

const INT: u8 = 1;
const UNSIGNED: u8 = 2;
const FLOAT: u8 = 3;
const KEY: u8 = 4;
const STRING: u8 = 5;
const MAP: u8 = 9;
const VECTOR: u8 = 10;
const VECTOR_OF_INTS: u8 = 11;
const VECTOR_OF_KEYS: u8 = 14;
const BLOB: u8 = 25;
const BOOL: u8 = 26;

/// The longest key that a map may have.
const MAX_KEY: usize = 256;

/// A value in a flexbuffer. Each method gives `None` if the value is of another kind or is damaged.
#[derive(Clone)]
pub struct Flexible {
    bytes: Bytes,
    at: usize,
    /// The size of what lies at `at`.
    own_width: usize,
    /// The size of the elements that it points to.
    element_width: usize,
    kind: u8,
}

fn unsigned(bytes: &[u8], at: usize, width: usize) -> Option<u64> {
    let mut padded = [0; 8];
    let own = bytes.get(at..)?.get(..width)?;
    padded.get_mut(..width)?.copy_from_slice(own);
    (width > 0).then_some(u64::from_le_bytes(padded))
}

impl Flexible {
    /// The value that a whole flexbuffer holds.
    pub fn root(bytes: &Bytes) -> Option<Self> {
        let &[tag, width] = bytes.last_chunk()?;
        let at = bytes.len().checked_sub(2 + usize::from(width))?;
        Some(Self::new(bytes, at, width.into(), tag))
    }

    fn new(bytes: &Bytes, at: usize, own_width: usize, tag: u8) -> Self {
        Self {
            bytes: bytes.clone(),
            at,
            own_width,
            element_width: 1 << (tag & 3),
            kind: tag >> 2,
        }
    }

    fn target(&self) -> Option<usize> {
        let offset = unsigned(&self.bytes, self.at, self.own_width)?;
        self.at.checked_sub(offset.try_into().ok()?)
    }

    /// The number that stands so many elements before the first.
    fn prefix(&self, distance: usize) -> Option<usize> {
        let at = self.target()?.checked_sub(distance * self.element_width)?;
        let number = unsigned(&self.bytes, at, self.element_width)?;
        number.try_into().ok()
    }

    /// A number, or a truth as 0 or 1.
    pub fn number(&self) -> Option<f64> {
        let bits = unsigned(&self.bytes, self.at, self.own_width)?;
        let spare = 64 - 8 * self.own_width;
        match (self.kind, self.own_width) {
            (INT, _) => Some((((bits << spare) as i64) >> spare) as f64),
            (UNSIGNED | BOOL, _) => Some(bits as f64),
            (FLOAT, 4) => Some(f32::from_bits(bits as u32).into()),
            (FLOAT, 8) => Some(f64::from_bits(bits)),
            _ => None,
        }
    }

    /// A string, which need not be UTF-8.
    pub fn text(&self) -> Option<Bytes> {
        let start = self.target()?;
        let rest = self.bytes.get(start..)?;
        let length = match self.kind {
            STRING | BLOB => self.prefix(1)?,
            KEY => rest.iter().take(MAX_KEY).position(|&byte| byte == 0)?,
            _ => return None,
        };
        Some(self.bytes.slice_ref(rest.get(..length)?))
    }

    /// The elements of a vector, or the values of a map.
    pub fn items(&self) -> Option<Vec<Self>> {
        let start = self.target()?;
        let count = self.prefix(1)?;
        let width = self.element_width;
        let end = start.checked_add(count.checked_mul(width)?)?;
        let tags = self.bytes.get(end..)?;
        let item = |index: usize| {
            let tag = match self.kind {
                MAP | VECTOR => *tags.get(index)?,
                VECTOR_OF_INTS..=VECTOR_OF_KEYS => (self.kind - VECTOR_OF_INTS + INT) << 2,
                _ => return None,
            };
            Some(Self::new(&self.bytes, start + index * width, width, tag))
        };
        (0..count).map(item).collect()
    }

    /// The keys and values of a map.
    pub fn entries(&self) -> Option<Vec<(String, Self)>> {
        if self.kind != MAP {
            return None;
        }
        let keys = Self {
            bytes: self.bytes.clone(),
            at: self.target()?.checked_sub(3 * self.element_width)?,
            own_width: self.element_width,
            element_width: self.prefix(2).filter(|width| (1..=8).contains(width))?,
            kind: VECTOR_OF_KEYS,
        };
        let entry = |(key, value): (Self, Self)| {
            Some((String::from_utf8_lossy(&key.text()?).into_owned(), value))
        };
        let pairs = keys.items()?.into_iter().zip(self.items()?);
        pairs.map(entry).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `{"a": -2, "b": true}`.
    const SAMPLE: &[u8] = &[b'a', 0, b'b', 0, 2, 5, 4, 2, 1, 2, 254, 1, 4, 104, 4, 36, 1];

    #[test]
    fn a_map_gives_its_keys_and_numbers() {
        let map = Flexible::root(&Bytes::from_static(SAMPLE)).unwrap();
        let entries = map.entries().unwrap().into_iter();
        let numbers: Vec<_> = entries.map(|(key, value)| (key, value.number())).collect();
        assert_eq!(numbers, [("a".into(), Some(-2.0)), ("b".into(), Some(1.0))]);
    }

    #[test]
    fn a_map_that_has_lost_its_start_gives_nothing() {
        let map = Flexible::root(&Bytes::from_static(&SAMPLE[3..])).unwrap();
        assert!(map.entries().is_none());
    }
}
