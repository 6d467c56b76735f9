//! What a rehearsal says of Services and budgets: beforehand, and beside what it measured.

use std::collections::BTreeMap;
use std::time::Duration;

use lastcall_core::forecast::Forecast;
use lastcall_core::text::{printable, span};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::gaps::Gap;
use crate::cli::{plan, report, say};
use crate::kubernetes::Kube;

const FORECAST_TIMEOUT: Duration = Duration::from_secs(60);

/// Says which Services would go dark. A rehearsal needs rights only on Nodes, so it goes on without.
pub async fn predict(kube: &Kube, node: &str, notice: Duration) -> Option<Forecast> {
    let reading = timeout(FORECAST_TIMEOUT, plan::preemption(kube, node, notice)).await;
    let reading = reading.unwrap_or_else(|_| Err(anyhow::anyhow!("the API server is too slow")));
    let (forecast, gaps) = reading.unwrap_or_else(|error| {
        let gap = format!("gaps in Services are neither predicted nor measured: {error:#}");
        (None, vec![gap])
    });
    for gap in &gaps {
        say(&format!("Note: {gap}"));
    }
    let forecast = forecast?;
    for dark in &forecast.dark {
        say(&format!("Warning: {}.", report::dark_service(dark)));
    }
    if forecast.dark.is_empty() && gaps.is_empty() {
        say("No Service is expected to lose its last ready endpoint.");
    }
    Some(forecast)
}

pub struct Impact<'a> {
    pub forecast: Option<&'a Forecast>,
    pub gaps: BTreeMap<String, Gap>,
    /// Why the gaps may be missing or wrong.
    pub doubt: Option<String>,
    /// The pods that a real notice would have deleted in spite of their budgets, and when.
    pub overridden: Vec<(String, Duration)>,
}

impl Impact<'_> {
    fn predicted(&self, service: &str) -> &'static str {
        let mut dark = self.forecast.iter().flat_map(|forecast| &forecast.dark);
        match dark.find(|it| service == format!("{}/{}", it.namespace, it.name)) {
            Some(dark) if dark.cause.is_certain() => "a gap",
            Some(_) => "maybe a gap",
            None => "no gap",
        }
    }

    pub fn text(&self) -> String {
        let mut rows = vec![report::header(&[
            "SERVICE",
            "PREDICTED",
            "NO READY ENDPOINT FOR",
        ])];
        rows.extend(self.gaps.iter().map(|(service, gap)| {
            let open = if gap.is_open() { ", and still" } else { "" };
            let length = span(gap.length()) + open;
            vec![service.clone(), self.predicted(service).into(), length]
        }));
        let mut text = report::further_table(&rows);
        if let Some(doubt) = &self.doubt {
            text += &format!("The gaps may be missing or wrong: {}\n", printable(doubt));
        }
        for (pod, at) in &self.overridden {
            text += &format!(
                "A real notice would have overridden the budget of {}, and deleted it at +{}.\n",
                printable(pod),
                span(*at)
            );
        }
        text
    }

    /// Adds its fields to the rehearsal's result.
    pub fn add_to(&self, result: &mut Value) {
        let gap = |(service, gap): (&String, &Gap)| json!({"service": service, "darkMs": gap.length().as_millis(), "stillDark": gap.is_open()});
        let overridden =
            |(pod, at): &(String, Duration)| json!({"pod": pod, "afterMs": at.as_millis()});
        result["predictedDarkServices"] = json!(self.forecast.map(report::dark_services_json));
        result["gaps"] = self.gaps.iter().map(gap).collect();
        result["gapsInDoubt"] = json!(self.doubt);
        result["wouldOverride"] = self.overridden.iter().map(overridden).collect();
    }
}
