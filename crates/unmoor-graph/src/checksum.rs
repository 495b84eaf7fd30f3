//! The CRC-32C of stretches that were checksummed apart.

/// Castagnoli's polynomial. In all these words the highest bit is the constant term.
const POLYNOMIAL: u32 = 0x82f6_3b78;
const X_TO_THE_8: u32 = 1 << (31 - 8);

fn multiply(left: u32, mut right: u32) -> u32 {
    let mut product = 0;
    for bit in (0..32).rev() {
        product ^= right * (left >> bit & 1);
        right = (right >> 1) ^ (POLYNOMIAL * (right & 1));
    }
    product
}

/// The checksum of consecutive stretches, given that and the length of each. The `crc32c` crate's
/// own way squares matrices on every call, which shows in a profile.
pub fn join_crc32c(stretches: impl IntoIterator<Item = (u32, usize)>) -> u32 {
    stretches
        .into_iter()
        .fold(0, |mut head, (tail, mut length)| {
            let mut shift = X_TO_THE_8;
            while length > 0 && head != 0 {
                if length & 1 == 1 {
                    head = multiply(head, shift);
                }
                shift = multiply(shift, shift);
                length >>= 1;
            }
            head ^ tail
        })
}

#[cfg(test)]
mod tests {
    #[test]
    fn stretches_of_any_length_join_to_the_whole() {
        let bytes: Vec<u8> = (0..70_000u32).map(|at| (at % 251) as u8).collect();
        for length in [1_000, 4_096, 65_537, 70_000] {
            let stretches = bytes
                .chunks(length)
                .map(|part| (crc32c::crc32c(part), part.len()));
            assert_eq!(
                super::join_crc32c(stretches.chain([(0, 0)])),
                crc32c::crc32c(&bytes)
            );
        }
    }
}
