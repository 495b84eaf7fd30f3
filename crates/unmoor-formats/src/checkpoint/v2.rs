//! V2 checkpoints: an index table gives each tensor's place in one of the data shards.

use std::collections::BTreeMap;

use bytes::{Buf, Bytes};
use prost::Message;
use unmoor_graph::{Blob, DType, Stored, Tensor};

use super::{Checkpoint, Variable, shard, table};
use crate::proto::tensorflow::{BundleEntryProto, BundleHeaderProto, TensorSliceProto};
use crate::proto::{Constant, DataType};
use crate::{Error, Location, Result};

pub(super) fn read(folder: &Location, prefix: &str, index: Location) -> Result<Checkpoint> {
    let damaged = |cause: &dyn ToString| Error::damaged(&index, cause.to_string());
    let rows: BTreeMap<_, _> = table::rows(&index.read()?.bytes())
        .map_err(|e| damaged(&e))?
        .into_iter()
        .collect();
    let header = rows
        .get(&b""[..])
        .ok_or_else(|| damaged(&"the checkpoint's index has no header"))?;
    let header = BundleHeaderProto::decode(header.clone()).map_err(|error| damaged(&error))?;
    if header.endianness != 0 {
        return Err(damaged(
            &"the checkpoint is big-endian, which unmoor does not read",
        ));
    }
    let stem = format!("{prefix}.data");
    let count = header.num_shards.max(0) as usize;
    let files = (0..count)
        .map(|number| shard(folder, &stem, number, count))
        .collect::<Result<Vec<_>>>()?;
    let shards = files
        .iter()
        .map(Location::read)
        .collect::<Result<Vec<_>>>()?;
    let mut checkpoint = Checkpoint {
        files,
        ..Checkpoint::default()
    };
    checkpoint.files.push(index.clone());

    // Tensors never share bytes. If they could, a small file could stand for any amount of them.
    let mut unclaimed: Vec<_> = shards.iter().map(|shard| shard.len()).collect();
    let entry =
        |row: &Bytes| BundleEntryProto::decode(row.clone()).map_err(|error| damaged(&error));
    // The keys of slices start with a zero byte.
    for (key, row) in rows.range(vec![1]..) {
        let name = String::from_utf8_lossy(key).into_owned();
        let whole = entry(row)?;
        let invalid = || damaged(&format!("the checkpoint's entry for '{name}' is invalid"));
        let shape = whole.shape.stored_sizes().ok_or_else(invalid)?;
        let mut variable = Variable {
            data_type: DataType(whole.dtype),
            shape,
            slices: Vec::new(),
        };
        let mut parts = Vec::new();
        for slice in &whole.slices {
            let part = entry(rows.get(&slice_key(key, slice)).ok_or_else(invalid)?)?;
            parts.push((variable.bounds(slice).ok_or_else(invalid)?, part));
        }
        if parts.is_empty() {
            parts.push((variable.whole(), whole));
        }
        for (bounds, part) in parts {
            let shape = bounds.iter().map(|range| range.len()).collect();
            let Ok((dtype, shape, _)) = Constant::layout(variable.data_type, shape) else {
                continue;
            };
            let file = usize::try_from(part.shard_id)
                .ok()
                .filter(|&file| file < count)
                .ok_or_else(invalid)?;
            let bad_data =
                |cause: &str| Error::damaged(&checkpoint.files[file], format!("'{name}' {cause}"));
            let data = shards[file].part(part.offset as u64, part.size as u64);
            let data = data.ok_or_else(|| {
                bad_data("lies past the end of the file, so the file is cut short")
            })?;
            unclaimed[file] = unclaimed[file]
                .checked_sub(data.len())
                .ok_or_else(|| bad_data("overlaps another tensor"))?;
            let checksum = table::unmask(part.crc32c);
            let tensor = if dtype == DType::Str {
                strings(&data, &shape, checksum).ok_or_else(|| bad_data("fails its checksum"))?
            } else {
                let stored = Stored::new(data, Some(checksum));
                checkpoint
                    .checksummed
                    .push((stored.clone(), name.clone(), file));
                Tensor::from_stored(dtype, shape, stored).ok_or_else(invalid)?
            };
            variable.slices.push((bounds, tensor));
        }
        checkpoint.variables.insert(name, variable);
    }
    Ok(checkpoint)
}

/// Strings are stored as their lengths, a checksum of those, and their bytes.
fn strings(data: &Blob, shape: &[usize], expected: u32) -> Option<Tensor> {
    let mut rest = data.bytes();
    let count: usize = shape.iter().product();
    let lengths = (0..count)
        .map(|_| table::varint(&mut rest))
        .collect::<Option<Vec<_>>>()?;
    // The checksum covers each length as four bytes, not as it is stored.
    let fixed: Vec<u8> = lengths
        .iter()
        .flat_map(|&length| (length as u32).to_le_bytes())
        .collect();
    if crc32c::crc32c_append(crc32c::crc32c(&fixed), &rest) != expected {
        return None;
    }
    rest.try_get_u32_le().ok()?;
    let strings = lengths
        .into_iter()
        .map(|length| table::take(&mut rest, length))
        .collect::<Option<_>>()?;
    Some(Tensor::from_strings(strings).reshape(shape))
}

/// The key of a slice: the name and the extents, in a code that sorts as they do.
fn slice_key(name: &[u8], slice: &TensorSliceProto) -> Vec<u8> {
    let mut key = vec![0];
    for &byte in name {
        key.push(byte);
        if matches!(byte, 0 | 0xff) {
            key.push(!byte);
        }
    }
    key.extend([0, 1]);
    match slice.extent.len() {
        0 => key.push(0),
        rank => key.extend([1, rank as u8]),
    }
    for number in slice
        .extent
        .iter()
        .flat_map(|extent| [extent.start, extent.length.unwrap_or(-1)])
    {
        // As many leading ones as there are bytes, flipped for negative numbers.
        let bytes = (64 - number.max(!number).leading_zeros() as usize) / 7 + 1;
        let coded = i128::from(number) ^ (((1 << bytes) - 1) << (7 * bytes));
        key.extend(&coded.to_be_bytes()[16 - bytes..]);
    }
    key
}
