//! A TensorFlow.js model: a JSON file with the topology, and shards that hold the weights.

use serde_json::Value;
use unmoor_graph::{Blob, DType, Tensor, element_count};

use crate::{Error, Location, Result};

/// A model whose files are open.
pub struct WebModel {
    /// All that the JSON file holds.
    pub json: Value,
    /// The weights, by name. A complex one has a last axis for its two parts.
    pub weights: Vec<(String, Tensor)>,
    /// The JSON file, and then the shards.
    pub files: Vec<Location>,
}

/// The shards of one group, which are read as if they were joined.
struct Shards {
    /// What is left of them, the next one last.
    rest: Vec<Blob>,
}

impl Shards {
    /// The next bytes, in a piece from each shard that they lie in.
    fn pieces(&mut self, mut length: usize) -> Option<Vec<Blob>> {
        let mut pieces = Vec::new();
        while length > 0 {
            let shard = self.rest.pop()?;
            let taken = length.min(shard.len());
            pieces.push(shard.part(0, taken as u64)?);
            let rest = shard.part(taken as u64, (shard.len() - taken) as u64);
            self.rest.extend(rest.filter(|rest| !rest.is_empty()));
            length -= taken;
        }
        Some(pieces)
    }

    fn joined(&mut self, length: usize) -> Option<Vec<u8>> {
        let pieces = self.pieces(length)?;
        Some(Vec::from_iter(pieces.iter().map(|piece| &piece[..])).concat())
    }

    fn numbers(&mut self, dtype: DType, count: usize) -> Option<Tensor> {
        let pieces = self.pieces(count * dtype.width())?;
        let vector = |piece: &Blob| {
            Tensor::from_bytes(dtype, vec![piece.len() / dtype.width()], piece.clone())
        };
        let parts: Option<Vec<_>> = pieces.iter().map(vector).collect();
        match parts.as_deref() {
            Some([whole]) => Some(whole.clone()),
            Some(parts @ [_, ..]) => Some(Tensor::concat(parts, 0)),
            // A shard ends inside a number.
            _ => {
                let bytes = Vec::from_iter(pieces.iter().map(|piece| &piece[..])).concat();
                vector(&bytes.into())
            }
        }
    }

    fn strings(&mut self, count: usize) -> Option<Tensor> {
        let string = |_| {
            let length = u32::from_le_bytes(self.joined(4)?.try_into().ok()?);
            Some(self.joined(length as usize)?.into())
        };
        let strings = (0..count).map(string).collect::<Option<_>>()?;
        Some(Tensor::from_strings(strings))
    }
}

fn dtype(name: &Value) -> Option<DType> {
    Some(match name.as_str()? {
        "float32" | "complex64" => DType::F32,
        "float16" => DType::F16,
        "int32" => DType::I32,
        "uint8" => DType::U8,
        "uint16" => DType::U16,
        "bool" => DType::Bool,
        "string" => DType::Str,
        _ => return None,
    })
}

/// What the integers of a quantised weight stand for.
fn restored(integers: &Tensor, quantisation: &Value, dtype: DType) -> Option<Tensor> {
    let scale = quantisation["scale"].as_f64()?;
    let least = quantisation["min"].as_f64()?;
    let mut numbers = integers.floats();
    for number in &mut numbers {
        *number = *number * scale + least;
        if dtype.is_integer() {
            *number = (*number + 0.5).floor();
        }
    }
    Some(Tensor::from_floats(dtype, &numbers))
}

