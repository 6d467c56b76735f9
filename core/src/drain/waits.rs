//! How a held pod's wait is shown: in the notice's progress, in the log, in an Event and in metrics.

use super::holds::Hold;
use crate::protocol::{HoldReason, PodAdvice, WaitReason};

pub fn reason(hold: Hold, advice: PodAdvice) -> WaitReason {
    match (hold, advice.hold) {
        (Hold::Advisory | Hold::Replacement, Some(HoldReason::NoRoom)) => WaitReason::NoRoom,
        (Hold::Advisory, _) => WaitReason::Advisory,
        (Hold::Replacement, Some(HoldReason::Paced)) => WaitReason::Paced,
        (Hold::Replacement, Some(HoldReason::Undecided)) => WaitReason::FirstAnswer,
        (Hold::Replacement, _) => WaitReason::Replacement,
        (Hold::StopLate, _) => WaitReason::StopLate,
        (Hold::Ack, _) => WaitReason::Ack,
        (Hold::Deregistration, _) => WaitReason::Deregistration,
        (Hold::Unmount, _) => WaitReason::Unmount,
        (Hold::FirstAnswer, _) => WaitReason::FirstAnswer,
    }
}
