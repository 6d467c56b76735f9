//! The estate's watcher is the judge of other tests, so this shows that it sees harm where there is some.

use std::time::Instant;

use lab::estate::Workload;
use lab::{Estate, secs};

#[tokio::test]
async fn the_watcher_sees_gaps_kills_and_recoveries() {
    let estate = Estate::shared(env!("CARGO_BIN_EXE_lastcall")).await;
    let site = estate.site("watcher").await;
    let (drained, dying) = tokio::join!(site.node(), site.spare());
    site.run([
        Workload::deployment("web", 1)
            .starts(secs(2))
            .prefer(&drained),
        Workload::stateful_set("db", 1).disk().prefer(&drained),
        Workload::job("stuck", 1)
            .needs(secs(60))
            .grace(1)
            .prefer(&drained),
    ])
    .await;

    let since = Instant::now();
    drained.kubectl_drain().succeed(secs(60)).await;
    for name in ["web", "db"] {
        site.wait_ready(name, 1).await;
    }
    let [web, db, stuck] = ["web", "db", "stuck"].map(|name| site.impact(name, since));
    assert!(
        !web.dark.is_zero() && web.whole_after >= Some(secs(2)),
        "{web:?}"
    );
    assert_eq!(
        (web.most_copies, web.fewest_ready, web.clean, web.killed),
        (1, 0, 1, 0)
    );
    assert!(db.whole_after.is_some(), "{db:?}");
    assert_eq!((stuck.clean, stuck.killed), (0, 1));

    // A dead node's pods stay Ready in the API, which must not pass for service.
    let since = Instant::now();
    dying.power_off();
    tokio::time::sleep(secs(1)).await;
    let web = site.impact("web", since);
    assert!(web.dark >= secs(1), "{web:?}");
    assert_eq!((web.whole_after, web.killed), (None, 1));
}
