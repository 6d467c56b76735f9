//! The things that the doctor can find wrong. Their names are released: alerts depend on them.

use serde::Serialize;
use strum::{Display, IntoStaticStr, VariantArray};

/// Findings are reported in this order, so the problems stand before the notes.
/// docs/doctor.md says what each one means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum FindingKind {
    ConfigInvalid,
    ImdsUnreachable,
    VmNameUnknown,
    VmNameMismatch,
    TagIgnored,
    BusUnreachable,
    LockNotHeld,
    DelayTooShort,
    SystemdTooOld,
    ApiUnreachable,
    NodeNotFound,
    PermissionMissing,
    MarkRefused,
    NoController,
    AzureAccessMissing,
    PoolUnwritable,
    WebhookFailing,
    FenceRightsMissing,
    FenceVmUnknown,
    KubeletGracefulShutdown,
    UnitMissing,
    CommandUnrunnable,
    StateUnwritable,
    HostRestartUnheld,
    ServiceMissing,
    TasksIgnored,
    NeedsAzure,
    LabelsRefused,
    GroupUnused,
    AksAutoDrain,
    KarpenterRepair,
    GkeGracefulShutdown,
    Kured,
    PreemptIgnored,
    NothingToStop,
}

impl FindingKind {
    /// The name in reports, logs and the metric's label.
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn severity(self) -> Severity {
        match self {
            Self::HostRestartUnheld
            | Self::ServiceMissing
            | Self::TasksIgnored
            | Self::NeedsAzure
            | Self::GkeGracefulShutdown
            | Self::LabelsRefused
            | Self::GroupUnused
            | Self::AksAutoDrain
            | Self::KarpenterRepair
            | Self::Kured
            | Self::PreemptIgnored
            | Self::NothingToStop => Severity::Note,
            _ => Severity::Problem,
        }
    }
}

/// Whether a finding makes `lastcall doctor` exit with 1.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Severity {
    /// Some drain will be missed or will go wrong.
    Problem,
    /// The finding is worth knowing, but may be intended or have no fix.
    Note,
}

/// One thing that is wrong, and how to fix it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DoctorFinding {
    pub kind: FindingKind,
    pub detail: String,
    pub fix: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_docs_list_every_finding_with_its_severity() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/doctor.md");
        let docs = std::fs::read_to_string(path).unwrap();
        for kind in FindingKind::VARIANTS {
            let row = format!("| `{}` | {} |", kind.name(), kind.severity());
            assert!(docs.contains(&row), "docs/doctor.md lacks {row}");
        }
    }
}
