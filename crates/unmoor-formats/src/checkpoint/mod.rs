//! TensorFlow checkpoints: V2 (an index beside data shards) and V1 (tables that hold the data).

mod table;
mod v1;
mod v2;
mod write;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

pub use table::is_table;
use unmoor_graph::{Stored, Tensor};
pub use write::write;

use crate::proto::tensorflow::TensorSliceProto;
use crate::proto::{Constant, DataType};
use crate::{Entry, Error, Location, Result};

/// The box that a slice takes up in its tensor.
pub type Bounds = Vec<Range<usize>>;

/// One tensor of a checkpoint, which may be stored in slices.
pub struct Variable {
    /// The type of its elements.
    pub data_type: DataType,
    /// Its whole shape.
    pub shape: Vec<usize>,
    /// None if the type is one that we cannot hold.
    slices: Vec<(Bounds, Tensor)>,
}

/// The tensors of a checkpoint. Their data stays in the files.
#[derive(Default)]
pub struct Checkpoint {
    /// Each tensor by its key.
    pub variables: BTreeMap<String, Variable>,
    /// The files that were opened.
    pub files: Vec<Location>,
    /// The stored bytes that have a checksum, each with its key and the index of its file.
    checksummed: Vec<(Arc<Stored>, String, usize)>,
}

/// The name before `-00000-of-00002`, with the two numbers.
fn split_shard(name: &str) -> Option<(&str, usize, usize)> {
    let (rest, count) = name.rsplit_once("-of-")?;
    let (stem, index) = rest
        .rsplit_once('-')
        .filter(|(_, index)| index.len() == 5)?;
    Some((stem, index.parse().ok()?, count.parse().ok()?))
}

/// The prefix of the checkpoint that a file of this name would belong to.
pub fn prefix_of(name: &str) -> &str {
    let stem = split_shard(name).map_or(name, |(stem, ..)| stem);
    let is_suffix = |suffix: &str| {
        ["meta", "index", "data"]
            .iter()
            .any(|known| suffix.eq_ignore_ascii_case(known))
    };
    stem.rsplit_once('.')
        .filter(|(_, suffix)| is_suffix(suffix))
        .map_or(stem, |(prefix, _)| prefix)
}

fn shard(folder: &Location, stem: &str, index: usize, count: usize) -> Result<Location> {
    let name = format!("{stem}-{index:05}-of-{count:05}");
    folder.child(&name).ok_or_else(|| Error::MissingShard {
        place: format!("{folder}/{name}"),
    })
}

impl Checkpoint {
    /// Opens the checkpoint with this prefix in a folder, if there is one.
    pub fn open(folder: &Location, prefix: &str) -> Result<Option<Self>> {
        if let Some(index) = folder.child(&format!("{prefix}.index")) {
            return v2::read(folder, prefix, index).map(Some);
        }
        let entries = folder.list()?;
        let shards = |stem: &str| {
            let count = |Entry { name, .. }: &Entry| {
                split_shard(name)
                    .filter(|shard| shard.0 == stem)
                    .map(|shard| shard.2)
            };
            entries.iter().find_map(count)
        };
        if shards(&format!("{prefix}.data")).is_some() {
            return Err(Error::MissingShard {
                place: format!("{folder}/{prefix}.index"),
            });
        }
        let files = match (
            shards(prefix),
            folder.child(prefix).filter(Location::is_file),
        ) {
            (Some(count), _) => (0..count)
                .map(|index| shard(folder, prefix, index, count))
                .collect::<Result<_>>()?,
            (None, Some(file)) => vec![file],
            (None, None) => return Ok(None),
        };
        v1::read(files).map(Some)
    }

    /// Checks every tensor that was read against its checksum.
    pub fn verify(&self) -> Result<()> {
        match self
            .checksummed
            .iter()
            .find(|(stored, ..)| stored.was_read() && !stored.is_intact())
        {
            Some((_, key, file)) => Err(Error::damaged(
                &self.files[*file],
                format!("'{key}' fails its checksum"),
            )),
            None => Ok(()),
        }
    }
}

