//! Rings when a cgroup empties. Where it cannot, as on cgroup v1, it stays silent.

use std::path::Path;

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;

/// An inotify descriptor reads like a pipe, and that spares the unsafe code of `AsyncFd`.
#[derive(Default)]
pub struct Bell(Option<Receiver>);

impl Bell {
    pub fn listen_to(&mut self, cgroup: &Path) {
        if self.0.is_none() {
            let fd = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).ok();
            self.0 = fd.and_then(|fd| Receiver::from_owned_fd_unchecked(fd).ok());
        }
        if let Some(fd) = &self.0 {
            let _ = inotify::add_watch(fd, cgroup.join("cgroup.events"), WatchFlags::MODIFY);
        }
    }

    pub async fn rung(&mut self) {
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
    async fn rings_once_for_a_change() {
        let cgroup = tempfile::TempDir::new().unwrap();
        let events = cgroup.path().join("cgroup.events");
        std::fs::write(&events, "populated 1\n").unwrap();
        let mut bell = Bell::default();
        bell.listen_to(Path::new("/no/such/cgroup"));
        bell.listen_to(cgroup.path());
        let mut rings = async |ms| {
            timeout(Duration::from_millis(ms), bell.rung())
                .await
                .is_ok()
        };
        assert!(!rings(20).await);
        std::fs::write(&events, "populated 0\n").unwrap();
        assert!(rings(60_000).await);
        assert!(!rings(20).await);
    }
}
