//! Wakes a task when a cgroup empties. Where that is not possible, as on cgroup v1, it never wakes.

use std::path::Path;

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;

/// An inotify descriptor, opened at the first watch. It is read as a pipe, which avoids the unsafe
/// code that `AsyncFd` would need.
#[derive(Default)]
pub struct Inotify(Option<Receiver>);

impl Inotify {
    /// Watches the cgroup's `cgroup.events`. Errors are ignored, since the caller also polls.
    pub fn watch(&mut self, cgroup: &Path) {
        if self.0.is_none() {
            let fd = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).ok();
            self.0 = fd.and_then(|fd| Receiver::from_owned_fd_unchecked(fd).ok());
        }
        if let Some(fd) = &self.0 {
            let _ = inotify::add_watch(fd, cgroup.join("cgroup.events"), WatchFlags::MODIFY);
        }
    }

    /// Waits until any watched cgroup changes.
    pub async fn changed(&mut self) {
        if let Some(fd) = &mut self.0
            && fd.read(&mut [0; 4096]).await.is_ok()
        {
            return;
        }
        std::future::pending().await
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::timeout;

    use super::*;

    #[tokio::test]
    async fn wakes_once_for_a_change() {
        let cgroup = tempfile::TempDir::new().unwrap();
        let events = cgroup.path().join("cgroup.events");
        std::fs::write(&events, "populated 1\n").unwrap();
        let mut inotify = Inotify::default();
        inotify.watch(Path::new("/no/such/cgroup"));
        inotify.watch(cgroup.path());
        let mut wakes = async |ms| {
            timeout(Duration::from_millis(ms), inotify.changed())
                .await
                .is_ok()
        };
        assert!(!wakes(20).await);
        std::fs::write(&events, "populated 0\n").unwrap();
        assert!(wakes(60_000).await);
        assert!(!wakes(20).await);
    }
}
