//! Flatbuffers, read by slot number. Every offset is checked against the end of the bytes.

use bytes::Bytes;

/// A value, or what is wrong with the bytes.
pub type Checked<T> = Result<T, String>;

pub(super) fn out_of_bounds() -> String {
    "an offset leads outside the file".into()
}

/// A number as flatbuffers store it.
pub trait Scalar: Sized {
    /// Its size in bytes.
    const WIDTH: usize;

    /// The one at a position.
    fn read(bytes: &[u8], at: usize) -> Checked<Self>;
}

macro_rules! scalars {
    ($($type:ty)*) => {$(
        impl Scalar for $type {
            const WIDTH: usize = size_of::<Self>();

            fn read(bytes: &[u8], at: usize) -> Checked<Self> {
                let own = bytes.get(at..).and_then(<[u8]>::first_chunk);
                own.map(|own| Self::from_le_bytes(*own)).ok_or_else(out_of_bounds)
            }
        }
    )*};
}

scalars!(u8 i8 u16 i32 u32 i64 u64 f32);

/// Where the offset at this position leads.
fn follow(bytes: &[u8], at: usize) -> Checked<usize> {
    let offset = u32::read(bytes, at)?;
    at.checked_add(offset as usize).ok_or_else(out_of_bounds)
}

/// A table. The default one has no fields.
#[derive(Clone, Default)]
pub struct Table {
    bytes: Bytes,
    start: usize,
    /// Where the offsets of its fields are listed.
    directory: usize,
    slot_count: usize,
}

impl Table {
    /// The table with which a flatbuffer begins.
    pub fn root(bytes: Bytes) -> Checked<Self> {
        Self::at(follow(&bytes, 0)?, bytes)
    }

    fn at(start: usize, bytes: Bytes) -> Checked<Self> {
        let distance = i64::from(i32::read(&bytes, start)?);
        let header = usize::try_from(start as i64 - distance).map_err(|_| out_of_bounds())?;
        let size = usize::from(u16::read(&bytes, header)?);
        if size < 4 || header + size > bytes.len() {
            return Err(out_of_bounds());
        }
        Ok(Self {
            bytes,
            start,
            directory: header + 4,
            slot_count: (size - 4) / 2,
        })
    }

    fn field(&self, slot: usize) -> Option<usize> {
        if slot >= self.slot_count {
            return None;
        }
        let offset = u16::read(&self.bytes, self.directory + 2 * slot).ok()?;
        (offset != 0).then(|| self.start + usize::from(offset))
    }

    /// Whether the file gives this field.
    pub fn has(&self, slot: usize) -> bool {
        self.field(slot).is_some()
    }

    /// A number, or its default if the file leaves it out.
    pub fn number<T: Scalar>(&self, slot: usize, default: T) -> Checked<T> {
        let field = self.field(slot);
        field.map_or(Ok(default), |at| T::read(&self.bytes, at))
    }

    /// A table inside this one.
    pub fn table(&self, slot: usize) -> Checked<Table> {
        match self.field(slot) {
            Some(at) => Self::at(follow(&self.bytes, at)?, self.bytes.clone()),
            None => Ok(Self::default()),
        }
    }

    /// The position of each element of a vector.
    fn positions(&self, slot: usize, width: usize) -> Checked<std::ops::Range<usize>> {
        let Some(at) = self.field(slot) else {
            return Ok(0..0);
        };
        let header = follow(&self.bytes, at)?;
        let count = u32::read(&self.bytes, header)? as usize;
        let start = header + 4;
        if count > (self.bytes.len() - start) / width {
            return Err(out_of_bounds());
        }
        Ok(start..start + count * width)
    }

    /// A string or a vector of bytes, without a copy.
    pub fn bytes(&self, slot: usize) -> Checked<Bytes> {
        Ok(self.bytes.slice(self.positions(slot, 1)?))
    }

    /// A string.
    pub fn text(&self, slot: usize) -> Checked<String> {
        Ok(String::from_utf8_lossy(&self.bytes(slot)?).into_owned())
    }

    /// A vector of numbers.
    pub fn numbers<T: Scalar>(&self, slot: usize) -> Checked<Vec<T>> {
        let positions = self.positions(slot, T::WIDTH)?.step_by(T::WIDTH);
        positions.map(|at| T::read(&self.bytes, at)).collect()
    }

    /// A vector of tables.
    pub fn tables(&self, slot: usize) -> Checked<Vec<Table>> {
        let table = |at| Self::at(follow(&self.bytes, at)?, self.bytes.clone());
        self.positions(slot, 4)?.step_by(4).map(table).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A table with the number 7 in slot 0, nothing in slot 1, and the text "ab" in slot 2.
    const SAMPLE: [u8; 34] = [
        16, 0, 0, 0, 10, 0, 12, 0, 4, 0, 0, 0, 8, 0, 0, 0, 12, 0, 0, 0, 7, 0, 0, 0, 4, 0, 0, 0, 2,
        0, 0, 0, b'a', b'b',
    ];

    fn read(bytes: &[u8]) -> Checked<(i32, i32, String)> {
        let table = Table::root(Bytes::copy_from_slice(bytes))?;
        Ok((table.number(0, 1)?, table.number(1, 1)?, table.text(2)?))
    }

    #[test]
    fn a_field_that_is_left_out_has_its_default() {
        assert_eq!(read(&SAMPLE), Ok((7, 1, "ab".into())));
    }

    #[test]
    fn every_truncation_is_noticed() {
        for length in 0..SAMPLE.len() {
            assert_eq!(read(&SAMPLE[..length]), Err(out_of_bounds()), "{length}");
        }
    }
}
