//! TensorFlow.js, whose graphs are TensorFlow's and whose layers are Keras's.

use unmoor_formats::Location;
use unmoor_formats::tfjs::WebModel;
use unmoor_options::Request;

use super::{Opened, keras};

/// Opens a file, if it is the JSON of such a model.
pub(crate) fn open(place: &Location, request: &Request) -> Opened {
    if !place.is_file() {
        return Ok(None);
    }
    let Some(model) = WebModel::open(place)? else {
        return Ok(None);
    };
    if !unmoor_tensorflow::is_web_graph(&model) {
        return keras::adopt(unmoor_keras::Source::of_web(model), request);
    }
    let graph = unmoor_tensorflow::Source::of_web(model);
    Ok(Some(Box::new(graph.map_err(|finding| finding.at(place))?)))
}
