//! HDF5 files, as far as models use them: groups, text attributes and numeric arrays. Links to
//! other files are never followed.

mod chunks;
mod write;

use std::collections::{BTreeMap, HashSet};
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use hdf5_reader::group::Group;
use hdf5_reader::messages::HdfMessage;
use hdf5_reader::messages::layout::DataLayout;
use hdf5_reader::{ByteOrder, Dataset, Datatype, Hdf5File, OpenOptions};
use unmoor_graph::{Blob, DType, Tensor};
pub use write::write;

use crate::spool::Spool;
use crate::{Error, Location, Result, magic};

/// How deep groups may nest.
const MAX_DEPTH: usize = 200;
/// Arrays that are compressed, or not stored at all, may come to this many times the file's size,
/// or to `FREE_BYTES` if that is more.
const MAX_RATIO: usize = 200;
const FREE_BYTES: usize = 128 << 20;
/// The headers of groups lie between the arrays, so listing them makes much of a file resident.
/// The pages of a file above this size are given back after every few groups.
const MAX_LISTED_AT_ONCE: usize = 32 << 20;
const GROUPS_PER_RELEASE: usize = 64;

/// An open file. Paths have no leading slash, and a backslash in a name counts as a slash.
pub struct Hdf5 {
    place: String,
    blob: Blob,
    file: Hdf5File,
    groups: BTreeMap<String, Group>,
    datasets: BTreeMap<String, Dataset>,
    spool: Spool,
}

/// Runs a step of the decoder, which bytes from anywhere must not bring down.
fn decoded<T, E: Display>(
    place: &str,
    step: impl FnOnce() -> std::result::Result<T, E>,
) -> Result<T> {
    let damaged =
        |cause: &dyn Display| Error::damaged(place, format!("the HDF5 file is corrupt: {cause}"));
    catch_unwind(AssertUnwindSafe(step))
        .map_err(|_| damaged(&"its structure cannot be decoded"))?
        .map_err(|e| damaged(&e))
}

impl Hdf5 {
    /// Lists the groups and arrays, but for those in the top-level groups `skipped`. `None` if the
    /// bytes are not HDF5.
    pub fn open(place: &Location, blob: Blob, skipped: &[&str]) -> Result<Option<Self>> {
        if !blob.starts_with(magic::HDF5) {
            return Ok(None);
        }
        let place = place.to_string();
        // Each chunk is read once, so a cache would only take memory.
        let options = OpenOptions {
            chunk_cache_bytes: 0,
            ..OpenOptions::default()
        };
        let file = decoded(&place, || Hdf5File::from_owner(blob.bytes(), options))?;
        let length = blob.len() as u64;
        let expected = file.superblock().eof_address;
        if length < expected {
            let cause =
                format!("the HDF5 file is cut short: it has {length} of its {expected} bytes");
            return Err(Error::damaged(place, cause));
        }
        let mut pending = vec![(String::new(), 0, decoded(&place, || file.root_group())?)];
        let mut groups = BTreeMap::new();
        let mut datasets = BTreeMap::new();
        let mut seen = HashSet::new();
        while let Some((path, depth, group)) = pending.pop() {
            if depth > MAX_DEPTH || !seen.insert(group.address()) {
                let cause =
                    format!("the HDF5 file's groups form a loop, or nest over {MAX_DEPTH} deep");
                return Err(Error::damaged(place, cause));
            }
            let below = |name: &str| match &*path {
                "" => name.replace('\\', "/"),
                _ => format!("{path}/{}", name.replace('\\', "/")),
            };
            let (children, arrays) = decoded(&place, || group.members())?;
            datasets.extend(arrays.into_iter().map(|array| (below(array.name()), array)));
            let wanted = children
                .into_iter()
                .filter(|child| depth > 0 || !skipped.contains(&child.name()));
            pending.extend(wanted.map(|child| (below(child.name()), depth + 1, child)));
            groups.insert(path, group);
            if blob.len() > MAX_LISTED_AT_ONCE && groups.len() % GROUPS_PER_RELEASE == 0 {
                blob.release(0..blob.len());
            }
        }
        let opened = Self {
            place,
            blob,
            file,
            groups,
            datasets,
            spool: Spool::default(),
        };
        opened.check_size()?;
        opened.blob.release(0..opened.blob.len());
        Ok(Some(opened))
    }

    fn check_size(&self) -> Result<()> {
        let sizes = self
            .datasets
            .values()
            .map(|dataset| dataset.raw_byte_len().unwrap_or(usize::MAX));
        if sizes.fold(0, usize::saturating_add)
            <= FREE_BYTES.max(self.blob.len().saturating_mul(MAX_RATIO))
        {
            return Ok(());
        }
        let cause =
            format!("the arrays would unpack to over {MAX_RATIO} times the size of the file");
        Err(Error::TooLarge {
            place: self.place.clone(),
            cause,
            advice: "If you trust the file, save it again without compression.",
        })
    }

