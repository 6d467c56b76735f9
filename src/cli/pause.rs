//! `lastcall pause`, which the chart's placeholder pods run, so that they need no second image.

use anyhow::Context;

use super::Verdict;
use crate::os::signals::Listener;

pub async fn run() -> anyhow::Result<Verdict> {
    let mut signals = Listener::new().context("cannot listen for signals")?;
    signals.next().await;
    Ok(Verdict::Fine)
}
