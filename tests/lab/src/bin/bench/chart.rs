//! Draws lastcall beside its peers, two panels to a row.

use crate::figures::Panel;
use crate::svg::{BLUE, BOLD, END, INK, Svg};

const PANEL: (f64, f64) = (440.0, 108.0);
const LABELS: f64 = 100.0;
const LONGEST_BAR: f64 = 250.0;

pub fn draw(panels: &[Panel]) -> String {
    let mut svg = Svg::default();
    for (index, panel) in panels.iter().enumerate() {
        let left = 8.0 + PANEL.0 * (index % 2) as f64;
        let top = 14.0 + PANEL.1 * (index / 2) as f64;
        svg.text((left, top), INK, BOLD, &panel.title);
        let most = panel
            .bars
            .iter()
            .map(|(_, s)| s.median())
            .fold(f64::EPSILON, f64::max);
        for (row, (name, samples)) in panel.bars.iter().enumerate() {
            let (y, zero) = (top + 24.0 + 21.0 * row as f64, left + LABELS);
            let end = zero + LONGEST_BAR * samples.median() / most;
            let (colour, style, opacity) = match row {
                0 => (BLUE, BOLD, 1.0),
                _ => (INK, "", 0.55),
            };
            svg.text((zero - 8.0, y), colour, END, name);
            svg.bar((zero, end), y, 14.0, colour, opacity);
            svg.text(
                (end + 7.0, y),
                colour,
                style,
                &samples.show(samples.median()),
            );
        }
    }
    let height = PANEL.1 * panels.len().div_ceil(2) as f64;
    svg.finish(PANEL.0 * 2.0, height, "lastcall beside its peers: medians")
}
