//! The conditions of a pod by which the agent takes it out of its Services' endpoints.

/// The readiness gate that a pod may declare, so that the kubelet itself keeps it unready.
pub const GATE: &str = "lastcall/serving";
/// The reason on a condition that the agent has set to `False`.
pub const WITHDRAWN: &str = "WithdrawnByLastcall";

/// What a pod's conditions say of the agent's writes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Readiness {
    pub gate: Gate,
    /// `Ready` is `False` by the agent's word alone: the pod's containers are ready.
    pub made_unready: bool,
}

impl Readiness {
    pub fn is_withdrawn(self) -> bool {
        self.made_unready || self.gate == Gate::Closed
    }
}

/// The state of [`GATE`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Gate {
    #[default]
    Undeclared,
    /// The pod declares the gate, and cannot be Ready until the agent has opened it.
    Unset,
    Open,
    Closed,
}

/// A request to change one pod's conditions.
#[derive(Clone, Debug, PartialEq)]
pub struct ReadinessWrite {
    pub uid: String,
    pub namespace: String,
    pub name: String,
    pub change: Change,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// Sets `Ready` to `False`, which lasts until the kubelet's next write.
    MakeUnready,
    /// Takes back [`Change::MakeUnready`].
    MakeReady,
    /// Sets the gate to `False`, and `Ready` too, so as not to wait for the kubelet.
    CloseGate,
    /// Sets the gate to `True`, and leaves `Ready` to the kubelet.
    OpenGate,
}
