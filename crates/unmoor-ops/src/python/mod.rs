//! The Python spellings of the op table: `tf.reduce_sum`, `tf.raw_ops.Sum`, `keras.ops.sum`.
//!
//! A front end finds a [`Function`] by its name and binds [`Value`]s to it. That gives an
//! [`Invocation`]: a call whose arguments have their names and defaults, whatever stands for its
//! tensors. One whose tensors are [`Data`](crate::Data) can be evaluated.

mod arguments;
mod constants;
mod function;
mod invocation;
mod keras;
mod raw;
pub mod signature;
mod tensorflow;
mod value;

pub use function::{Function, Library};
pub use invocation::Invocation;
pub use value::Value;
