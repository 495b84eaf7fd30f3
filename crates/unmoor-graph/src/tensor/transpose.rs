//! The inner loop of a permutation.

/// The side of the square in which elements are transposed: a cache line of float32.
pub(super) const SIDE: usize = 16;

/// Columns that lie as lines in `source`: element `row` of each is at `first + column + row *
/// stride`.
pub(super) struct Lines<'a, const WIDTH: usize> {
    pub source: &'a [[u8; WIDTH]],
    pub first: isize,
    pub stride: isize,
    pub columns: &'a [isize],
}

impl<const WIDTH: usize> Lines<'_, WIDTH> {
    /// Writes `count` rows that lie `pitch` apart. Whole squares move full cache lines on both
    /// sides.
    pub fn copy_rows(&self, count: usize, target: &mut [[u8; WIDTH]], pitch: usize) {
        let squares: &[[isize; SIDE]] = if self.stride == 1 && count >= SIDE {
            self.columns.as_chunks().0
        } else {
            &[]
        };
        for (index, square) in squares.iter().enumerate() {
            let mut lines = [self.source; SIDE];
            for (line, column) in lines.iter_mut().zip(square) {
                *line = &self.source[(self.first + column) as usize..][..count];
            }
            let ahead = squares.get(index + 1).unwrap_or(square);
            // The last square overlaps the one before it.
            for top in (0..count).step_by(SIDE).map(|top| top.min(count - SIDE)) {
                for column in ahead {
                    prefetch(
                        self.source
                            .as_ptr()
                            .wrapping_offset(self.first + column + (top + SIDE) as isize - 1),
                    );
                }
                transpose(
                    &lines,
                    top,
                    &mut target[top * pitch + index * SIDE..],
                    pitch,
                );
            }
        }
        let done = squares.len() * SIDE;
        if done == self.columns.len() {
            return;
        }
        for row in 0..count {
            let elements = &mut target[row * pitch..][done..self.columns.len()];
            for (element, column) in elements.iter_mut().zip(&self.columns[done..]) {
                *element = self.source[(self.first + row as isize * self.stride + column) as usize];
            }
        }
    }
}

/// Each line lies on another page, where the processor does not look ahead by itself.
fn prefetch<T>(element: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE, and a hint reads nothing.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(element.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = element;
}

type Square<'a, const WIDTH: usize> = [&'a [[u8; WIDTH]]; SIDE];

/// Writes `SIDE` elements of each line, starting at `from`, as the columns of `SIDE` rows.
fn transpose<const WIDTH: usize>(
    lines: &Square<WIDTH>,
    from: usize,
    target: &mut [[u8; WIDTH]],
    pitch: usize,
) {
    #[cfg(target_arch = "x86_64")]
    if WIDTH == 4 && is_x86_feature_detected!("avx2") {
        // SAFETY: the processor has AVX2.
        return unsafe { avx2::transpose(lines, from, target, pitch) };
    }
    portable(lines, from, target, pitch);
}

fn portable<const WIDTH: usize>(
    lines: &Square<WIDTH>,
    from: usize,
    target: &mut [[u8; WIDTH]],
    pitch: usize,
) {
    for row in 0..SIDE {
        for (element, line) in target[row * pitch..][..SIDE].iter_mut().zip(lines) {
            *element = line[from + row];
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;

    use super::Square;

    /// For elements of four bytes, as four squares of 8 by 8.
    #[target_feature(enable = "avx2")]
    pub fn transpose<const WIDTH: usize>(
        lines: &Square<WIDTH>,
        from: usize,
        target: &mut [[u8; WIDTH]],
        pitch: usize,
    ) {
        assert_eq!(WIDTH, 4);
        for top in [0, 8] {
            for left in [0, 8] {
                let mut columns = [_mm256_setzero_si256(); 8];
                for (column, line) in columns.iter_mut().zip(&lines[left..]) {
                    // SAFETY: 8 elements of 4 bytes are one vector.
                    *column =
                        unsafe { _mm256_loadu_si256(line[from + top..][..8].as_ptr().cast()) };
                }
                for (at, row) in eight_by_eight(columns).into_iter().enumerate() {
                    let elements = &mut target[(top + at) * pitch + left..][..8];
                    // SAFETY: as above.
                    unsafe { _mm256_storeu_si256(elements.as_mut_ptr().cast(), row) };
                }
            }
        }
    }

    /// Interleaves single elements, then pairs, then halves.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn eight_by_eight([a, b, c, d, e, f, g, h]: [__m256i; 8]) -> [__m256i; 8] {
        let singles = |x, y| (_mm256_unpacklo_epi32(x, y), _mm256_unpackhi_epi32(x, y));
        let pairs = |x, y| (_mm256_unpacklo_epi64(x, y), _mm256_unpackhi_epi64(x, y));
        let halves = |x, y| {
            (
                _mm256_permute2x128_si256::<0x20>(x, y),
                _mm256_permute2x128_si256::<0x31>(x, y),
            )
        };
        let (ab_low, ab_high) = singles(a, b);
        let (cd_low, cd_high) = singles(c, d);
        let (ef_low, ef_high) = singles(e, f);
        let (gh_low, gh_high) = singles(g, h);
        let (abcd0, abcd1) = pairs(ab_low, cd_low);
        let (abcd2, abcd3) = pairs(ab_high, cd_high);
        let (efgh0, efgh1) = pairs(ef_low, gh_low);
        let (efgh2, efgh3) = pairs(ef_high, gh_high);
        let (r0, r4) = halves(abcd0, efgh0);
        let (r1, r5) = halves(abcd1, efgh1);
        let (r2, r6) = halves(abcd2, efgh2);
        let (r3, r7) = halves(abcd3, efgh3);
        [r0, r1, r2, r3, r4, r5, r6, r7]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_chosen_and_the_portable_way_both_transpose() {
        let element = |line: usize, at: usize| [line as u8, at as u8, 0xff, 0x7f];
        let lines: [[_; SIDE]; SIDE] =
            std::array::from_fn(|line| std::array::from_fn(|at| element(line, at)));
        for way in [transpose, portable] {
            let mut target = vec![[0; 4]; 19 * SIDE];
            way(&lines.each_ref().map(|line| &line[..]), 0, &mut target, 19);
            for (at, &got) in target.iter().enumerate() {
                assert_eq!(
                    got,
                    if at % 19 < SIDE {
                        element(at % 19, at / 19)
                    } else {
                        [0; 4]
                    }
                );
            }
        }
    }
}
