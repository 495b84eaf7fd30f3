//! From observations to outputs, for each family of algorithms.

use unmoor_graph::{DType, Tensor};
use unmoor_model::ops::Reduction;
use unmoor_model::{Code, Expr, Finding, Port};

use crate::advice::EXPORT_GRAPH;
use crate::algorithm::Family;
use crate::network::{Built, CONTRIB, LAYERS, Network, OWN, numbered};
use crate::normalise::Normalisation;
use crate::saved::Agent;
use crate::space::Space;

type Outputs<'b> = Result<Vec<(&'static str, Expr<'b>)>, Finding>;

/// The scope in which a family's observations first meet weights.
pub(crate) fn first_scope(family: Family) -> &'static str {
    match family {
        Family::ActorCritic | Family::Acer => "model",
        Family::Dqn => "deepq/model/action_value",
        Family::Sac | Family::Td3 | Family::Ddpg => "model/pi",
    }
}

/// The name of a deterministic actor's last layer.
pub(crate) fn actor_output(family: Family) -> &'static str {
    if family == Family::Ddpg {
        "model/pi/pi"
    } else {
        "model/pi/dense"
    }
}

pub(crate) fn build(
    agent: &Agent,
    net: &mut Network,
    normalisation: Option<&Normalisation>,
) -> Result<Vec<Port>, Finding> {
    let family = agent.algorithm.family;
    let settings = &agent.settings;
    let scope = first_scope(family);
    let (dtype, shape) = settings.observations.sample();
    let mut obs = net.input("obs", dtype, &shape)?;
    if let Some(normalisation) = normalisation {
        obs = normalisation.apply(obs, &settings.observations)?;
    }
    net.b.enter("input", "Observation");
    obs = settings
        .observations
        .encode(obs, net.has(&format!("{scope}/c1")));
    if family == Family::Ddpg {
        obs = ddpg_observations(agent, net, obs)?;
    }
    let features = net.features(obs, scope)?;
    let outputs = match family {
        Family::ActorCritic | Family::Acer => {
            actor_critic(net, features, &settings.actions, family)?
        }
        Family::Dqn => dqn(net, features, &settings.actions)?,
        Family::Sac | Family::Td3 | Family::Ddpg => {
            actor(net, features, &settings.actions, family)?
        }
    };
    Ok(outputs
        .into_iter()
        .map(|(name, value)| Port::new(name, value))
        .collect())
}

/// The hidden layers `{prefix}0`, `{prefix}1` and so on.
fn tower<'b>(net: &mut Network<'b>, mut x: Expr<'b>, prefix: &str) -> Built<'b> {
    let mut depth = 0;
    while net.has(&format!("{prefix}{depth}")) {
        x = net.hidden(x, &format!("{prefix}{depth}"), OWN, None)?;
        depth += 1;
    }
    Ok(x)
}

fn actor_critic<'b>(
    net: &mut Network<'b>,
    mut x: Expr<'b>,
    actions: &Space,
    family: Family,
) -> Outputs<'b> {
    const LSTM: &str = "model/lstm1";
    // Without net_arch, the layers before an LSTM have the names that those after it have with one.
    if let Some(dense) = net.position("model/pi_fc0")
        && let Some(lstm) = net.position(LSTM)
        && dense < lstm
    {
        x = tower(net, x, "model/pi_fc")?;
    }
    // The shared layers are numbered by their place in net_arch, where the LSTM takes one too.
    let mut new_state = None;
    for layer in (0..).map(|depth| format!("model/shared_fc{depth}")) {
        if net.has(&layer) {
            x = net.hidden(x, &layer, OWN, None)?;
        } else if new_state.is_none() && net.has(LSTM) {
            let [output, state] = net.lstm(x, LSTM)?;
            x = output;
            new_state = Some(state);
        } else {
            break;
        }
    }
    let latent = tower(net, x, "model/pi_fc")?;
    let for_value = tower(net, x, "model/vf_fc")?;
    let value = net
        .dense(for_value, "model/vf", OWN, Some(1))?
        .squeeze(&[1]);
    let scores = net.dense(latent, "model/pi", OWN, Some(actions.width()))?;
    let mut outputs = distribution(net, scores, actions)?;
    if family != Family::Acer {
        outputs.push(("value", value));
    }
    outputs.extend(new_state.map(|state| ("new_state", state)));
    net.discard("model/q");
    net.check_all_taken("model")?;
    Ok(outputs)
}

/// The most likely action, and the distribution that it comes from.
fn distribution<'b>(net: &mut Network<'b>, scores: Expr<'b>, actions: &Space) -> Outputs<'b> {
    let b = net.b;
    b.enter("output", "Distribution");
    let (action, probabilities) = match actions {
        Space::Discrete(_) => (scores.argmax(1), scores.softmax(1)),
        Space::MultiDiscrete(counts) => {
            let sizes: Vec<_> = counts.iter().map(|&count| count as i64).collect();
            let parts = scores.split(1, sizes.len(), Some(b.ints(&sizes)));
            let (modes, odds): (Vec<_>, Vec<_>) = parts
                .iter()
                .map(|part| (part.argmax(1), part.softmax(1)))
                .unzip();
            (b.stack(&modes, 1), b.concat(&odds, 1))
        }
        Space::MultiBinary(_) => (
            scores.sigmoid().greater(0.5).cast(DType::F32),
            scores.sigmoid(),
        ),
        Space::Box { .. } => {
            let [low, high] = bounds(net, actions)?;
            let std = net
                .weight("model/pi/logstd", &[1, actions.width()])?
                .exp()
                .broadcast(scores.shape());
            return Ok(vec![
                ("action", scores.clamp(low, high)),
                ("action_mean", scores),
                ("action_std", std),
            ]);
        }
    };
    Ok(vec![("action", action), ("action_proba", probabilities)])
}

