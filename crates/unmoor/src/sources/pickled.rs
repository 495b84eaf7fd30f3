use unmoor_formats::Location;
use unmoor_formats::pickle::{Payload, Pickle};
use unmoor_model::{Code, Finding, list_names, suggest};
use unmoor_options::Request;

/// The libraries whose pickles people mistake for ours: the top module, the name, and the way out.
const OTHERS: &[(&str, &str, &str)] = &[
    (
        "stable_baselines",
        "Stable Baselines",
        "Pass the file that model.save() wrote. A saved VecNormalize goes with --vec-normalize.",
    ),
    (
        "unmoor",
        "unmoor",
        "Pickle the whole model, and do not pass a buffer_callback, because that leaves the \
            weights out of the file.",
    ),
    ("torch", "PyTorch", "Export it with torch.onnx.export."),
    ("keras", "Keras", SAVE_AGAIN),
    ("tf_keras", "Keras", SAVE_AGAIN),
    ("tensorflow", "TensorFlow", SAVE_AGAIN),
    (
        "scikeras",
        "SciKeras",
        "Fit the estimator before you pickle it.",
    ),
    ("xgboost", "XGBoost", "Convert it with onnxmltools."),
    ("lightgbm", "LightGBM", "Convert it with onnxmltools."),
    ("sklearn", "scikit-learn", "Convert it with skl2onnx."),
];
const SAVE_AGAIN: &str = "If that is a model, unpickle it in the environment that made it, call \
        model.save('model.h5'), and convert that file.";

/// The model file inside a pickle. `None` if the file is no pickle. Unless the request
/// selects a model, the one at `usual_path` is taken, or else the only one.
pub(crate) fn payload(
    file: &Location,
    request: &Request,
    usual_path: Option<&str>,
) -> Result<Option<Location>, Finding> {
    let Some(pickle) = Pickle::parse(file, &file.read()?)? else {
        return Ok(None);
    };
    let payloads = pickle.payloads();
    if payloads.is_empty() {
        return Err(no_model(&pickle).at(file));
    }
    let wanted = request.select().as_deref().or(usual_path);
    let payload = select(&payloads, wanted).map_err(|finding| finding.at(file))?;
    let name = payload.path.replace(['/', '\\'], "_");
    Ok(Some(Location::inside(file, &name, payload.blob())))
}

/// The payload at a path, or the only one below it.
fn select<'a>(payloads: &'a [Payload], wanted: Option<&str>) -> Result<&'a Payload, Finding> {
    if let Some(exact) = payloads
        .iter()
        .find(|payload| Some(&*payload.path) == wanted)
    {
        return Ok(exact);
    }
    // `['models'][0]` is `models.0`.
    let keys = |path: &str| -> Vec<String> {
        path.split(['.', '[', ']', '\'', '"'])
            .filter(|key| !key.is_empty())
            .map(Into::into)
            .collect()
    };
    let start = keys(wanted.unwrap_or_default());
    let below: Vec<_> = payloads
        .iter()
        .filter(|payload| keys(&payload.path).starts_with(&start))
        .collect();
    let paths = || payloads.iter().map(|payload| &*payload.path);
    let advice = format!("Pass --select with one of: {}.", list_names(paths()));
    match (&below[..], wanted) {
        ([only], _) => Ok(only),
        ([], Some(wanted)) => {
            let cause = format!("the pickle holds no model at '{wanted}'");
            Err(Finding::new(
                Code::UnknownName,
                cause,
                suggest(wanted, paths()) + &advice,
            ))
        }
        _ => Err(Finding::new(
            Code::SeveralModels,
            format!("the pickle holds {} models", payloads.len()),
            advice,
        )),
    }
}

fn no_model(pickle: &Pickle) -> Finding {
    let position = |global: &str| {
        OTHERS
            .iter()
            .position(|(module, ..)| global.split('.').next() == Some(module))
    };
    let known = pickle
        .globals()
        .filter_map(|global| Some((position(&global)?, global)))
        .min_by_key(|(at, _)| *at);
    let what = pickle.root().describe();
    let mut held = what.clone();
    let mut advice = "Pickle the whole model, or pass the file that model.save() wrote.";
    if let Some((position, global)) = known {
        let (_, library, way_out) = OTHERS[position];
        if !what.ends_with(&global) {
            held += &format!(" with a {}", global.escape_debug());
        }
        held += &format!(" from {library}");
        advice = way_out;
    }
    let cause = format!("the pickle holds {held}, and no saved Keras model or agent");
    Finding::new(Code::NotAModel, cause, advice)
}
