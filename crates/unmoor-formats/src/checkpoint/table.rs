//! The sorted string table that holds a V2 checkpoint's index, or all of a V1 checkpoint.

use bytes::{Buf, Bytes};
use prost::encoding::{decode_varint, encode_varint};

const MAGIC: [u8; 8] = 0xdb47_7524_8b80_fb57_u64.to_le_bytes();
const FOOTER: usize = 48;
const MASK: u32 = 0xa282_ead8;
/// Snappy cannot expand by more than this.
const MAX_EXPANSION: usize = 32;
/// Keys share prefixes, but TensorFlow spells every 16th out, so those of a block come to at most
/// 16 times its size.
const MAX_SHARING: usize = 32;

pub type Row = (Vec<u8>, Bytes);

/// Whether the bytes end as a table does.
pub fn is_table(bytes: &[u8]) -> bool {
    bytes.len() >= FOOTER && bytes.ends_with(&MAGIC)
}

/// A CRC-32C as TensorFlow stores it: rotated and offset.
pub fn mask(checksum: u32) -> u32 {
    checksum.rotate_right(15).wrapping_add(MASK)
}

pub fn unmask(stored: u32) -> u32 {
    stored.wrapping_sub(MASK).rotate_left(15)
}

/// A table of these rows, which must be sorted by key, in one block.
pub fn encode(rows: &[(&[u8], Vec<u8>)]) -> Vec<u8> {
    let mut file = Vec::new();
    let data = append_block(&mut file, rows);
    let last_key = rows.last().map_or(&[][..], |(key, _)| key);
    let mut footer = [
        append_block(&mut file, &[]),
        append_block(&mut file, &[(last_key, data)]),
    ]
    .concat();
    footer.resize(FOOTER - MAGIC.len(), 0);
    [&file, &footer, &MAGIC[..]].concat()
}

/// Gives the block's handle. No key shares a prefix, so a search can restart at each.
fn append_block(file: &mut Vec<u8>, rows: &[(&[u8], Vec<u8>)]) -> Vec<u8> {
    let start = file.len();
    let mut restarts = Vec::new();
    for (key, value) in rows {
        restarts.push(file.len() - start);
        for length in [0, key.len(), value.len()] {
            encode_varint(length as u64, file);
        }
        file.extend([key, &value[..]].concat());
    }
    restarts.resize(rows.len().max(1), 0);
    file.extend(
        restarts
            .iter()
            .chain([&restarts.len()])
            .flat_map(|&number| (number as u32).to_le_bytes()),
    );
    let mut handle = Vec::new();
    encode_varint(start as u64, &mut handle);
    encode_varint((file.len() - start) as u64, &mut handle);
    let uncompressed = 0;
    file.push(uncompressed);
    file.extend(mask(crc32c::crc32c(&file[start..])).to_le_bytes());
    handle
}

pub fn rows(file: &Bytes) -> Result<Vec<Row>, &'static str> {
    if !is_table(file) {
        return Err(
            "the file does not end as a checkpoint does, so it is cut short or is not a checkpoint",
        );
    }
    all_rows(file).ok_or("a block of the checkpoint is malformed or fails its checksum")
}

fn all_rows(file: &Bytes) -> Option<Vec<Row>> {
    let mut footer = file.slice(file.len() - FOOTER..);
    let _meta_index = handle(&mut footer)?;
    let mut rows = Vec::new();
    let mut end = 0;
    for (_, mut pointer) in block_rows(block(file, handle(&mut footer)?)?)? {
        let (offset, size) = handle(&mut pointer).filter(|&(offset, _)| offset >= end)?;
        rows.append(&mut block_rows(block(file, (offset, size))?)?);
        end = offset + size;
    }
    Some(rows)
}

pub fn varint(bytes: &mut Bytes) -> Option<usize> {
    decode_varint(bytes).ok()?.try_into().ok()
}

pub fn take(bytes: &mut Bytes, length: usize) -> Option<Bytes> {
    (length <= bytes.len()).then(|| bytes.split_to(length))
}

fn handle(bytes: &mut Bytes) -> Option<(usize, usize)> {
    Some((varint(bytes)?, varint(bytes)?))
}

fn block(file: &Bytes, (offset, size): (usize, usize)) -> Option<Bytes> {
    let mut rest = file.clone();
    take(&mut rest, offset)?;
    let mut body = take(&mut rest, size.checked_add(1)?)?;
    if crc32c::crc32c(&body) != unmask(rest.try_get_u32_le().ok()?) {
        return None;
    }
    match body.split_off(size)[0] {
        0 => Some(body),
        1 if snap::raw::decompress_len(&body).ok()? <= size * MAX_EXPANSION => {
            snap::raw::Decoder::new()
                .decompress_vec(&body)
                .ok()
                .map(Bytes::from)
        }
        _ => None,
    }
}

fn block_rows(mut block: Bytes) -> Option<Vec<Row>> {
    let restarts = u32::from_le_bytes(*block.last_chunk()?) as usize;
    // The block ends with the offset of each restart, and their number.
    let trailer = restarts.checked_add(1)?.checked_mul(4)?;
    block.truncate(block.len().checked_sub(trailer)?);
    let mut rows = Vec::<Row>::new();
    let mut key_bytes_left = block.len() * MAX_SHARING;
    while !block.is_empty() {
        let shared = varint(&mut block)?;
        let unshared = varint(&mut block)?;
        let length = varint(&mut block)?;
        let previous = rows.last().map(|(key, _)| &key[..]);
        let key = [
            previous.unwrap_or_default().get(..shared)?,
            &take(&mut block, unshared)?,
        ]
        .concat();
        let is_sorted = previous < Some(&key);
        if !is_sorted {
            return None;
        }
        key_bytes_left = key_bytes_left.checked_sub(key.len())?;
        rows.push((key, take(&mut block, length)?));
    }
    Some(rows)
}
