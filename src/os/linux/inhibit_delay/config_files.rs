//! Reads logind's config files in logind's own order, and writes lastcall's drop-in.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use crate::blocking::with_timeout;
use crate::os::facts::{Assignment, DROP_IN};

/// Of two files with one name, the one in the earlier directory hides the other.
const DIRECTORIES: [&str; 4] = ["/etc", "/run", "/usr/local/lib", "/usr/lib"];
const MAX_FILE_BYTES: usize = 64 * 1024;

/// The files under `root` that set the limit, in the order that logind reads them. The last wins.
pub async fn assignments(root: &Path) -> Vec<Assignment> {
    let root = root.to_owned();
    with_timeout(move || read_all(&root))
        .await
        .unwrap_or_default()
}

fn read_all(root: &Path) -> Vec<Assignment> {
    let systemd = DIRECTORIES.map(|directory| Path::new(directory).join("systemd"));
    let main = systemd
        .iter()
        .map(|directory| directory.join("logind.conf"))
        .find(|file| under(root, file).exists());
    let mut drop_ins = BTreeMap::<OsString, PathBuf>::new();
    for directory in systemd.map(|directory| directory.join("logind.conf.d")) {
        let entries = fs::read_dir(under(root, &directory)).into_iter().flatten();
        for name in entries.flatten().map(|entry| entry.file_name()) {
            let bytes = name.as_encoded_bytes();
            if bytes.ends_with(b".conf") && !bytes.starts_with(b".") {
                let file = directory.join(&name);
                drop_ins.entry(name).or_insert(file);
            }
        }
    }
    let read = |file: PathBuf| {
        let path = Some(under(root, &file)).filter(|path| path.is_file())?;
        let bytes = crate::files::read_file(&path, MAX_FILE_BYTES).ok()??;
        let limit = limit_in(&lastcall_core::decode::decode_lossy(&bytes))?;
        Some(Assignment { file, limit })
    };
    main.into_iter()
        .chain(drop_ins.into_values())
        .filter_map(read)
        .collect()
}

/// Writes the drop-in under `root`. The limit is rounded up to whole seconds.
pub(super) async fn write_drop_in(root: &Path, limit: Duration) -> io::Result<()> {
    let path = under(root, Path::new(DROP_IN));
    let written = with_timeout(move || write(&path, limit)).await;
    written.unwrap_or_else(|| Err(io::ErrorKind::TimedOut.into()))
}

fn write(path: &Path, limit: Duration) -> io::Result<()> {
    let value = match u64::try_from(limit.as_micros()) {
        Ok(u64::MAX) | Err(_) => "infinity".into(),
        Ok(micros) => micros.div_ceil(1_000_000).to_string(),
    };
    let text = format!("# For lastcall's shutdownDelay.\n[Login]\nInhibitDelayMaxSec={value}\n");
    let draft = path.with_extension("new");
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(&draft, text)?;
    fs::rename(draft, path)
}

fn under(root: &Path, file: &Path) -> PathBuf {
    root.join(file.strip_prefix("/").unwrap_or(file))
}

/// Finds the last valid assignment in `[Login]`. Invalid lines are skipped, as logind skips them.
fn limit_in(text: &str) -> Option<Duration> {
    let lines = text.lines().map(str::trim);
    let lines: Vec<_> = lines.filter(|line| !line.starts_with(['#', ';'])).collect();
    let mut section = "";
    let mut limit = None;
    let joined = lines.join("\n").replace("\\\n", " ");
    for line in joined.lines() {
        if line.starts_with('[') {
            section = line;
        } else if let Some((key, value)) = line.split_once('=')
            && section == "[Login]"
            && key.trim() == "InhibitDelayMaxSec"
        {
            limit = time_span(value.trim()).or(limit);
        }
    }
    limit
}

/// Parses a time span of systemd.time(7), such as `90`, `1min 30s` or `infinity`.
fn time_span(text: &str) -> Option<Duration> {
    if text == "infinity" {
        return Some(Duration::from_micros(u64::MAX));
    }
    let mut rest = text;
    let mut total = None::<Duration>;
    while !rest.is_empty() {
        let after = rest.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        let number: f64 = rest.strip_suffix(after)?.parse().ok()?;
        let after = after.trim_start();
        rest = after.trim_start_matches(char::is_alphabetic);
        let seconds = match after.strip_suffix(rest)? {
            "us" | "usec" | "µs" | "μs" => 1e-6,
            "ms" | "msec" => 1e-3,
            "" | "s" | "sec" | "second" | "seconds" => 1.0,
            "m" | "min" | "minute" | "minutes" => 60.0,
            "h" | "hr" | "hour" | "hours" => 3_600.0,
            "d" | "day" | "days" => 86_400.0,
            "w" | "week" | "weeks" => 604_800.0,
            "M" | "month" | "months" => 2_629_800.0,
            "y" | "year" | "years" => 31_557_600.0,
            _ => return None,
        };
        let part = Duration::try_from_secs_f64(number * seconds).ok()?;
        total = Some(total.unwrap_or_default().checked_add(part)?);
        rest = rest.trim_start();
    }
    total.filter(|total| total.as_micros() < u64::MAX.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn put(root: &Path, file: &str, seconds: u64) {
        write(&root.join(file), Duration::from_secs(seconds)).unwrap();
    }

    #[test]
    fn spans_are_read_as_systemd_reads_them() {
        for text in ["90", "90s", "1min 30s", "1m30", "1.5 minutes", "90000ms"] {
            assert_eq!(time_span(text), Some(Duration::from_secs(90)), "{text}");
        }
        for text in [
            "",
            "soon",
            "-5",
            "5 parsecs",
            "1.2.3",
            "30 # why",
            "999999999999y",
        ] {
            assert_eq!(time_span(text), None, "{text}");
        }
    }

    #[test]
    fn the_last_valid_line_of_the_login_section_counts() {
        let text = "InhibitDelayMaxSec=1\r\n[Login]\r\nInhibitDelayMaxSec=2\r\n InhibitDelayMaxSec = \\\r\n\
            # why\r\n3\r\n#InhibitDelayMaxSec=4\r\nInhibitDelayMaxSec=soon\r\n[Other]\r\nInhibitDelayMaxSec=5";
        assert_eq!(limit_in(text), Some(Duration::from_secs(3)));
    }

    #[test]
    fn names_decide_the_order_and_directories_only_break_ties() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        put(root, "etc/systemd/logind.conf", 1);
        put(root, "usr/lib/systemd/logind.conf", 9);
        put(root, "usr/lib/systemd/logind.conf.d/unattended.conf", 3);
        put(root, "etc/systemd/logind.conf.d/99-kubelet.conf", 2);
        put(root, "usr/lib/systemd/logind.conf.d/99-kubelet.conf", 9);
        put(root, "etc/systemd/logind.conf.d/x.conf.bak", 9);
        put(root, "usr/lib/systemd/logind.conf.d/z-masked.conf", 9);
        let mask = root.join("etc/systemd/logind.conf.d/z-masked.conf");
        std::os::unix::fs::symlink("/dev/null", mask).unwrap();

        let found = read_all(root);
        let limits: Vec<_> = found.iter().map(|a| a.limit.as_secs()).collect();
        assert_eq!(limits, [1, 2, 3]);
        let last = "/usr/lib/systemd/logind.conf.d/unattended.conf";
        assert_eq!(found[2].file, Path::new(last));
    }

    proptest::proptest! {
        #[test]
        fn no_value_panics(value in "[0-9. a-zµ\\\\\n-]{0,30}") {
            limit_in(&format!("[Login]\nInhibitDelayMaxSec={value}"));
        }
    }
}
