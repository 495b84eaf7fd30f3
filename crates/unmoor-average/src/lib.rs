//! A streaming weighted mean of lists of tensors.
//!
//! It holds one `f64` for each element, however many updates it has seen. Each element is summed in
//! the order of the updates, so the result does not depend on the number of threads.

#[cfg(test)]
mod tests;

use std::sync::atomic::{AtomicUsize, Ordering};

use unmoor_graph::threads;

/// Elements in one allocation of sums, and in one thread's task.
const BLOCK: usize = 1 << 18;

/// The elements of a tensor, in row-major order.
#[derive(Clone, Copy, Debug)]
pub enum Values<'a> {
    /// Single precision.
    F32(&'a [f32]),
    /// Double precision.
    F64(&'a [f64]),
}

/// Room for the mean of one tensor.
#[derive(Debug)]
pub enum Output<'a> {
    /// Single precision.
    F32(&'a mut [f32]),
    /// Double precision.
    F64(&'a mut [f64]),
}

/// One tensor of an update.
#[derive(Clone, Copy, Debug)]
pub struct Tensor<'a> {
    /// Its dimensions.
    pub shape: &'a [usize],
    /// As many elements as the shape says.
    pub values: Values<'a>,
}

/// Why an update was left out.
#[derive(Debug, PartialEq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Rejected {
    #[error("its weight is {0}, not a positive number of a usable size")]
    Weight(f64),
    #[error("it has {got} arrays instead of {expected}")]
    Count { got: usize, expected: usize },
    #[error("array {index} has shape {got:?} instead of {expected:?}")]
    Shape {
        index: usize,
        got: Vec<usize>,
        expected: Vec<usize>,
    },
    #[error("array {index} holds NaN or infinity")]
    NonFinite { index: usize },
}

/// The weighted mean of the updates added so far.
#[derive(Debug)]
pub struct WeightedMean {
    shapes: Vec<Vec<usize>>,
    /// The blocks of each tensor in turn. Apart, so that each is freed as the result grows.
    sums: Vec<Vec<f64>>,
    total_weight: f64,
}

impl WeightedMean {
    /// The mean of no updates of these shapes.
    pub fn new(shapes: Vec<Vec<usize>>) -> Self {
        let blocks = |len: usize| {
            (0..len)
                .step_by(BLOCK)
                .map(move |start| vec![0.0; BLOCK.min(len - start)])
        };
        let sums = shapes
            .iter()
            .flat_map(|shape| blocks(shape.iter().product()))
            .collect();
        Self {
            shapes,
            sums,
            total_weight: 0.0,
        }
    }

    /// Adds the whole of an update, or none of it.
    ///
    /// # Panics
    /// If a tensor has another number of values than its own shape says.
    pub fn add(&mut self, update: &[Tensor<'_>], weight: f64) -> Result<(), Rejected> {
        // Below this bound, no sum of f32 values can overflow.
        if !(weight > 0.0 && weight <= f64::from(f32::MAX)) {
            return Err(Rejected::Weight(weight));
        }
        self.check_shapes(update)?;
        let workers = self.workers();
        let blocks: Vec<_> = (update.iter().enumerate())
            .flat_map(|(index, tensor)| {
                tensor
                    .values
                    .blocks()
                    .into_iter()
                    .map(move |block| (index, block))
            })
            .collect();

        let first_bad = AtomicUsize::new(usize::MAX);
        threads::for_each(workers, blocks.iter(), |&(index, block)| {
            if !block.is_finite() {
                first_bad.fetch_min(index, Ordering::Relaxed);
            }
        });
        let index = first_bad.into_inner();
        if index != usize::MAX {
            return Err(Rejected::NonFinite { index });
        }

        threads::for_each(
            workers,
            self.sums.iter_mut().zip(blocks),
            |(sums, (_, block))| match block {
                Values::F32(values) => accumulate(sums, values, weight),
                Values::F64(values) => accumulate(sums, values, weight),
            },
        );
        self.total_weight += weight;
        Ok(())
    }

    /// Writes the mean, one output for each tensor. Without any update it writes nothing and
    /// returns false.
    ///
    /// # Panics
    /// If the outputs have other sizes than the shapes say.
    pub fn finish(self, outputs: Vec<Output<'_>>) -> bool {
        assert!(
            outputs
                .iter()
                .map(Output::len)
                .eq(self.shapes.iter().map(|shape| shape.iter().product()))
        );
        let workers = self.workers();
        let total = self.total_weight;
        if total == 0.0 {
            return false;
        }
        let blocks = outputs.into_iter().flat_map(Output::blocks);
        threads::for_each(
            workers,
            self.sums.into_iter().zip(blocks),
            |(sums, block)| match block {
                Output::F32(means) => means
                    .iter_mut()
                    .zip(sums)
                    .for_each(|(mean, sum)| *mean = (sum / total) as f32),
                Output::F64(means) => means
                    .iter_mut()
                    .zip(sums)
                    .for_each(|(mean, sum)| *mean = sum / total),
            },
        );
        true
    }

    fn check_shapes(&self, update: &[Tensor<'_>]) -> Result<(), Rejected> {
        if update.len() != self.shapes.len() {
            return Err(Rejected::Count {
                got: update.len(),
                expected: self.shapes.len(),
            });
        }
        for (index, (tensor, expected)) in update.iter().zip(&self.shapes).enumerate() {
            if tensor.shape != expected {
                return Err(Rejected::Shape {
                    index,
                    got: tensor.shape.to_vec(),
                    expected: expected.clone(),
                });
            }
            assert_eq!(tensor.values.len(), expected.iter().product());
        }
        Ok(())
    }

    /// How many threads have a full block of work.
    fn workers(&self) -> usize {
        self.sums.iter().map(Vec::len).sum::<usize>() / BLOCK
    }
}

fn accumulate<T: Copy + Into<f64>>(sums: &mut [f64], values: &[T], weight: f64) {
    for (sum, &value) in sums.iter_mut().zip(values) {
        *sum += weight * value.into();
    }
}

impl Values<'_> {
    fn len(self) -> usize {
        match self {
            Self::F32(values) => values.len(),
            Self::F64(values) => values.len(),
        }
    }

    fn blocks(self) -> Vec<Self> {
        match self {
            Self::F32(values) => values.chunks(BLOCK).map(Self::F32).collect(),
            Self::F64(values) => values.chunks(BLOCK).map(Self::F64).collect(),
        }
    }

    /// Without an early exit, so that the loops are vectorised.
    fn is_finite(self) -> bool {
        match self {
            Self::F32(values) => values
                .iter()
                .fold(true, |all, value| all & value.is_finite()),
            Self::F64(values) => values
                .iter()
                .fold(true, |all, value| all & value.is_finite()),
        }
    }
}

impl Output<'_> {
    fn len(&self) -> usize {
        match self {
            Self::F32(means) => means.len(),
            Self::F64(means) => means.len(),
        }
    }

    fn blocks(self) -> Vec<Self> {
        match self {
            Self::F32(means) => means.chunks_mut(BLOCK).map(Self::F32).collect(),
            Self::F64(means) => means.chunks_mut(BLOCK).map(Self::F64).collect(),
        }
    }
}
