//! Stores weights of four bits two to a byte.

use unmoor_graph::{DType, Tensor};
use unmoor_model::Expr;
use unmoor_model::ops::Op;

use super::Lowering;

/// ONNX's numbers for the types.
const UINT4: i32 = 21;
const INT4: i32 = 22;

/// A tensor of four bits for each element.
pub struct Packed {
    pub data_type: i32,
    pub shape: Vec<usize>,
}

fn packed(tensor: &Tensor) -> Option<Tensor> {
    let pack = |pair: &[u8]| pair[0] & 15 | pair.get(1).map_or(0, |second| second << 4);
    let bytes: Vec<u8> = tensor.to_bytes().chunks(2).map(pack).collect();
    Tensor::from_bytes(DType::U8, vec![bytes.len()], bytes)
}

impl<'b> Lowering<'b> {
    /// The names of a node's inputs, if it dequantises such a weight.
    pub(super) fn in_four_bits(&mut self, op: &Op, x: &[Expr<'b>]) -> Option<Vec<String>> {
        if !matches!(op, Op::Dequantise(grid) if grid.is_four_bit) {
            return None;
        }
        let integers = self.store_packed(x[0])?;
        let zero = self.store_packed(x[2])?;
        Some(vec![integers, self.name(x[1]), zero])
    }

    fn store_packed(&mut self, value: Expr<'b>) -> Option<String> {
        if let Some(name) = &self.packed_names[value.id()] {
            return Some(name.clone());
        }
        let tensor = value.constant()?;
        let name = self.store(&value.origin().name, packed(&tensor)?);
        let description = Packed {
            data_type: if tensor.dtype() == DType::I8 {
                INT4
            } else {
                UINT4
            },
            shape: tensor.shape().to_vec(),
        };
        self.packed.insert(name.clone(), description);
        self.packed_names[value.id()] = Some(name.clone());
        Some(name)
    }
}
