//! What the policy's class and `policy_kwargs` say that the weights do not.

use std::fmt::Display;

use serde_json::Value as Json;
use unmoor_model::ops::Unary;
use unmoor_model::{Code, Expr, Finding, Padding, list_names, suggest};

use crate::advice::EXPORT_GRAPH;
use crate::algorithm::Family;
use crate::settings::{Settings, global};

type Activation = for<'b> fn(Expr<'b>) -> Expr<'b>;

/// By their names in TensorFlow.
const ACTIVATIONS: &[(&str, Activation)] = &[
    ("tanh", |x| x.tanh()),
    ("relu", |x| x.relu()),
    ("relu6", |x| x.clamp(0.0, 6.0)),
    ("leaky_relu", |x| x.unary(Unary::LeakyRelu(0.2.into()))),
    ("elu", |x| x.unary(Unary::Elu(1.0.into()))),
    ("selu", |x| x.unary(Unary::Selu)),
    ("sigmoid", |x| x.sigmoid()),
    ("softplus", |x| x.unary(Unary::Softplus)),
    ("softsign", |x| x.unary(Unary::Softsign)),
    ("swish", |x| x * x.sigmoid()),
    ("identity", |x| x),
    ("linear", |x| x),
];

/// Arguments whose whole effect shows in the weights, or only in training.
const SEEN_IN_WEIGHTS: [&str; 8] = [
    "layers",
    "net_arch",
    "n_lstm",
    "layer_norm",
    "dueling",
    "feature_extraction",
    "one_dim_bias",
    "reg_weight",
];

pub(crate) struct Policy {
    /// Whether the class is the user's own, so that its arguments need not tell the truth.
    pub is_custom: bool,
    pub activation: Activation,
    pub padding: Padding,
    pub arguments: Json,
}

impl Policy {
    pub fn of(settings: &Settings, family: Family, given: Option<&str>) -> Result<Self, Finding> {
        let class = global(settings.get("policy"));
        let arguments = settings.get("policy_kwargs").clone();
        let is_custom = !class.is_some_and(|class| class.starts_with("stable_baselines."));
        if !(arguments.is_null() || arguments.is_object()) {
            return Err(Finding::new(
                Code::CustomCode,
                "policy_kwargs is not a dict",
                EXPORT_GRAPH,
            ));
        }
        let stored = match arguments.get("act_fun") {
            _ if is_custom => Err(format!("the policy is a custom class{}", named(class))),
            None if matches!(family, Family::ActorCritic | Family::Acer) => Ok("tanh"),
            None => Ok("relu"),
            Some(function) => global(function)
                .and_then(tensorflow_activation)
                .ok_or_else(|| {
                    format!(
                        "act_fun is a function that unmoor does not know{}",
                        named(global(function))
                    )
                }),
        };
        Ok(Self {
            is_custom,
            activation: choose(stored, given)?,
            padding: checked_padding(&arguments)?,
            arguments,
        })
    }

    /// The finding for weights that are not those of a known policy.
    pub fn misfit(&self, cause: impl Display) -> Finding {
        if self.is_custom {
            let cause = format!("the custom policy builds layers of its own: {cause}");
            return Finding::new(Code::CustomCode, cause, EXPORT_GRAPH);
        }
        let advice = "Check that the agent loads, and save it again.";
        Finding::new(Code::WeightsDoNotFit, cause, advice)
    }
}

/// The padding of the convolutions, if all arguments are understood.
fn checked_padding(arguments: &Json) -> Result<Padding, Finding> {
    let mut padding = Padding::Valid;
    for (key, value) in arguments.as_object().into_iter().flatten() {
        let is_nature =
            |name: &str| name.starts_with("stable_baselines.") && name.ends_with(".nature_cnn");
        match (&**key, value.as_str()) {
            ("act_fun", _) | ("pad", Some("VALID")) | ("data_format", Some("NHWC")) => {}
            ("pad", Some("SAME")) => padding = Padding::Same,
            ("cnn_extractor", _) if global(value).is_some_and(is_nature) => {}
            ("cnn_extractor", _) => {
                let cause = "the policy's cnn_extractor is Python code, which unmoor does not run";
                return Err(Finding::new(Code::CustomCode, cause, EXPORT_GRAPH));
            }
            _ if SEEN_IN_WEIGHTS.contains(&&**key) => {}
            _ => {
                let cause = format!(
                    "unmoor does not know what policy_kwargs[{key:?}] does with this value"
                );
                return Err(Finding::new(Code::UnsupportedOption, cause, EXPORT_GRAPH));
            }
        }
    }
    Ok(padding)
}

fn named(name: Option<&str>) -> String {
    name.map_or_else(String::new, |name| format!(" ({})", name.escape_debug()))
}

fn tensorflow_activation(dotted: &str) -> Option<&str> {
    let top = dotted.split('.').next()?;
    let name = dotted.rsplit('.').next()?;
    let is_known = ACTIVATIONS.iter().any(|(known, _)| *known == name);
    (is_known && matches!(top, "tensorflow" | "tensorflow_core" | "keras")).then_some(name)
}

/// The activation that the file states or, where it says why it cannot, the one that the user
/// gives.
fn choose(stored: Result<&str, String>, given: Option<&str>) -> Result<Activation, Finding> {
    let names = || ACTIVATIONS.iter().map(|(name, _)| *name);
    let invalid = |cause: String, advice: String| {
        Finding::new(Code::InvalidOption, cause, advice).at("--activation")
    };
    // `tf.nn.relu` is what users find in their code.
    let given = given.map(|given| {
        let name = given.rsplit('.').next().unwrap_or(given);
        name.trim().to_lowercase().replace('-', "_")
    });
    let name = match (stored, given.as_deref()) {
        (Ok(stored), Some(given)) if stored != given => {
            let cause = format!("the agent's activation is {stored}, not {given}");
            return Err(invalid(cause, "Leave --activation out.".into()));
        }
        (Ok(name), _) | (_, Some(name)) => name,
        (Err(why), None) => {
            let advice = format!(
                "Pass --activation with the act_fun in that code, one of: {}. If it sets none, \
                 the default is relu for DQN, SAC, TD3 and DDPG, and tanh for the rest.",
                list_names(names())
            );
            return Err(Finding::new(
                Code::CustomCode,
                format!("{why}, so its activation exists only as code"),
                advice,
            ));
        }
    };
    ACTIVATIONS
        .iter()
        .find(|(known, _)| *known == name)
        .map(|&(_, activation)| activation)
        .ok_or_else(|| {
            let advice = format!(
                "{}Pass one of: {}.",
                suggest(name, names()),
                list_names(names())
            );
            invalid(
                format!("'{name}' is not an activation that unmoor knows"),
                advice,
            )
        })
}
