//! Colours text when it goes to a terminal.

use std::io::IsTerminal;

/// The value of each style is its ANSI code.
#[derive(Clone, Copy)]
pub enum Style {
    Heading = 1,
    Bad = 31,
    Good = 32,
    Warning = 33,
}

impl Style {
    /// Colours `text` if standard output is a terminal, unless `NO_COLOR` or `TERM=dumb` forbids
    /// it.
    pub fn paint(self, text: &str) -> String {
        let variable = |name| std::env::var_os(name).unwrap_or_default();
        let wanted = variable("NO_COLOR").is_empty() && variable("TERM") != "dumb";
        if wanted && std::io::stdout().is_terminal() {
            format!("\x1b[{}m{text}\x1b[0m", self as u8)
        } else {
            text.to_owned()
        }
    }
}
