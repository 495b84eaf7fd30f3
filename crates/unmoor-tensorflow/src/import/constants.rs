//! The tensors that Const nodes hold.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use unmoor_formats::proto::tensorflow::TensorProto;
use unmoor_formats::proto::{Constant, Repetition};
use unmoor_model::{Expr, Finding};

use super::{Importer, Item, Result};

/// The constants of functions and loops, by their place in the file. Each is decoded and written
/// once, however often its node is run.
pub type Decoded = FxHashMap<*const TensorProto, Constant>;

impl<'g, 'b> Importer<'g, 'b> {
    pub fn constant(&self, proto: &'g TensorProto) -> Result<Item<'b>> {
        if let Some(known) = self.constants.borrow().get(&std::ptr::from_ref(proto)) {
            return Ok(Item::constant(self.b, known.clone()));
        }
        if let Some(repetition) = proto.repetition() {
            return Ok(self.repeated(repetition));
        }
        let constant = proto
            .constant(&self.source.blob)
            .map_err(Finding::invalid)?;
        if !self.is_at_top() || self.is_nested() {
            self.constants.borrow_mut().insert(proto, constant.clone());
        }
        Ok(Item::constant(self.b, constant))
    }

    /// The runtime does the repeating, as for a Fill, so the result is no larger than the file.
    fn repeated(&self, Repetition { listed, shape }: Repetition) -> Item<'b> {
        let b = self.b;
        let missing = shape.iter().product::<usize>() - listed.tensor.shape()[0];
        let shape = b.ints(&shape.iter().map(|&size| size as i64).collect_vec());
        let fill = |part: Expr<'b>| {
            if part.known_size(0) == Some(1) {
                return part.sole().broadcast(shape);
            }
            let repeats = part.at(-1, 0).broadcast(b.ints(&[missing as i64]));
            b.concat(&[part, repeats], 0).reshape(shape)
        };
        let item = Item::constant(b, listed);
        item.with_parts(&mut item.parts().into_iter().map(fill))
    }
}
