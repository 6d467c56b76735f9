//! What a measure yields, and how it is printed.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::timeline::Timeline;

#[derive(Default, Deserialize, Serialize)]
pub struct Figures {
    pub rows: Vec<Row>,
    pub notes: Vec<String>,
    pub panels: Vec<Panel>,
    pub timeline: Option<Timeline>,
}

impl Figures {
    pub fn extend(&mut self, other: Self) {
        self.rows.extend(other.rows);
        self.notes.extend(other.notes);
        self.panels.extend(other.panels);
        self.timeline = other.timeline.or(self.timeline.take());
    }
}

#[derive(Deserialize, Serialize)]
pub struct Row {
    pub measure: String,
    pub lastcall: String,
    pub peers: String,
    pub target: String,
    pub met: bool,
}

impl Row {
    /// A row with no peer, whose worst sample may be `most`.
    pub fn at_most(measure: impl Into<String>, samples: &Samples, most: f64) -> Self {
        Self {
            measure: measure.into(),
            lastcall: samples.to_string(),
            peers: String::new(),
            target: format!("{most}{}", samples.unit.suffix()),
            met: samples.max() <= most,
        }
    }
}

/// One part of the chart. The first bar is lastcall's.
#[derive(Deserialize, Serialize)]
pub struct Panel {
    pub title: String,
    pub bars: Vec<(String, Samples)>,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
pub enum Unit {
    Seconds,
    Millis,
    Mebibytes,
    Millicores,
    Count,
}

impl Unit {
    fn suffix(self) -> &'static str {
        match self {
            Self::Seconds => " s",
            Self::Millis => " ms",
            Self::Mebibytes => " MiB",
            Self::Millicores => " millicores",
            Self::Count => "",
        }
    }
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Samples {
    unit: Unit,
    sorted: Vec<f64>,
}

impl Samples {
    pub fn new(unit: Unit) -> Self {
        let sorted = Vec::new();
        Self { unit, sorted }
    }

    pub fn add(&mut self, value: f64) {
        let place = self.sorted.partition_point(|known| *known < value);
        self.sorted.insert(place, value);
    }

    pub fn add_time(&mut self, time: Duration) {
        self.add(match self.unit {
            Unit::Millis => time.as_secs_f64() * 1000.0,
            _ => time.as_secs_f64(),
        });
    }

    pub fn later_by(&self, time: Duration) -> Self {
        let mut shift = Self::new(self.unit);
        shift.add_time(time);
        let sorted = self.sorted.iter().map(|it| it + shift.max()).collect();
        Self { sorted, ..shift }
    }

    pub fn count(&self) -> usize {
        self.sorted.len()
    }

    /// By nearest rank.
    pub fn percentile(&self, percent: usize) -> f64 {
        self.sorted[(self.count() * percent).div_ceil(100).max(1) - 1]
    }

    pub fn median(&self) -> f64 {
        f64::midpoint(self.percentile(50), self.sorted[self.count() / 2])
    }

    pub fn min(&self) -> f64 {
        self.percentile(0)
    }

    pub fn max(&self) -> f64 {
        self.percentile(100)
    }

    fn number(&self, value: f64) -> String {
        let decimals = match self.unit {
            Unit::Count => 0,
            _ if value >= 100.0 => 0,
            Unit::Seconds | Unit::Millicores if value < 10.0 => 2,
            _ => 1,
        };
        format!("{value:.decimals$}")
    }

    /// `value` with this unit.
    pub fn show(&self, value: f64) -> String {
        self.number(value) + self.unit.suffix()
    }
}

/// The median, and the range where there is more than one sample.
impl std::fmt::Display for Samples {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.show(self.median()))?;
        if self.count() > 1 {
            let [min, max] = [self.min(), self.max()].map(|value| self.number(value));
            write!(f, " ({min} to {max})")?;
        }
        Ok(())
    }
}

/// The entry with the lowest median.
pub fn best<T, S: AsRef<Samples>>(entries: &[(T, S)]) -> &(T, S) {
    entries
        .iter()
        .min_by(|a, b| a.1.as_ref().median().total_cmp(&b.1.as_ref().median()))
        .expect("a peer")
}

/// In Markdown.
pub fn table(rows: &[Row]) -> String {
    let mut text =
        String::from("| Measure | lastcall | Peers | Target | Result |\n|---|---|---|---|---|\n");
    for row in rows {
        let verdict = if row.met { "met" } else { "**missed**" };
        let cells = [
            &row.measure,
            &row.lastcall,
            &row.peers,
            &row.target,
            verdict,
        ];
        text.push_str(&format!("| {} |\n", cells.join(" | ")));
    }
    text
}
