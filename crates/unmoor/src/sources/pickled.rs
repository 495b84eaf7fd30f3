use unmoor_formats::Location;
use unmoor_formats::pickle::{Payload, Pickle};
use unmoor_model::{Code, Finding, list_names, suggest};

use crate::Options;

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
        "Pickle the whole model, and without a buffer_callback, which leaves the weights out of the file.",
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
const SAVE_AGAIN: &str =
    "If that is a model, load it where it was made and call model.save('model.h5').";

/// The model file inside a pickle. `None` if the file is no pickle.
pub(crate) fn payload(file: &Location, options: &Options) -> Result<Option<Location>, Finding> {
    let Some(pickle) = Pickle::parse(file, &file.read()?)? else {
        return Ok(None);
    };
    let payloads = pickle.payloads();
    if payloads.is_empty() {
        return Err(no_model(&pickle).at(file));
    }
    let payload = select(&payloads, options.select.as_deref()).map_err(|f| f.at(file))?;
    Ok(Some(Location::inside(
        file,
        &payload.path.replace(['/', '\\'], "_"),
        payload.blob(),
    )))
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
    let (cause, advice) = match known {
        Some((position, global)) => {
            let (_, library, advice) = OTHERS[position];
            let inner = if what.ends_with(&global) {
                String::new()
            } else {
                format!(" with a {}", global.escape_debug())
            };
            (
                format!(
                    "the pickle holds {what}{inner} from {library}, and no saved Keras model or agent"
                ),
                advice,
            )
        }
        None => (
            format!("the pickle holds {what}, and no saved Keras model or agent"),
            "Pickle the whole model, or pass the file that model.save() wrote.",
        ),
    };
    Finding::new(Code::NotAModel, cause, advice)
}
