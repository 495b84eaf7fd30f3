use unmoor_formats::Location;
use unmoor_model::Finding;

use crate::Options;

/// The model file inside a pickle. `None` if the file is no pickle.
pub(crate) fn payload(_file: &Location, _options: &Options) -> Result<Option<Location>, Finding> {
    Ok(None)
}