/// The next weight, if the shards have enough bytes and its entry is valid.
fn weight(entry: &Value, shards: &mut Shards) -> Option<Tensor> {
    let size = |size: &Value| usize::try_from(size.as_u64()?).ok();
    let sizes = entry["shape"].as_array()?.iter().map(size);
    let mut shape: Vec<usize> = sizes.collect::<Option<_>>()?;
    if entry["dtype"] == "complex64" {
        shape.push(2);
    }
    let count = element_count(&shape).filter(|_| shape.len() < unmoor_graph::Fact::MAX_RANK)?;
    let own = dtype(&entry["dtype"])?;
    let quantisation = &entry["quantization"];
    let vector = match dtype(&quantisation["dtype"]) {
        _ if own == DType::Str => shards.strings(count)?,
        None if quantisation.is_null() => shards.numbers(own, count)?,
        Some(DType::F16) => shards.numbers(DType::F16, count)?.cast(own),
        Some(stored @ (DType::U8 | DType::U16)) => {
            restored(&shards.numbers(stored, count)?, quantisation, own)?
        }
        _ => return None,
    };
    Some(vector.reshape(&shape))
}

/// Whether some text names a topology, as the JSON file of such a model does.
fn may_be_model(text: &[u8]) -> bool {
    let has_key = || memchr::memmem::find(text, b"\"modelTopology\"").is_some();
    text.trim_ascii_start().starts_with(b"{") && has_key()
}

impl WebModel {
    /// Opens a file and its shards, if it is the JSON of a TensorFlow.js model.
    pub fn open(place: &Location) -> Result<Option<Self>> {
        let blob = place.read()?;
        let text = blob.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&blob);
        if !may_be_model(text) {
            return Ok(None);
        }
        let text =
            crate::json::replace_specials(text, ["\"NaN\"", "\"Infinity\"", "\"-Infinity\""]);
        let unreadable =
            |cause| Error::damaged(place, format!("the model's JSON cannot be read: {cause}"));
        let json: Value = serde_json::from_slice(&text).map_err(unreadable)?;
        if !json["modelTopology"].is_object() {
            return Ok(None);
        }
        let mut model = Self {
            json: Value::Null,
            weights: Vec::new(),
            files: vec![place.clone()],
        };
        for group in json["weightsManifest"].as_array().into_iter().flatten() {
            model.add_group(place, group)?;
        }
        Ok(Some(Self { json, ..model }))
    }

    fn open_shard(&mut self, place: &Location, path: &str) -> Result<Blob> {
        let folder = place.parent();
        if path.starts_with('/') || path.contains("://") || path.split('/').any(|step| step == "..")
        {
            let cause =
                format!("the weights file '{path:.200}' does not lie in the model's folder");
            return Err(Error::damaged(place, cause));
        }
        let Some(shard) = folder.child(path).filter(Location::is_file) else {
            let place = format!("{folder}/{path:.200}");
            return Err(Error::MissingShard { place });
        };
        // Otherwise a small file could list one large shard without end.
        let is_same = |file: &Location| file.path() == shard.path();
        if self.files.iter().any(is_same) {
            return Err(Error::damaged(
                place,
                format!("the weights manifest lists '{path}' twice"),
            ));
        }
        self.files.push(shard.clone());
        shard.read()
    }

    fn add_group(&mut self, place: &Location, group: &Value) -> Result<()> {
        let mut rest = Vec::new();
        for path in group["paths"].as_array().into_iter().flatten() {
            rest.push(self.open_shard(place, path.as_str().unwrap_or_default())?);
        }
        rest.retain(|shard| !shard.is_empty());
        rest.reverse();
        let mut shards = Shards { rest };
        for entry in group["weights"].as_array().into_iter().flatten() {
            let name = entry["name"].as_str().unwrap_or_default();
            let Some(tensor) = weight(entry, &mut shards) else {
                let cause = format!(
                    "the weights files end before '{name:.200}', or its entry in the manifest is \
                     invalid"
                );
                return Err(Error::damaged(place, cause));
            };
            self.weights.push((name.to_owned(), tensor));
        }
        // Shards of another export, or ones whose line ends were changed, would give wrong weights.
        let surplus: usize = shards.rest.iter().map(|shard| shard.len()).sum();
        if surplus > 0 {
            let cause =
                format!("the weights files hold {surplus} bytes more than the manifest lists");
            return Err(Error::damaged(place, cause));
        }
        Ok(())
    }
}
