//! The memory that a binary message will take, found before it is decoded. An empty entry takes two
//! bytes in a file, and can take a hundred times that in memory.

use bytes::Bytes;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

/// A message may take `FREE_BYTES`, and so many times its size. Real graphs take about half of
/// that.
const MAX_RATIO: usize = 16;
const FREE_BYTES: usize = 128 << 20;
/// Smaller messages do little harm whatever they hold, and are spared the pass.
const MIN_CHECKED: usize = 2 << 20;
/// The decoder gives up below this.
const MAX_DEPTH: usize = 100;

/// The type of a field.
pub trait Footprint {
    /// The bytes that decoding this entry allocates.
    fn footprint(_encoded: &[u8], _depth: usize) -> usize {
        0
    }
}

pub fn check<M: Footprint>(encoded: &[u8]) -> Result<(), String> {
    let limit = FREE_BYTES.saturating_add(encoded.len().saturating_mul(MAX_RATIO));
    if encoded.len() >= MIN_CHECKED && M::footprint(encoded, 0) > limit {
        return Err(format!(
            "its entries are nearly all empty, and would take over {MAX_RATIO} times its size in \
             memory"
        ));
    }
    Ok(())
}

/// The number and content of each length-delimited field, as far as the decoder would get.
pub fn entries(mut rest: &[u8], depth: usize) -> impl Iterator<Item = (u32, &[u8])> {
    std::iter::from_fn(move || {
        while depth <= MAX_DEPTH && !rest.is_empty() {
            let (number, wire_type) = decode_key(&mut rest).ok()?;
            if wire_type == WireType::LengthDelimited {
                let length = decode_varint(&mut rest).ok()?.try_into().ok()?;
                return Some((number, rest.split_off(..length)?));
            }
            skip_field(wire_type, number, &mut rest, DecodeContext::default()).ok()?;
        }
        None
    })
}

impl<T: Footprint> Footprint for Option<T> {
    fn footprint(encoded: &[u8], depth: usize) -> usize {
        T::footprint(encoded, depth)
    }
}

impl<T: Footprint> Footprint for Box<T> {
    fn footprint(encoded: &[u8], depth: usize) -> usize {
        size_of::<T>() + T::footprint(encoded, depth)
    }
}

impl<T: Footprint> Footprint for Vec<T> {
    fn footprint(encoded: &[u8], depth: usize) -> usize {
        size_of::<T>() + T::footprint(encoded, depth)
    }
}

// These never take more than the ratio allows.
impl Footprint for bool {}
impl Footprint for i32 {}
impl Footprint for i64 {}
impl Footprint for u32 {}
impl Footprint for u64 {}
impl Footprint for f32 {}
impl Footprint for f64 {}
impl Footprint for String {}
impl Footprint for Bytes {}
impl Footprint for super::tensorflow::Any {}
