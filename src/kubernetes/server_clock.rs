//! The cluster's time, for commands that run on a machine whose clock may be wrong.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;

use super::client::{ApiError, Kube};

const TIMEOUT: Duration = Duration::from_secs(10);
/// An HTTP `Date` is rounded down to a whole second.
const RESOLUTION: Duration = Duration::from_secs(1);

/// The API server's clock, to within about a second.
#[derive(Clone, Copy)]
pub struct ServerClock {
    time: Timestamp,
    read_at: Instant,
}

impl ServerClock {
    /// Reads the `Date` header of one reply. Any reply will do, even a refusal. If a proxy has
    /// removed the header, the result is this machine's clock.
    pub async fn read(kube: &Kube) -> Result<Self, ApiError> {
        let mut request = http::Request::new(kube::client::Body::empty());
        *request.uri_mut() = http::Uri::from_static("/version");
        let sent_at = Instant::now();
        let reply = tokio::time::timeout(TIMEOUT, kube.client().send(request))
            .await
            .map_err(|_| ApiError::timed_out(TIMEOUT))??;
        let date = reply.headers().get(http::header::DATE);
        let date =
            date.and_then(|date| DateTimeParser::new().parse_timestamp(date.as_bytes()).ok());
        let local = Timestamp::now();
        Ok(Self {
            time: date.map_or(local, |date| estimate(local, date, sent_at.elapsed())),
            read_at: Instant::now(),
        })
    }

    pub fn now(&self) -> Timestamp {
        self.time
            .checked_add(self.read_at.elapsed())
            .unwrap_or(self.time)
    }
}

/// The time nearest to the local clock that the server's `date` allows. A correct local clock so
/// keeps its fractions of a second.
fn estimate(local: Timestamp, date: Timestamp, round_trip: Duration) -> Timestamp {
    let latest = date.checked_add(RESOLUTION + round_trip).unwrap_or(date);
    local.clamp(date, latest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_local_clock_that_the_reply_contradicts_is_corrected() {
        let at = |millis| Timestamp::from_millisecond(millis).unwrap();
        let corrected = |local| estimate(at(local), at(100_000), Duration::from_millis(50));
        assert_eq!(corrected(100_400), at(100_400));
        assert_eq!(corrected(60_000), at(100_000));
        assert_eq!(corrected(140_000), at(101_050));
    }
}
