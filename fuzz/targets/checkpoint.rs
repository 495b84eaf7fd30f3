//! V1 and V2 checkpoints, as bundles with the prefix `m`.
#![no_main]

use prost::encoding::decode_varint;
use unmoor_formats::checkpoint::{Checkpoint, is_table};
use unmoor_fuzz::bundle;

fn pair(bytes: &mut &[u8]) -> Option<(usize, usize)> {
    Some((
        decode_varint(bytes).ok()? as usize,
        decode_varint(bytes).ok()? as usize,
    ))
}

/// Gives a block the checksum of what it now holds, and returns its content.
fn seal(table: &mut [u8], (offset, size): (usize, usize)) -> Option<Vec<u8>> {
    let (block, rest) = table
        .get_mut(offset..)?
        .split_at_mut_checked(size.checked_add(1)?)?;
    *rest.first_chunk_mut()? = crc32c::crc32c(block)
        .rotate_right(15)
        .wrapping_add(0xa282_ead8)
        .to_le_bytes();
    Some(block[..size].to_vec())
}

/// Without this, nearly every mutation would end at a checksum.
fn seal_blocks(table: &mut [u8]) -> Option<()> {
    let mut footer = &table.last_chunk::<48>()?[..];
    let _meta_index = pair(&mut footer)?;
    let index = pair(&mut footer)?;
    let mut rows = &seal(table, index)?[..];
    loop {
        let (_shared, unshared) = pair(&mut rows)?;
        decode_varint(&mut rows).ok()?;
        rows = rows.get(unshared..)?;
        seal(table, pair(&mut rows)?)?;
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut files = bundle::split(input);
    for (_, table) in files.iter_mut().filter(|(_, bytes)| is_table(bytes)) {
        seal_blocks(table);
    }
    let Some(Ok(Some(checkpoint))) =
        bundle::folder(&files).map(|folder| Checkpoint::open(&folder, "m"))
    else {
        return;
    };
    for constant in checkpoint
        .variables
        .values()
        .filter_map(|variable| variable.read(&variable.whole()))
    {
        unmoor_fuzz::touch(&constant.tensor);
    }
    checkpoint.verify().ok();
});
