//! Up to version 2.5, parameters were saved as a bare list. Their names follow from their order and
//! shapes.

use itertools::Itertools;
use serde_json::Value as Json;
use unmoor_graph::{DType, Tensor};
use unmoor_model::{Code, Finding};

use crate::algorithm::Family;
use crate::heads::{actor_output, first_scope};
use crate::network::{CONTRIB, LAYERS, OWN, Spelling, numbered};
use crate::policy::Policy;
use crate::saved::Agent;
use crate::space::Space;

const LSTM_NAMES: [&str; 9] = ["wx", "wh", "b", "gx", "bx", "gh", "bh", "gc", "bc"];
const CNN_NAMES: [&str; 4] = ["c1", "c2", "c3", "fc1"];

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// A kernel and a bias, and then perhaps a layer norm's beta and gamma.
    Dense,
    Conv,
    Lstm,
}

/// The arrays of one layer.
struct Layer<'a> {
    kind: Kind,
    arrays: &'a [Tensor],
    inputs: usize,
    outputs: usize,
}

/// Groups arrays into layers, passing over those that start none.
fn layers(mut rest: &[Tensor]) -> Vec<Layer<'_>> {
    let mut layers = Vec::new();
    while !rest.is_empty() {
        let (kind, count, inputs, outputs) =
            match rest.iter().take(9).map(Tensor::shape).collect_vec()[..] {
                [&[_, _, inputs, outputs], _, ..] => (Kind::Conv, 2, inputs, outputs),
                [&[inputs, gates], &[units, _], [_], ref more @ ..] if gates == 4 * units => {
                    let is_normalised =
                        more.len() == 6 && more.iter().all(|shape| shape.len() == 1);
                    (Kind::Lstm, if is_normalised { 9 } else { 3 }, inputs, units)
                }
                [&[inputs, outputs], [_], [_], [_], ..] => (Kind::Dense, 4, inputs, outputs),
                [&[inputs, outputs], [_], ..] => (Kind::Dense, 2, inputs, outputs),
                _ => {
                    rest = &rest[1..];
                    continue;
                }
            };
        layers.push(Layer {
            kind,
            arrays: &rest[..count],
            inputs,
            outputs,
        });
        rest = &rest[count..];
    }
    layers
}

/// How many layers of each kind the arrays make, critics and target networks included.
pub(crate) fn count_layers(tensors: &[Tensor]) -> impl Iterator<Item = (&'static str, usize)> {
    let name = |layer: &Layer| match layer.kind {
        Kind::Dense => "Dense",
        Kind::Conv => "Conv2D",
        Kind::Lstm => "LSTM",
    };
    layers(tensors).iter().map(name).counts().into_iter()
}

struct Namer<'a> {
    agent: &'a Agent,
    policy: &'a Policy,
    named: Vec<(String, Tensor)>,
}

