use unmoor_formats::Location;

use super::Opened;
use crate::Options;

/// Opens a file, a folder or an unpacked archive, if it is a Keras model.
pub(crate) fn open(_place: &Location, _options: &Options) -> Opened {
    Ok(None)
}
