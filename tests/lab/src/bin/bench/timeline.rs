//! Draws one drain: the load balancer, and each pod from its SIGTERM to its exit.

use serde::{Deserialize, Serialize};

use crate::svg::{AMBER, BLUE, BOLD, END, GREEN, INK, MIDDLE, PURPLE, RED, Svg};

const WIDTH: f64 = 880.0;
const AXIS: (f64, f64) = (170.0, 850.0);
const TOP: f64 = 66.0;
const ROW: f64 = 28.0;

/// Times are seconds since the event appeared in IMDS.
#[derive(Deserialize, Serialize)]
pub struct Timeline {
    pub marked: f64,
    pub acked: f64,
    pub deadline: f64,
    /// In the order of the phases.
    pub lanes: Vec<Lane>,
    pub requests: String,
}

#[derive(Deserialize, Serialize)]
pub struct Lane {
    pub name: String,
    pub phase: String,
    pub sigterm: f64,
    /// Absent if it was killed.
    pub exit: Option<f64>,
}

pub fn draw(drain: &Timeline) -> String {
    let mut svg = Svg::default();
    let x = |time: f64| AXIS.0 + (AXIS.1 - AXIS.0) * time / drain.deadline;
    let bottom = TOP + ROW * (drain.lanes.len() as f64 + 0.5);
    let clean = drain.lanes.iter().filter(|l| l.exit.is_some()).count();
    let title = format!(
        "A Spot eviction in the lab: {clean} of {} pods exited cleanly, and {}",
        drain.lanes.len(),
        drain.requests
    );
    svg.text((8.0, 12.0), INK, BOLD, &title);
    for second in (0..=drain.deadline as u32).step_by(5) {
        svg.rule(x(second.into()), (TOP - 16.0, bottom), INK, 0.2);
        svg.text(
            (x(second.into()), bottom + 14.0),
            INK,
            MIDDLE,
            &format!("{second} s"),
        );
    }
    for (time, style, label) in [
        (0.0, "", "Azure gives notice"),
        (drain.deadline, END, "The VM is gone"),
    ] {
        svg.rule(x(time), (TOP - 34.0, bottom), RED, 1.0);
        let gap = if style == END { -6.0 } else { 6.0 };
        svg.text((x(time) + gap, TOP - 26.0), RED, style, label);
    }

    // A thin line while it is in service, and a bar while it leaves.
    let lane = |svg: &mut Svg, y, name: &str, (from, to), colour, note: String| {
        svg.text((AXIS.0 - 10.0, y), INK, END, name);
        svg.bar((x(0.0), x(from)), y, 2.0, colour, 0.6);
        svg.bar((x(from), x(to)), y, 16.0, colour, 1.0);
        if x(to) + 7.0 * note.len() as f64 > AXIS.1 {
            svg.text((x(from) - 8.0, y - 10.0), INK, END, &note);
        } else {
            svg.text((x(to) + 8.0, y), INK, "", &note);
        }
    };
    let (marked, acked) = (drain.marked, drain.acked);
    let note = format!("node marked at {marked:.1} s, out of the pool at {acked:.1} s");
    lane(&mut svg, TOP, "load balancer", (marked, acked), AMBER, note);
    let (mut colours, mut phase) = ([BLUE, GREEN, PURPLE].into_iter(), ("", INK));
    for (row, pod) in drain.lanes.iter().enumerate() {
        let y = TOP + ROW * (row + 1) as f64;
        if pod.phase != phase.0 {
            phase = (&pod.phase, colours.next().unwrap_or(INK));
            svg.text((8.0, y), phase.1, BOLD, phase.0);
        }
        let note = match pod.exit {
            Some(exit) => format!("SIGTERM at {:.1} s, exit at {exit:.1} s", pod.sigterm),
            None => format!("SIGTERM at {:.1} s, killed", pod.sigterm),
        };
        let span = (pod.sigterm, pod.exit.unwrap_or(drain.deadline));
        lane(&mut svg, y, &pod.name, span, phase.1, note);
    }
    svg.finish(WIDTH, bottom + 28.0, &title)
}
