use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

use super::*;

/// The plain way to hold a tensor, as an oracle for the recipes.
#[derive(Clone)]
struct Plain {
    shape: Vec<usize>,
    values: Vec<f64>,
}

impl Plain {
    fn at(&self, index: &[usize]) -> f64 {
        self.values[index
            .iter()
            .zip(row_major_strides(&self.shape))
            .map(|(i, s)| i * s)
            .sum::<usize>()]
    }

    fn build(shape: Vec<usize>, value: impl Fn(Vec<usize>) -> f64) -> Self {
        let strides = row_major_strides(&shape);
        let index = |flat: usize| {
            strides
                .iter()
                .zip(&shape)
                .map(|(stride, size)| flat / stride % size)
                .collect()
        };
        Self {
            values: (0..shape.iter().product())
                .map(|flat| value(index(flat)))
                .collect(),
            shape,
        }
    }
}

fn step(tensor: &Tensor, plain: &Plain, kind: u8, axis: usize, amount: usize) -> (Tensor, Plain) {
    let mut shape = plain.shape.clone();
    let size = plain.shape[axis];
    let moved = |shape, source: &dyn Fn(usize) -> usize| {
        Plain::build(shape, |mut index| {
            index[axis] = source(index[axis]);
            plain.at(&index)
        })
    };
    match kind {
        0 => {
            let mut order = [0, 1, 2];
            order.swap(axis, amount % 3);
            let swapped = |index: &[usize]| order.map(|axis| index[axis]).to_vec();
            (
                tensor.permute(&order),
                Plain::build(swapped(&shape), |index| plain.at(&swapped(&index))),
            )
        }
        1 => {
            let stride = 1 + amount % 2;
            shape[axis] = size.div_ceil(stride);
            (
                tensor.slice(axis, size - 1, shape[axis], -(stride as isize)),
                moved(shape, &|i| size - 1 - i * stride),
            )
        }
        2 => {
            let factors: Vec<f64> = (0..size).map(|i| (i % 3) as f64 - 1.0).collect();
            (
                tensor.scale(axis, &factors),
                Plain::build(shape, |index| plain.at(&index) * factors[index[axis]]),
            )
        }
        3 => {
            shape[axis] += 1;
            (
                Tensor::concat(&[tensor.clone(), tensor.slice(axis, 0, 1, 1)], axis),
                moved(shape, &|i| i % size),
            )
        }
        4 => (
            tensor.slice(axis, 0, 1, 1).broadcast(&shape),
            moved(shape, &|_| 0),
        ),
        5 => (tensor.cast(DType::F64).cast(DType::F32), plain.clone()),
        _ => {
            shape.rotate_left(1);
            (
                tensor.reshape(&shape),
                Plain {
                    shape,
                    values: plain.values.clone(),
                },
            )
        }
    }
}

#[test]
fn any_range_of_any_recipe_reads_as_the_plain_steps_give() {
    let shapes = [1..5usize, 1..36usize, 1..36usize];
    let steps = prop::collection::vec((0..7u8, 0..3usize, 0..6usize), 1..6);
    let cuts = 0.0..1.0f64;
    let mut runner = TestRunner::new(ProptestConfig {
        rng_seed: RngSeed::Fixed(0),
        cases: 96,
        failure_persistence: None,
        ..Default::default()
    });
    let checked = runner.run(&(shapes, steps, cuts), |(shape, steps, cut)| {
        let count: usize = shape.iter().product();
        let values: Vec<f64> = (0..count).map(|at| at as f64).collect();
        let mut tensor = Tensor::from_floats(DType::F32, &values).reshape(&shape);
        let mut plain = Plain {
            shape: shape.to_vec(),
            values,
        };
        for (kind, axis, amount) in steps {
            (tensor, plain) = step(&tensor, &plain, kind, axis, amount);
        }
        prop_assert_eq!(tensor.shape(), &plain.shape[..]);
        prop_assert_eq!(tensor.floats(), plain.values);
        let middle = (cut * tensor.len() as f64) as usize;
        let read = |half| tensor.lend(half, &mut Vec::new(), <[u8]>::to_vec);
        let halves = [read(0..middle), read(middle..tensor.len())];
        prop_assert_eq!(halves.concat(), tensor.to_bytes());
        Ok(())
    });
    checked.unwrap();
}

