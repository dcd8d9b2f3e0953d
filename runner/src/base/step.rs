//! The steps of a run.

use terrarium_policies::Stage;

/// The programs that a run may have, in their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    BaselineSetup,
    /// The proof, on the input.
    Baseline,
    Setup,
    Child,
    ProofSetup,
    Proof,
}

impl Step {
    pub(crate) const ALL: [Self; 6] =
        [Self::BaselineSetup, Self::Baseline, Self::Setup, Self::Child, Self::ProofSetup, Self::Proof];

    pub fn name(self) -> &'static str {
        match self {
            Self::BaselineSetup => "baseline-setup",
            Self::Baseline => "baseline",
            Self::Setup => "setup",
            Self::Child => "child",
            Self::ProofSetup => "proof-setup",
            Self::Proof => "proof",
        }
    }

    /// Whose grants it runs under.
    pub fn stage(self) -> Stage {
        match self {
            Self::BaselineSetup | Self::Setup | Self::ProofSetup => Stage::Setup,
            Self::Child => Stage::Child,
            Self::Baseline | Self::Proof => Stage::Proof,
        }
    }

    /// The run of `setup` that comes before it.
    pub(crate) fn setup(self) -> Self {
        match self {
            Self::Baseline => Self::BaselineSetup,
            Self::Proof => Self::ProofSetup,
            _ => Self::Setup,
        }
    }
}