/// Names the parameters that inference reads.
pub(crate) fn name(
    agent: &Agent,
    policy: &Policy,
    tensors: &[Tensor],
) -> Result<Vec<(String, Tensor)>, Finding> {
    let family = agent.algorithm.family;
    let settings = &agent.settings;
    let mut namer = Namer {
        agent,
        policy,
        named: Vec::new(),
    };
    let (statistics, mut arrays): (Vec<_>, Vec<_>) = tensors
        .iter()
        .cloned()
        .partition(|t| t.dtype() == DType::F64);
    namer.add(
        "input/obs_rms",
        &["runningsum", "runningsumsq", "count"],
        &statistics,
    );
    arrays.retain(|array| !array.shape().is_empty());

    // Copies of the network follow it: TRPO's old policy, and DQN's target and noisy networks.
    let copies = match family {
        Family::Dqn if settings.is_on("param_noise") => &[4, 2][..],
        Family::Dqn => &[2],
        _ if agent.algorithm.name == "TRPO" => &[2],
        _ => &[],
    };
    let shapes = arrays.iter().map(Tensor::shape).collect_vec();
    let period = copies
        .iter()
        .find(|&&n| shapes.len() >= n && shapes.chunks(shapes.len() / n).all_equal());
    arrays.truncate(arrays.len() / period.unwrap_or(&1));

    let is_actor_critic = matches!(family, Family::ActorCritic | Family::Acer);
    if is_actor_critic && matches!(settings.actions, Space::Box { .. }) && arrays.len() >= 3 {
        namer.add("model/pi", &["logstd"], &[arrays.remove(arrays.len() - 3)]);
    }
    let all = layers(&arrays);
    if all.is_empty() || all.iter().map(|layer| layer.arrays.len()).sum::<usize>() != arrays.len() {
        return Err(namer.unknown());
    }
    let cnn_length = match all[0].kind {
        Kind::Conv => CNN_NAMES.len().min(all.len()),
        _ => 0,
    };
    let (cnn, rest) = all.split_at(cnn_length);
    for (layer, name) in cnn.iter().zip(CNN_NAMES) {
        namer.dense(&format!("{}/{name}", first_scope(family)), OWN, "", layer);
    }
    let width = cnn
        .last()
        .map_or(settings.observations.width(), |layer| layer.outputs);
    match family {
        Family::ActorCritic | Family::Acer => namer.actor_critic(rest, width)?,
        Family::Dqn => namer.dqn(rest, !cnn.is_empty()),
        Family::Sac | Family::Td3 | Family::Ddpg => namer.actor(rest, width)?,
    }
    Ok(namer.named)
}

/// How an actor-critic's hidden layers divide: so many shared, then so many for each head.
#[derive(Clone, Copy)]
struct Towers {
    shared: usize,
    policy: usize,
    value: usize,
}

impl Towers {
    /// The tower (0 for the policy, 1 for the value) and depth of each layer after the shared ones.
    /// The two take turns, except after an LSTM.
    fn order(self, is_recurrent: bool) -> impl Iterator<Item = (usize, usize)> {
        let [policy, value] = [(0, self.policy), (1, self.value)]
            .map(|(tower, count)| (0..count).map(move |depth| (tower, depth)));
        policy.merge_by(value, move |policy, value| {
            is_recurrent || policy.1 <= value.1
        })
    }
}