#[test]
fn the_tiles_of_a_large_permuted_tensor_cover_it() {
    let stored = Tensor::from_bytes(
        DType::I32,
        vec![3_600_000],
        (0..3_600_000)
            .flat_map(i32::to_le_bytes)
            .collect::<Vec<_>>(),
    )
    .unwrap();
    for (shape, order) in [
        ([1, 3000, 1200], [0, 2, 1]),
        ([9, 250, 1600], [2, 1, 0]),
        ([900, 40, 100], [1, 0, 2]),
    ] {
        let permuted = stored.reshape(&shape).permute(&order);
        let factors: Vec<_> = (0..shape[order[1]])
            .map(|at| [1.0, -1.0, 2.0][at % 3])
            .collect();
        let tensor = permuted.cast(DType::F32).scale(1, &factors);
        let strides = row_major_strides(&shape);
        let mut seen = vec![0u8; tensor.len()];
        let mut check = |start: usize, bytes: &[u8]| {
            for (at, &element) in (start..).zip(bytes.as_chunks().0) {
                let [rows, columns] = [shape[order[1]], shape[order[2]]];
                let i = at / columns / rows;
                let j = at / columns % rows;
                let k = at % columns;
                let source = i * strides[order[0]] + j * strides[order[1]] + k * strides[order[2]];
                assert_eq!(
                    f32::from_le_bytes(element),
                    source as f32 * factors[j] as f32
                );
                seen[at] += 1;
            }
            Ok::<_, ()>(())
        };
        tensor
            .tiles()
            .into_iter()
            .for_each(|tile| tensor.lend_tile(tile, &mut Vec::new(), &mut check).unwrap());
        assert!(seen.iter().all(|&count| count == 1));
    }
}

#[test]
fn a_checksum_covers_bytes_that_were_read_and_bytes_that_were_not() {
    let mut bytes: Vec<u8> = (0..2_500_000u32).map(|i| (i % 251) as u8).collect();
    let checksum = crc32c::crc32c(&bytes);
    let check = |bytes: &[u8]| {
        let stored = Stored::new(bytes.to_vec().into(), Some(checksum));
        stored.lend(0..1_200_000, |_| ());
        stored.is_intact()
    };
    assert!(check(&bytes));
    for position in [7, 2_499_999] {
        bytes[position] ^= 1;
        assert!(!check(&bytes), "a flipped bit at {position}");
        bytes[position] ^= 1;
    }
}

#[test]
fn one_number_that_is_not_finite_is_found_anywhere() {
    for (dtype, large) in [
        (DType::F16, 65504.0),
        (DType::BF16, 3e38),
        (DType::F32, 3e38),
        (DType::F64, f64::MAX),
    ] {
        let numbers = [large, -large, 0.0, -1.0, 1e-7, -large, large];
        assert!(Tensor::from_floats(dtype, &numbers).is_made_of_finite());
        for (at, odd) in
            (0..7).flat_map(|at| [f64::NAN, f64::INFINITY, -f64::INFINITY].map(|odd| (at, odd)))
        {
            let mut spoilt = numbers;
            spoilt[at] = odd;
            assert!(
                !Tensor::from_floats(dtype, &spoilt).is_made_of_finite(),
                "{odd} at {at} of {dtype}"
            );
        }
    }
}

#[test]
fn casts_truncate_floats_and_wrap_integers() {
    assert_eq!(
        Tensor::from_floats(DType::F32, &[-1.7, 2.9])
            .cast(DType::I32)
            .ints(),
        [-1, 2]
    );
    assert_eq!(
        Tensor::from_ints(DType::I32, [-1, 300])
            .cast(DType::U8)
            .ints(),
        [255, 44]
    );
    assert_eq!(
        Tensor::from_floats(DType::F32, &[0.0, 0.5])
            .cast(DType::Bool)
            .ints(),
        [0, 1]
    );
}