    /// Whether there is such a group.
    pub fn has_group(&self, path: &str) -> bool {
        self.groups.contains_key(path)
    }

    /// Whether a group has a backslash in its name, as some that were written on Windows do.
    pub fn has_backslashes(&self) -> bool {
        self.groups
            .values()
            .any(|group| group.name().contains('\\'))
    }

    /// The paths of all arrays, sorted.
    pub fn arrays(&self) -> impl Iterator<Item = &str> {
        self.datasets.keys().map(String::as_str)
    }

    /// The attributes of a group that are texts or lists of texts. An empty list of any type is
    /// one.
    pub fn texts(&self, group: &str) -> Result<BTreeMap<String, Vec<String>>> {
        let Some(group) = self.groups.get(group) else {
            return Ok(BTreeMap::new());
        };
        let mut texts = BTreeMap::new();
        for attribute in decoded(&self.place, || group.attributes())? {
            let list = match attribute.datatype {
                _ if attribute.shape.contains(&0) => Vec::new(),
                Datatype::String { .. } | Datatype::VarLen { .. } => {
                    decoded(&self.place, || attribute.read_strings())?
                }
                _ => continue,
            };
            texts.insert(attribute.name, list);
        }
        Ok(texts)
    }

    /// The elements of an array that does not lie in the file as a tensor has them.
    fn decode(&self, dataset: &Dataset, dtype: DType, order: ByteOrder) -> Result<Blob> {
        if order == ByteOrder::LittleEndian
            && let Some(joined) = self.join_chunks(dataset, dtype)?
        {
            return Ok(joined);
        }
        let mut bytes = decoded(&self.place, || dataset.read_raw_bytes())?;
        if order == ByteOrder::BigEndian {
            bytes.chunks_mut(dtype.width()).for_each(<[u8]>::reverse);
        }
        self.blob.release(0..self.blob.len());
        Ok(bytes.into())
    }

    /// An array, which is mapped unless it is small and had to be decoded. `None` if there is no
    /// such array of numbers or texts.
    pub fn array(&self, path: &str) -> Result<Option<Tensor>> {
        let Some(dataset) = self.datasets.get(path) else {
            return Ok(None);
        };
        if matches!(
            dataset.dtype(),
            Datatype::String { .. } | Datatype::VarLen { .. }
        ) {
            let texts = decoded(&self.place, || dataset.read_strings())?;
            return Ok(Some(Tensor::from_strings(
                texts.into_iter().map(Into::into).collect(),
            )));
        }
        let Some((dtype, order)) = element_type(dataset) else {
            return Ok(None);
        };
        let damaged = |cause| Error::damaged(&self.place, format!("the array '{path}' {cause}"));
        let header = decoded(&self.place, || {
            self.file.get_or_parse_header(dataset.address())
        })?;
        let mut stored = None;
        for message in &header.messages {
            match message {
                HdfMessage::ExternalFiles(_) => {
                    return Err(damaged(
                        "is stored in another file, which unmoor does not read",
                    ));
                }
                HdfMessage::DataLayout(message) => {
                    if let DataLayout::Contiguous { address, size } = message.layout
                        && size > 0
                        && order == ByteOrder::LittleEndian
                    {
                        stored = Some((address, size));
                    }
                }
                _ => {}
            }
        }
        let bytes = match stored {
            Some((address, size)) => self
                .blob
                .part(address, size)
                .ok_or_else(|| damaged("lies past the end of the file"))?,
            None => self.decode(dataset, dtype, order)?,
        };
        let shape = dataset.shape().iter().map(|&size| size as usize).collect();
        Tensor::from_bytes(dtype, shape, bytes)
            .map(Some)
            .ok_or_else(|| damaged("has data that does not fit its shape"))
    }
}

fn element_type(dataset: &Dataset) -> Option<(DType, ByteOrder)> {
    use DType::*;
    let of_width =
        |types: &[DType], size: usize| types.iter().copied().find(|dtype| dtype.width() == size);
    match *dataset.dtype() {
        Datatype::FloatingPoint {
            size, byte_order, ..
        } => Some((of_width(&[F16, F32, F64], size as usize)?, byte_order)),
        Datatype::FixedPoint {
            size,
            signed,
            byte_order,
            ..
        } => {
            let types = if signed {
                [I8, I16, I32, I64]
            } else {
                [U8, U16, U32, U64]
            };
            Some((of_width(&types, size as usize)?, byte_order))
        }
        // This is how h5py stores truths.
        Datatype::Enum { ref base, .. }
            if matches!(**base, Datatype::FixedPoint { size: 1, .. }) =>
        {
            Some((I8, ByteOrder::LittleEndian))
        }
        // HDF5 has no bfloat16, so h5py stores it as raw bytes.
        Datatype::Opaque { size: 2, .. } => Some((BF16, ByteOrder::LittleEndian)),
        _ => None,
    }
}
