//! The algorithms of Stable Baselines 2.

use crate::settings::Settings;

/// Algorithms that differ only in how they train.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Family {
    ActorCritic,
    /// An actor-critic whose value head is never trained.
    Acer,
    Dqn,
    Sac,
    Td3,
    Ddpg,
}

#[derive(Clone, Copy)]
pub(crate) struct Algorithm {
    pub name: &'static str,
    pub family: Family,
}

/// No file names its algorithm. Each has a setting that those after it lack.
const ALGORITHMS: &[(&str, &str, Family)] = &[
    ("prioritized_replay", "DQN", Family::Dqn),
    ("policy_delay", "TD3", Family::Td3),
    ("observation_range", "DDPG", Family::Ddpg),
    ("tau", "SAC", Family::Sac),
    ("replay_ratio", "ACER", Family::Acer),
    ("kfac_clip", "ACKTR", Family::ActorCritic),
    ("max_kl", "TRPO", Family::ActorCritic),
    ("timesteps_per_actorbatch", "PPO1", Family::ActorCritic),
    ("nminibatches", "PPO2", Family::ActorCritic),
    ("vf_coef", "A2C", Family::ActorCritic),
];

impl Algorithm {
    pub fn of(settings: &Settings) -> Option<Self> {
        let &(_, name, family) = ALGORITHMS.iter().find(|(key, ..)| settings.has(key))?;
        Some(Self { name, family })
    }
}
