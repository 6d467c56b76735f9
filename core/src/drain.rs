//! Every decision of the agent. No I/O and no clock: time is an argument.
//!
//! Feed a [`Machine`] each [`Input`] as it happens, then call [`Machine::poll`], perform the
//! [`Action`]s that it returns, and poll again after the next input or at the time it names.

mod event;
mod io;
mod item;
mod machine;
mod notices;
pub mod plan;
mod pod;
mod preview;
mod report;
mod run;
mod schedule;
mod task;
mod time;
mod view;
mod volumes;

pub use event::{Event, EventStatus, Events, vm_name_in};
pub use io::{Action, Answer, EventFate, Exit, Input, News, Shutdown, Stop, WriteError};
pub use machine::{Identity, Machine, Mode};
pub use pod::{Budget, Pod, PodState, Role, Selection};
pub use report::{LeftAlone, Report, Row};
pub use task::{Task, TaskKind, tasks};
pub use time::{Moment, Now, Step};
