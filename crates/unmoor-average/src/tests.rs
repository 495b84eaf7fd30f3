use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

use super::*;

fn add(mean: &mut WeightedMean, update: &[&[f32]], weight: f64) -> Result<(), Rejected> {
    let shapes: Vec<_> = update.iter().map(|values| [values.len()]).collect();
    let tensors = update.iter().zip(&shapes).map(|(values, shape)| Tensor {
        shape,
        values: Values::F32(values),
    });
    mean.add(&tensors.collect::<Vec<_>>(), weight)
}

fn finish(mean: WeightedMean) -> Option<Vec<Vec<f32>>> {
    let mut means: Vec<_> = mean
        .shapes
        .iter()
        .map(|shape| vec![f32::NAN; shape.iter().product()])
        .collect();
    mean.finish(means.iter_mut().map(|values| Output::F32(values)).collect())
        .then_some(means)
}

#[test]
fn no_update_gives_no_mean() {
    assert_eq!(finish(WeightedMean::new(vec![vec![3]])), None);
}

#[test]
fn sums_keep_what_single_precision_loses() {
    let mut mean = WeightedMean::new(vec![vec![1]]);
    for value in [1e8, 3.0, -1e8] {
        add(&mut mean, &[&[value]], 1.0).unwrap();
    }
    assert_eq!(finish(mean), Some(vec![vec![1.0]]));
}

#[test]
fn scalars_and_empty_tensors_keep_their_places_in_double_precision() {
    let mut mean = WeightedMean::new(vec![vec![0, 4], vec![]]);
    for (value, weight) in [(1e-300, 1.0), (5e-300, 3.0)] {
        let empty = Tensor {
            shape: &[0, 4],
            values: Values::F32(&[]),
        };
        mean.add(
            &[
                empty,
                Tensor {
                    shape: &[],
                    values: Values::F64(&[value]),
                },
            ],
            weight,
        )
        .unwrap();
    }
    let mut scalar = [0.0];
    assert!(mean.finish(vec![Output::F32(&mut []), Output::F64(&mut scalar)]));
    assert_eq!(scalar, [(1e-300 + 3.0 * 5e-300) / 4.0]);
}

#[test]
fn a_bad_update_is_named_and_leaves_no_trace() {
    let mut mean = WeightedMean::new(vec![vec![2], vec![1]]);
    let good: &[&[f32]] = &[&[1.0, 2.0], &[3.0]];
    add(&mut mean, good, 2.0).unwrap();

    assert_eq!(
        add(&mut mean, &[&[9.0, 9.0]], 1.0),
        Err(Rejected::Count {
            got: 1,
            expected: 2
        })
    );
    let shape = Rejected::Shape {
        index: 1,
        got: vec![2],
        expected: vec![1],
    };
    assert_eq!(add(&mut mean, &[&[9.0, 9.0], &[9.0, 9.0]], 1.0), Err(shape));
    for bad in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
        assert_eq!(
            add(&mut mean, &[&[9.0, 9.0], &[bad]], 1.0),
            Err(Rejected::NonFinite { index: 1 })
        );
    }
    for weight in [0.0, -1.0, f64::NAN, f64::INFINITY, 1e300] {
        assert!(matches!(
            add(&mut mean, &[&[9.0, 9.0], &[9.0]], weight),
            Err(Rejected::Weight(_))
        ));
    }
    assert_eq!(finish(mean).unwrap(), good);
}

#[test]
fn threads_cover_every_block() {
    let len = 2 * BLOCK + 7;
    let ramp: Vec<_> = (0..len).map(|at| at as f32).collect();
    let mut mean = WeightedMean::new(vec![vec![len], vec![1]]);
    add(&mut mean, &[&ramp, &[8.0]], 1.0).unwrap();
    let mut other = vec![0.0; len];
    add(&mut mean, &[&other, &[0.0]], 3.0).unwrap();
    other[len - 1] = f32::NAN;
    assert_eq!(
        add(&mut mean, &[&other, &[f32::NAN]], 1.0),
        Err(Rejected::NonFinite { index: 0 })
    );

    let quarters: Vec<_> = ramp.iter().map(|value| value / 4.0).collect();
    assert!(finish(mean).unwrap() == [quarters, vec![2.0]]);
}

fn seeded_runner() -> TestRunner {
    TestRunner::new(ProptestConfig {
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..Default::default()
    })
}

#[test]
fn the_mean_is_that_of_the_finite_updates() {
    let update = (prop::array::uniform4(prop::num::f32::ANY), 1..1000u32);
    let checked = seeded_runner().run(&prop::collection::vec(update, 0..12), |updates| {
        let mut mean = WeightedMean::new(vec![vec![3], vec![1]]);
        let mut sums = [0.0; 4];
        let mut total = 0.0;
        for (values, weight) in updates {
            let is_finite = values.iter().all(|value| value.is_finite());
            let weight = f64::from(weight);
            let added = add(&mut mean, &[&values[..3], &values[3..]], weight);
            prop_assert_eq!(added.is_ok(), is_finite);
            if is_finite {
                sums = std::array::from_fn(|at| sums[at] + weight * f64::from(values[at]));
                total += weight;
            }
        }
        let expected = (total > 0.0).then(|| sums.map(|sum| (sum / total) as f32).to_vec());
        prop_assert_eq!(finish(mean).map(|means| means.concat()), expected);
        Ok(())
    });
    checked.unwrap();
}

#[test]
fn equal_updates_come_back_unchanged() {
    let values = prop::num::f32::NORMAL | prop::num::f32::SUBNORMAL;
    let weights = prop::collection::vec(1e-6..1e9f64, 1..50);
    let checked = seeded_runner().run(&(values, weights), |(value, weights)| {
        let mut mean = WeightedMean::new(vec![vec![1]]);
        for weight in weights {
            add(&mut mean, &[&[value]], weight).unwrap();
        }
        prop_assert_eq!(finish(mean), Some(vec![vec![value]]));
        Ok(())
    });
    checked.unwrap();
}