fn bounds<'b>(net: &Network<'b>, actions: &Space) -> Result<[Expr<'b>; 2], Finding> {
    match actions {
        Space::Box { low, high, .. } if low.shape().len() == 1 => {
            Ok([low, high].map(|bound| net.b.constant(bound.cast(DType::F32))))
        }
        _ => Err(net
            .policy
            .misfit("the action space must be a Box with one axis")),
    }
}

/// One stream of a Q network: hidden layers, then a plain one with so many units.
fn stream<'b>(net: &mut Network<'b>, mut x: Expr<'b>, scope: &str, units: usize) -> Built<'b> {
    let name = |kind: &str, depth| numbered(&format!("{scope}/{kind}"), depth);
    let mut depth = 0;
    while net.has(&name("fully_connected", depth + 1)) {
        x = net.hidden(
            x,
            &name("fully_connected", depth),
            CONTRIB,
            Some(&name("LayerNorm", depth)),
        )?;
        depth += 1;
    }
    net.dense(x, &name("fully_connected", depth), CONTRIB, Some(units))
}

fn dqn<'b>(net: &mut Network<'b>, features: Expr<'b>, actions: &Space) -> Outputs<'b> {
    const STATE: &str = "deepq/model/state_value";
    let &Space::Discrete(count) = actions else {
        return Err(net.policy.misfit("the action space must be Discrete"));
    };
    let mut q_values = stream(net, features, first_scope(Family::Dqn), count)?;
    if net.has(STATE) {
        let state_value = stream(net, features, STATE, 1)?;
        net.b.enter("deepq/model", "Dueling");
        q_values = state_value + (q_values - q_values.reduce(Reduction::Mean, &[1], true));
    }
    net.check_all_taken("deepq/model")?;
    net.b.enter("output", "Greedy");
    Ok(vec![("action", q_values.argmax(1)), ("q_values", q_values)])
}

fn actor<'b>(
    net: &mut Network<'b>,
    mut x: Expr<'b>,
    actions: &Space,
    family: Family,
) -> Outputs<'b> {
    for depth in 0.. {
        let layer = format!("model/pi/fc{depth}");
        if !net.has(&layer) {
            break;
        }
        x = net.hidden(
            x,
            &layer,
            LAYERS,
            Some(&numbered("model/pi/LayerNorm", depth)),
        )?;
    }
    let squashed = net
        .dense(x, actor_output(family), LAYERS, Some(actions.width()))?
        .tanh();
    if family == Family::Sac {
        net.discard("model/pi/dense_1");
    }
    net.check_all_taken("model/pi")?;
    net.b.enter("output", "Rescale");
    let [low, high] = bounds(net, actions)?;
    Ok(vec![(
        "action",
        low + (squashed + 1.0) * ((high - low) * 0.5),
    )])
}

/// DDPG may normalise observations itself, and always clips them.
fn ddpg_observations<'b>(agent: &Agent, net: &mut Network<'b>, mut obs: Expr<'b>) -> Built<'b> {
    const SCOPE: &str = "input/obs_rms";
    net.b.enter(SCOPE, "Normalise");
    if agent.settings.is_on("normalize_observations") {
        if !net.has(SCOPE) {
            let cause = "the agent normalises observations, but its version of Stable Baselines \
                did not save the statistics";
            return Err(Finding::new(
                Code::MissingWeights,
                cause,
                "Train it again with a later Stable Baselines.",
            ));
        }
        let (_, shape) = agent.settings.observations.sample();
        let count = net.take(&format!("{SCOPE}/count"), &[])?.floats()[0];
        let mut average = |name: &str| {
            let sums = net.take(&format!("{SCOPE}/{name}"), &shape)?.floats();
            Ok::<Vec<_>, Finding>(sums.into_iter().map(|sum| (sum / count) as f32).collect())
        };
        let means = average("runningsum")?;
        let squares = average("runningsumsq")?;
        let stds = means
            .iter()
            .zip(squares)
            .map(|(mean, square)| (square - mean * mean).max(0.01).sqrt())
            .collect();
        let [mean, std] = [means, stds].map(|numbers: Vec<f32>| {
            let numbers: Vec<_> = numbers.into_iter().map(f64::from).collect();
            net.b
                .constant(Tensor::from_floats(DType::F32, &numbers).reshape(&shape))
        });
        obs = (obs - mean) / std;
    }
    let range = agent.settings.get("observation_range");
    let (low, high) = range[0].as_f64().zip(range[1].as_f64()).ok_or_else(|| {
        let cause = "observation_range is not a pair of numbers";
        Finding::new(Code::UnsupportedOption, cause, EXPORT_GRAPH)
    })?;
    Ok(obs.clamp(low, high))
}
