//! The parts from which the Python package builds a live Keras 3 model.

use std::collections::BTreeMap;
use std::path::Path;

use unmoor_graph::{Blob, DType, Tensor};
use unmoor_keras::version::Version;
use unmoor_model::{Code, Finding};
use unmoor_options::{Error, Options, Request, Severity, to_findings};
use unmoor_upgrade::{Purpose, changes_for, upgrade};

use crate::call::{self, Refusal};
use crate::open_model::OpenModel;

/// An array's path, type, shape and bytes.
type Array = (String, String, Vec<usize>, Vec<u8>);

/// What the Python package builds a live model from. It may change in any release.
#[doc(hidden)]
#[derive(Default)]
pub struct KerasParts {
    /// For a `.keras` file of Keras 3, its members. The model's other parts are then empty.
    pub members: Vec<(String, Blob)>,
    pub config: String,
    pub arrays: Vec<Array>,
    pub owners: Vec<Option<usize>>,
    pub warnings: Vec<unmoor_options::Finding>,
}

/// Reads the model at a path, or the one in `bytes`, for which the path is only a name in messages.
/// `release` is that of the installed Keras. With `rewrites`, even a `.keras` file of Keras 3 is
/// taken apart.
#[doc(hidden)]
pub fn keras_parts(
    path: &Path,
    bytes: Option<Vec<u8>>,
    options: &Options,
    supplied: BTreeMap<String, bool>,
    release: (u32, u32),
    rewrites: bool,
) -> Result<KerasParts, Error> {
    call::run(path, options, |request| {
        let model = match bytes {
            Some(bytes) => OpenModel::in_memory(path, bytes, request)?,
            None => OpenModel::on_disk(path, request)?,
        };
        let mut parts = read_parts(&model, request, supplied, release, rewrites)?;
        model.check_unchanged()?;
        let unread = request.unread(|_| true);
        parts
            .warnings
            .extend(to_findings(Severity::Warning, unread));
        Ok(parts)
    })
}

fn read_parts(
    model: &OpenModel,
    request: &Request,
    supplied: BTreeMap<String, bool>,
    release: (u32, u32),
    rewrites: bool,
) -> Result<KerasParts, Refusal> {
    let keras = model.source.as_keras(request)?;
    let source = keras.source();
    let mut parts = KerasParts::default();
    let members = source.keras_3_members(|name| supplied.contains_key(name))?;
    let purpose = Purpose::Live(supplied, Version(release.0, release.1));
    if let Some(files) = members
        && !rewrites
    {
        parts.warnings = to_findings(
            Severity::Warning,
            Vec::from_iter(changes_for(source, &purpose)),
        );
        for (name, file) in files {
            parts.members.push((name, file.read()?));
        }
        return Ok(parts);
    }
    let (upgraded, _) = upgrade(source, request, &purpose).map_err(Refusal)?;
    for (path, array) in upgraded.arrays {
        parts.arrays.push(read_array(path, array)?);
    }
    keras.verify()?;
    parts.config = upgraded.config;
    parts.owners = upgraded.owners;
    parts.warnings = to_findings(Severity::Warning, upgraded.warnings);
    Ok(parts)
}

fn read_array(path: String, array: Tensor) -> Result<Array, Finding> {
    let array = match array.dtype() {
        DType::Str => {
            let cause = "this weight holds text, which Keras 3 does not allow";
            let advice = "Load the model with tf-keras.";
            return Err(Finding::new(Code::UnsupportedLayer, cause, advice).at(path));
        }
        // NumPy has no bfloat16, and Keras casts what it is given.
        DType::BF16 => array.cast(DType::F32),
        _ => array,
    };
    let dtype = array.dtype().to_string();
    Ok((path, dtype, array.shape().to_vec(), array.to_bytes()))
}
