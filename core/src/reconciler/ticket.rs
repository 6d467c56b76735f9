//! Numbers for requests, which also tell whether a request was made before or after a mark.

/// Pairs a request with its reply. Later requests have higher tickets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

impl Ticket {
    /// Uses `self` as a counter, and returns the next ticket.
    pub(crate) fn advance(&mut self) -> Self {
        self.0 += 1;
        *self
    }
}
