//! The container in which unmoor's own pickles carry a model. `docs/pickling.md` has the layout.

use serde_json::Value;
use unmoor_graph::{Blob, DType, Tensor, element_count};

use crate::{Error, Result};

pub(crate) const MAGIC: &[u8] = b"\x89UNMOOR\n";
/// As protocols 0 to 2 spell it.
pub(crate) const MAGIC_AS_TEXT: &[u8] = "\u{89}UNMOOR\n".as_bytes();
/// The latest version that is read.
pub const VERSION: u32 = 1;
/// Where the bytes that the checksum covers begin, and where the header does.
const CHECKED: usize = 16;
const HEADER: usize = 32;

/// The version of the format, if the bytes are a container.
pub fn version(bytes: &[u8]) -> Option<u32> {
    Some(u32::from_le_bytes(
        *bytes.strip_prefix(MAGIC)?.first_chunk()?,
    ))
}

/// False for a layer or an optimiser that was pickled beside its model. Damage is told only on
/// opening.
pub(crate) fn holds_a_model(start: &[u8]) -> bool {
    !start
        .get(HEADER..)
        .is_some_and(|header| header.starts_with(br#"{"kind":"part""#))
}

/// A container that has passed its checksum.
pub struct Container {
    /// The JSON that describes the model.
    pub header: Value,
    data: Blob,
}

impl Container {
    /// Opens a container of [`VERSION`].
    pub fn open(place: impl ToString, blob: &Blob) -> Result<Self> {
        let place = place.to_string();
        let damaged =
            |cause: &str| Error::damaged(&place, format!("the stored model is corrupt: {cause}"));
        let length = |at: usize| Some(u64::from_le_bytes(*blob.get(at..)?.first_chunk()?));
        let parts = || {
            let header = blob.part(HEADER as u64, length(CHECKED)?)?;
            let data = blob.part((HEADER + header.len()) as u64, length(CHECKED + 8)?)?;
            (HEADER + header.len() + data.len() == blob.len()).then_some((header, data))
        };
        let (header, data) = parts().ok_or_else(|| damaged("it is not as long as it says"))?;
        if blob[CHECKED - 4..CHECKED] != crc32c::crc32c(&blob[CHECKED..]).to_le_bytes() {
            return Err(damaged("its checksum is wrong"));
        }
        let header =
            serde_json::from_slice(&header).map_err(|_| damaged("its header is not JSON"))?;
        Ok(Self { header, data })
    }

    /// The tensor with a number, if there is one and its type is known.
    pub fn tensor(&self, number: &Value) -> Option<Tensor> {
        use DType::*;
        let size = |value: &Value| usize::try_from(value.as_u64()?).ok();
        let entry = &self.header["tensors"][size(number)?];
        let dtypes = [
            Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64,
        ];
        let dtype = dtypes
            .into_iter()
            .find(|dtype| entry[0] == dtype.to_string())?;
        let shape = entry[1]
            .as_array()?
            .iter()
            .map(size)
            .collect::<Option<Vec<_>>>()?;
        let length = element_count(&shape)?.checked_mul(dtype.width())?;
        Tensor::from_bytes(
            dtype,
            shape,
            self.data.part(entry[2].as_u64()?, length as u64)?,
        )
    }
}
