//! Triage: how much an answer may cost.

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};
use terrarium_runner::{Error, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    #[default]
    Low,
    Medium,
    High,
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["low", "medium", "high"][*self as usize])
    }
}

/// What is at stake.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Triage {
    pub impact: Level,
    pub uncertainty: Level,
    /// How hard it is to undo acting on a wrong answer.
    pub irreversibility: Level,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Tier {
    Quick,
    Standard,
    HighRisk,
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["quick", "standard", "high-risk"][*self as usize])
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ceilings {
    /// How many start the first round together. Each later round has one.
    pub children: u32,
    /// Rounds after the first.
    pub rounds: u32,
    /// For each child.
    pub turns: u32,
    pub wall_ms: u64,
    pub research_calls: u32,
}

/// The ceilings that the user set.
#[derive(Clone, Debug, Default)]
pub struct Asked {
    pub children: Option<u32>,
    pub rounds: Option<u32>,
    pub turns: Option<u32>,
    pub wall: Option<Duration>,
    pub research_calls: Option<u32>,
    pub reason: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Budget {
    pub ceilings: Ceilings,
    /// The flags that raised one above the tier's.
    pub raised: Vec<String>,
    pub reason: Option<String>,
}

impl Triage {
    pub(super) fn tier(self) -> Tier {
        match self.impact as u8 + self.uncertainty as u8 + self.irreversibility as u8 {
            ..2 => Tier::Quick,
            2..4 => Tier::Standard,
            _ => Tier::HighRisk,
        }
    }
}

impl Tier {
    pub(super) fn ceilings(self) -> Ceilings {
        let (children, rounds, turns, minutes, research_calls) = match self {
            Self::Quick => (1, 1, 8, 3, 0),
            Self::Standard => (2, 2, 12, 8, 3),
            Self::HighRisk => (4, 4, 20, 20, 8),
        };
        Ceilings { children, rounds, turns, wall_ms: minutes * 60_000, research_calls }
    }
}

impl Budget {
    pub(super) fn of(tier: Tier, asked: &Asked) -> Result<Self> {
        let usual = tier.ceilings();
        let ceilings = Ceilings {
            children: asked.children.unwrap_or(usual.children),
            rounds: asked.rounds.unwrap_or(usual.rounds),
            turns: asked.turns.unwrap_or(usual.turns),
            wall_ms: asked.wall.map_or(usual.wall_ms, |wall| wall.as_millis().min(1 << 52) as u64),
            research_calls: asked.research_calls.unwrap_or(usual.research_calls),
        };
        let flags = [
            ("--children", ceilings.children > usual.children),
            ("--rounds", ceilings.rounds > usual.rounds),
            ("--max-turns", ceilings.turns > usual.turns),
            ("--max-time", ceilings.wall_ms > usual.wall_ms),
            ("--research-calls", ceilings.research_calls > usual.research_calls),
        ];
        let raised: Vec<_> = flags.iter().filter(|flag| flag.1).map(|flag| flag.0.to_owned()).collect();
        let reason = asked.reason.clone().filter(|reason| !reason.trim().is_empty());
        if !raised.is_empty() && reason.is_none() {
            return Err(Error::input(format!("{} would go above the {tier} tier", raised.join(" and ")))
                .hint("say why with --reason, or what is at stake with --impact and --uncertainty"));
        }
        Ok(Self { ceilings, raised, reason })
    }
}