impl Variable {
    fn bounds(&self, slice: &TensorSliceProto) -> Option<Bounds> {
        if slice.extent.len() != self.shape.len() {
            return None;
        }
        let ranges = slice.extent.iter().zip(&self.shape).map(|(extent, &size)| {
            let start = usize::try_from(extent.start).ok()?;
            let end = extent.length.map_or(Some(size), |length| {
                start.checked_add(length.try_into().ok()?)
            })?;
            (start <= end && end <= size).then_some(start..end)
        });
        ranges.collect()
    }

    /// The bounds of the whole tensor.
    pub fn whole(&self) -> Bounds {
        self.shape.iter().map(|&size| 0..size).collect()
    }

    /// The part of the tensor inside `bounds`, unless the slices do not cover it or we cannot hold
    /// its type.
    pub fn read(&self, bounds: &Bounds) -> Option<Constant> {
        if bounds.len() != self.shape.len() {
            return None;
        }
        let clip = |(own, tensor): &(Bounds, Tensor)| {
            let mut clipped = Bounds::new();
            let mut tensor = tensor.clone();
            for (axis, (own, wanted)) in own.iter().zip(bounds).enumerate() {
                let range = own.start.max(wanted.start)..own.end.min(wanted.end);
                if range.is_empty() && own != wanted {
                    return None;
                }
                tensor = tensor.slice(axis, range.start - own.start, range.len(), 1);
                clipped.push(range);
            }
            Some((clipped, tensor))
        };
        let mut slices: Vec<_> = self.slices.iter().filter_map(clip).collect();
        slices
            .sort_by_key(|(bounds, _)| bounds.iter().map(|range| range.start).collect::<Vec<_>>());
        let tensor = assemble(&slices, bounds, 0)?;
        Some(Constant {
            tensor,
            complex: self.data_type.complex_part().is_some(),
        })
    }
}

/// Joins sorted slices that form a grid from `axis` on.
fn assemble(slices: &[(Bounds, Tensor)], bounds: &Bounds, axis: usize) -> Option<Tensor> {
    if axis == slices.first()?.0.len() {
        return Some(slices[0].1.clone());
    }
    let mut parts = Vec::new();
    let mut end = bounds.get(axis)?.start;
    for group in slices.chunk_by(|a, b| a.0[axis] == b.0[axis]) {
        let range = &group[0].0[axis];
        if range.start != end {
            return None;
        }
        end = range.end;
        parts.push(assemble(group, bounds, axis + 1)?);
    }
    if end != bounds[axis].end {
        return None;
    }
    match &parts[..] {
        [only] => Some(only.clone()),
        parts => Some(Tensor::concat(parts, axis)),
    }
}

#[cfg(test)]
mod tests {
    use unmoor_graph::DType;

    use super::*;

    #[test]
    fn any_file_of_a_checkpoint_gives_its_prefix() {
        for name in [
            "m.ckpt-5",
            "m.ckpt-5.META",
            "m.ckpt-5.index",
            "m.ckpt-5.data-00001-of-00002",
            "m.ckpt-5-00000-of-00001",
        ] {
            assert_eq!(prefix_of(name), "m.ckpt-5");
        }
        assert_eq!(prefix_of(".meta"), "");
    }

    #[test]
    fn slices_join_across_their_seams_and_a_gap_is_noticed() {
        let whole = Tensor::from_ints(DType::I32, 0..12).reshape(&[3, 4]);
        let columns = |range: Range<usize>| {
            (
                vec![0..3, range.clone()],
                whole.slice(1, range.start, range.len(), 1),
            )
        };
        let slices = vec![columns(3..4), columns(0..1), columns(1..3)];
        let mut variable = Variable {
            data_type: DType::I32.into(),
            shape: vec![3, 4],
            slices,
        };
        assert_eq!(variable.read(&variable.whole()).unwrap().tensor, whole);
        assert_eq!(
            variable.read(&vec![1..2, 2..4]).unwrap().tensor.ints(),
            [6, 7]
        );
        variable.slices.pop();
        assert!(variable.read(&variable.whole()).is_none());
    }
}
