//! The history that an earlier release stored must be read, whatever lies beside it.

use lastcall_core::history::{Summary, read_all};

use crate::fixtures;

#[test]
fn a_stored_record_says_who_was_hurt() {
    let saved = String::from_utf8(fixtures("history").remove(0).1).unwrap();
    let later = saved.replace(r#""v": 1"#, r#""v": 2"#);
    let values = [&*saved, &saved, &later, "", "[]", &saved[..200]];
    let (mut entries, unreadable) = read_all(values.into_iter());
    assert_eq!((entries.len(), unreadable), (1, 4));

    let group = Summary::of(&entries).groups.remove(0);
    assert_eq!(group.pool.as_deref(), Some("spot"));
    assert_eq!(group.median_notice_ms, Some(29_000));
    assert_eq!((group.measured, group.unnoticed), (1, 0));
    assert_eq!(group.longest_dark_ms, 7600);

    assert!(entries[0].keep_namespace("shop"));
    assert_eq!(entries[0].was_noticed(), Some(false));
    assert!(!entries[0].whole.to_string().contains("bank/"));
    assert!(!entries[0].keep_namespace("bank"));
}