impl Namer<'_> {
    fn add(&mut self, scope: &str, names: &[&str], arrays: &[Tensor]) {
        self.named.extend(
            names
                .iter()
                .zip(arrays)
                .map(|(name, array)| (format!("{scope}/{name}"), array.clone())),
        );
    }

    /// Names a layer. Where no `norm` is expected, one that is there shows later as left over.
    fn dense(&mut self, scope: &str, spelling: Spelling, norm: &str, layer: &Layer) {
        self.add(scope, &spelling, layer.arrays);
        self.add(
            if norm.is_empty() { scope } else { norm },
            &["beta", "gamma"],
            &layer.arrays[2..],
        );
    }

    fn unknown(&self) -> Finding {
        self.policy
            .misfit("the shapes of the parameters match no policy that unmoor knows")
    }

    /// The one way to read the shapes.
    fn only<T>(&self, mut ways: impl Iterator<Item = T>) -> Result<T, Finding> {
        let first = ways.next().ok_or_else(|| self.unknown())?;
        let cause = "the parameters have no names, and their shapes fit several networks \
                     that the policy's class could build";
        let advice =
            "Load the agent with Stable Baselines 2.10 and save it again, which stores the names.";
        if ways.next().is_some() {
            Err(Finding::new(Code::CustomCode, cause, advice))
        } else {
            Ok(first)
        }
    }

    /// The division that a built-in policy makes of so many layers.
    fn stated_towers(&self, count: usize, is_recurrent: bool) -> Towers {
        let length = |list: &Json| list.as_array().map_or(0, Vec::len);
        match self.policy.arguments["net_arch"].as_array() {
            Some(net_arch) if count > 0 => {
                let shared = net_arch
                    .iter()
                    .take_while(|layer| !layer.is_object())
                    .count();
                let heads = net_arch.get(shared).unwrap_or(&Json::Null);
                Towers {
                    shared,
                    policy: length(&heads["pi"]),
                    value: length(&heads["vf"]),
                }
            }
            _ if is_recurrent => Towers {
                shared: count,
                policy: 0,
                value: 0,
            },
            _ => Towers {
                shared: 0,
                policy: count / 2,
                value: count / 2,
            },
        }
    }

    fn actor_critic(&mut self, layers: &[Layer], width: usize) -> Result<(), Finding> {
        let [hidden @ .., value, policy, _q] = layers else {
            return Err(self.unknown());
        };
        let count = hidden.len();
        let lstm = hidden.iter().rposition(|layer| layer.kind == Kind::Lstm);
        let fits = |towers: &Towers| {
            let Some((shared, rest)) = hidden.split_at_checked(towers.shared) else {
                return false;
            };
            let mut widths = [shared.last().map_or(width, |layer| layer.outputs); 2];
            let follows = |(layer, (tower, _)): (&Layer, (usize, usize))| {
                std::mem::replace(&mut widths[tower], layer.outputs) == layer.inputs
            };
            rest.len() == towers.policy + towers.value
                && lstm.is_none_or(|lstm| lstm < towers.shared)
                && rest.iter().zip(towers.order(lstm.is_some())).all(follows)
                && widths == [policy.inputs, value.inputs]
                && shared
                    .iter()
                    .tuple_windows()
                    .all(|(before, after)| before.outputs == after.inputs)
        };
        let every = (0..=count).flat_map(|shared| {
            (0..=count - shared).map(move |policy| Towers {
                shared,
                policy,
                value: count - shared - policy,
            })
        });
        let towers = if self.policy.is_custom {
            self.only(every.filter(fits))?
        } else {
            let stated = self.stated_towers(count, lstm.is_some());
            self.only([stated].into_iter().filter(fits))?
        };
        let shared = (0..towers.shared).map(|depth| format!("model/shared_fc{depth}"));
        let own = towers
            .order(lstm.is_some())
            .map(|(tower, depth)| format!("model/{}_fc{depth}", ["pi", "vf"][tower]));
        let heads = ["model/vf".into(), "model/pi".into()];
        for (layer, scope) in layers.iter().zip(shared.chain(own).chain(heads)) {
            match layer.kind {
                Kind::Lstm => self.add("model/lstm1", &LSTM_NAMES, layer.arrays),
                _ => self.dense(&scope, OWN, "", layer),
            }
        }
        Ok(())
    }

    fn dqn(&mut self, layers: &[Layer], has_cnn: bool) {
        // After a CNN only the state stream has hidden layers; otherwise the two streams are alike.
        let is_dueling = layers.len() > 1 && layers.last().is_some_and(|last| last.outputs == 1);
        let (actions, state) = layers.split_at(match (is_dueling, has_cnn) {
            (false, _) => layers.len(),
            (true, true) => 1,
            (true, false) => layers.len() / 2,
        });
        for (stream, layers) in [("action_value", actions), ("state_value", state)] {
            for (depth, layer) in layers.iter().enumerate() {
                let name = |kind: &str| numbered(&format!("deepq/model/{stream}/{kind}"), depth);
                self.dense(&name("fully_connected"), CONTRIB, &name("LayerNorm"), layer);
            }
        }
    }

    /// The actor comes first, and ends at a layer with a unit for each action.
    fn actor(&mut self, layers: &[Layer], mut width: usize) -> Result<(), Finding> {
        let stated = self.policy.arguments["layers"]
            .as_array()
            .map_or(2, Vec::len);
        let chain = layers
            .iter()
            .take_while(|layer| std::mem::replace(&mut width, layer.outputs) == layer.inputs);
        let ends = chain.positions(|layer| layer.outputs == self.agent.settings.actions.width());
        let depth = self.only(ends.filter(|&depth| self.policy.is_custom || depth == stated))?;
        for (at, layer) in layers[..depth].iter().enumerate() {
            self.dense(
                &format!("model/pi/fc{at}"),
                LAYERS,
                &numbered("model/pi/LayerNorm", at),
                layer,
            );
        }
        self.dense(
            actor_output(self.agent.algorithm.family),
            LAYERS,
            "",
            &layers[depth],
        );
        Ok(())
    }
}
