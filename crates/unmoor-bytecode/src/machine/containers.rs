//! Iterating, unpacking and indexing.

use itertools::Itertools;
use unmoor_ops::python::Library;

use super::{Arguments, Machine, Object};
use crate::instruction::Kind;
use crate::{Result, refusal};

/// The position that an index means in a sequence of some length.
pub fn position(index: Object, length: usize) -> Result<usize> {
    let index = index.int()?;
    let from_start = if index < 0 {
        index + length as i64
    } else {
        index
    };
    match usize::try_from(from_start) {
        Ok(position) if position < length => Ok(position),
        _ => Err(refusal(format!(
            "takes item {index} of a list of {length} items"
        ))),
    }
}

/// The items that a slice picks.
fn sliced(items: &[Object], bounds: &[Object]) -> Result<Vec<Object>> {
    let bound = |at: usize| match bounds[at] {
        Object::None => Ok(None),
        given => given.int().map(Some),
    };
    let length = items.len() as i64;
    let step = bound(2)?.unwrap_or(1);
    let (first, last) = match step {
        1.. => (0, length),
        0 => return Err(refusal("slices with a step of zero")),
        _ => (length - 1, -1),
    };
    let clamped = |index: i64| {
        let from_start = if index < 0 { index + length } else { index };
        from_start.clamp(first.min(last), first.max(last))
    };
    let start = bound(0)?.map_or(first, clamped);
    let stop = bound(1)?.map_or(last, clamped);
    let positions = std::iter::successors(Some(start), |at| at.checked_add(step));
    let within = positions.take_while(|&at| if step > 0 { at < stop } else { at > stop });
    Ok(within.map(|at| items[at as usize]).collect())
}

impl Machine<'_, '_> {
    /// What a `for` loop would go through.
    pub fn iterate(&mut self, iterable: Object) -> Result<Vec<Object>> {
        let items = self.heap.items(iterable);
        match iterable {
            _ if iterable.is_sequence() => Ok(items),
            Object::Group(Kind::Dict, _) => Ok(items.into_iter().step_by(2).collect()),
            Object::Group(Kind::Iterator, _) => {
                self.heap.items_mut(iterable, Kind::Iterator)?.clear();
                Ok(items.into_iter().rev().collect())
            }
            Object::Tensor(_) => {
                let rows = 0..self.length(iterable)?;
                rows.map(|row| self.subscript(iterable, Object::Int(row)))
                    .collect()
            }
            other => Err(other.misused("a list")),
        }
    }

    pub(super) fn iterator(&mut self, iterable: Object) -> Result<Object> {
        if iterable.kind() == Some(Kind::Iterator) {
            return Ok(iterable);
        }
        let mut items = self.iterate(iterable)?;
        items.reverse();
        Ok(self.heap.group(Kind::Iterator, items))
    }

    /// `len`
    pub fn length(&self, object: Object) -> Result<i64> {
        let count = self.heap.view(object).len() as i64;
        match object {
            _ if object.is_sequence() => Ok(count),
            Object::Group(Kind::Dict, _) => Ok(count / 2),
            Object::Tensor(_) => {
                let rows = self.static_shape(object)?.first().copied().flatten();
                rows.ok_or_else(|| {
                    refusal("goes through the rows of a tensor whose number of rows is not fixed")
                })
            }
            other => Err(other.misused("a list")),
        }
    }

    /// What `*part` or `**part` adds to a container of this kind.
    pub(super) fn spread(&mut self, part: Object, kind: Kind) -> Result<Vec<Object>> {
        match (kind, part.kind()) {
            (Kind::Dict, Some(Kind::Dict)) => Ok(self.heap.items(part)),
            (Kind::Dict, _) => Err(part.misused("a dict")),
            _ => self.iterate(part),
        }
    }

    /// Adds to a list or a dict.
    pub(super) fn extend(&mut self, container: Object, more: Object) -> Result<()> {
        let kind = match container.kind() {
            Some(Kind::Dict) => Kind::Dict,
            _ => Kind::List,
        };
        let items = self.spread(more, kind)?;
        self.heap.items_mut(container, kind)?.extend(items);
        Ok(())
    }

    pub(super) fn unpack(
        &mut self,
        iterable: Object,
        before: usize,
        after: Option<usize>,
    ) -> Result<Vec<Object>> {
        let mut items = self.iterate(iterable)?;
        let count = items.len();
        match after {
            None if count == before => {}
            Some(after) if count >= before + after => {
                let middle = items.drain(before..count - after).collect_vec();
                items.insert(before, self.heap.list(middle));
            }
            _ => {
                return Err(refusal(format!(
                    "unpacks {count} values into {before} names"
                )));
            }
        }
        Ok(items)
    }

    /// The latest value of a key in a dict.
    pub(super) fn look_up(&self, dict: Object, key: Object) -> Result<Option<Object>> {
        for pair in self.heap.view(dict).rchunks_exact(2) {
            if self.equals(pair[0], key, 0)? {
                return Ok(Some(pair[1]));
            }
        }
        Ok(None)
    }

    /// `container[key]`
    pub fn subscript(&mut self, container: Object, key: Object) -> Result<Object> {
        match (container, key.kind()) {
            (Object::Tensor(_) | Object::Group(Kind::Array, _), Some(Kind::Array)) => Err(refusal(
                "indexes by an array, which unmoor does not convert",
            )),
            // TensorFlow reads a list as a tuple, and the other backends as rows to pick.
            (Object::Tensor(_), Some(Kind::List)) if self.setting.is_keras_3() => {
                Err(refusal("indexes by a list, which unmoor does not convert"))
            }
            (Object::Group(Kind::Array, _), Some(Kind::List)) => {
                Err(refusal("indexes by a list, which unmoor does not convert"))
            }
            (Object::Tensor(_), _) => self.tf("__operators__.getitem", &[container, key]),
            (Object::Group(Kind::Array, _), Some(Kind::Tuple)) | (_, None)
                if container.kind() == Some(Kind::Array) && key.as_int().is_none() =>
            {
                let arguments = Arguments::of(&[self.array_as_tensor(container)?, key]);
                let picked = self.apply(Library::TensorFlow, "__operators__.getitem", arguments)?;
                self.tensor_as_array(picked)
            }
            (Object::Group(Kind::Dict, _), _) => {
                let value = self.look_up(container, key)?;
                value.ok_or_else(|| refusal("looks up a key that its dict lacks"))
            }
            (Object::Group(kind, _), Some(Kind::Slice)) if container.is_sequence() => {
                let items = sliced(&self.heap.items(container), self.heap.view(key))?;
                Ok(self.heap.group(kind, items))
            }
            _ if container.is_sequence() => {
                let items = self.heap.view(container);
                Ok(items[position(key, items.len())?])
            }
            _ => Err(container.misused("a list")),
        }
    }

    /// `container[key] = value`
    pub(super) fn store_item(
        &mut self,
        container: Object,
        key: Object,
        value: Object,
    ) -> Result<()> {
        if container.kind() == Some(Kind::Dict) {
            if self.look_up(container, key)?.is_some() {
                return Err(refusal(
                    "replaces a value in a dict, which unmoor does not convert",
                ));
            }
            self.heap
                .items_mut(container, Kind::Dict)?
                .extend([key, value]);
            return Ok(());
        }
        let items = self.heap.items_mut(container, Kind::List)?;
        let position = position(key, items.len())?;
        items[position] = value;
        Ok(())
    }
}
