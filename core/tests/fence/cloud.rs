//! A cloud that answers from the past, refuses and throttles.

use std::time::Duration;

use fastrand::Rng;
use lastcall_core::fence::{ReadError, VmReport};

use crate::machine::Machine;
use crate::world::Weather;

pub fn read(
    time: u64,
    machine: &Machine,
    weather: &Weather,
    random: &mut Rng,
) -> Result<VmReport, ReadError> {
    if random.f64() < weather.cloud_errors {
        let wait = Duration::from_secs(random.u64(1..40));
        let retry_after = random.bool().then_some(wait);
        return Err(ReadError {
            message: retry_after.map_or("403", |_| "429").into(),
            retry_after,
        });
    }
    // Each answer has its own age, so a later one can be older than an earlier one.
    let then = time.checked_sub(random.u64(..=weather.stalest_answer));
    let vm = then.and_then(|then| machine.report(then)).cloned();
    Ok(vm.map_or(VmReport::Missing, VmReport::Found))
}
