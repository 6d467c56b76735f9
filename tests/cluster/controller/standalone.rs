//! ARM's faults, through the real client and decisions of a plain VM. These need no cluster.

use lab::Imds;
use lab::arm::{Call, Fault, Member};
use lastcall::balancer::{restore_all, standalone};
use lastcall_core::config::{LoadBalancer, LoadBalancerMode};
use lastcall_core::protocol::{Ack, AckResult, Node, Notice};
use tokio::sync::watch;

use super::*;

const POOL: &str = "lb/web";

struct Vm {
    arm: Arm,
    imds: Imds,
    node: watch::Sender<Node>,
    ack: watch::Sender<Option<Ack>>,
}

impl Vm {
    fn new() -> Self {
        lab::net::require_isolation();
        let arm = Arm::start_plain();
        arm.set_pool(
            POOL,
            [Member::nic("me", "pet"), Member::nic("other", "other")],
        );
        let node = Node {
            name: "pet".into(),
            ready: true,
            provider_id: Some(lab::objects::provider_id("pet").replace("azure://", "")),
            addresses: vec!["10.0.0.1".parse().unwrap()],
            ..Node::default()
        };
        Self {
            arm,
            imds: Imds::start("pet"),
            node: watch::Sender::new(node),
            ack: watch::Sender::new(None),
        }
    }

    fn settings(&self) -> LoadBalancer {
        LoadBalancer {
            mode: LoadBalancerMode::AdminState,
            endpoint: Some(self.arm.url()),
            restore_after: Duration::ZERO,
            ..LoadBalancer::default()
        }
    }

    fn start_marked(&self) {
        let notice = Notice::parse(&notice("id").to_string()).ok();
        self.node.send_modify(|node| node.notice = notice.into());
        let ack = self.ack.clone();
        let set_ack = move |new| drop(ack.send_replace(new));
        tokio::spawn(standalone::run(
            self.settings(),
            self.imds.url().as_str().into(),
            self.node.subscribe(),
            set_ack,
        ));
    }

    async fn first_ack(&self) -> (AckResult, String) {
        let ack = eventually("an ack", SOON, async || self.ack.borrow().clone()).await;
        (ack.result, ack.message.unwrap())
    }
}

#[tokio::test]
async fn passing_faults_are_outlasted() {
    let cases = [
        (Call::Write, Fault::Error(409, "AnotherOperationInProgress")),
        (Call::Write, Fault::Error(412, "PreconditionFailed")),
        (
            Call::Write,
            Fault::Error(429, "RetryableErrorDueToAnotherOperation"),
        ),
        (Call::Write, Fault::Error(429, "RetryableError")),
        (Call::Write, Fault::Error(404, "NotFound")),
        (Call::Write, Fault::Error(503, "ServiceUnavailable")),
        (Call::Write, Fault::Throttle(1)),
        (Call::Write, Fault::Cancel),
        (Call::Write, Fault::FailLater("InternalServerError")),
        (Call::Write, Fault::LoseReply),
        (Call::Write, Fault::Ignore),
        (Call::Read, Fault::Throttle(1)),
        (Call::Read, Fault::LoseReply),
        (Call::Poll, Fault::Error(403, "AuthorizationFailed")),
        (Call::Poll, Fault::Throttle(1)),
        (Call::List, Fault::Error(500, "InternalServerError")),
        (Call::Nic, Fault::Error(500, "InternalServerError")),
    ];
    let case = async |(call, fault): (Call, Fault)| {
        let vm = Vm::new();
        vm.arm.fail(call, "", fault.clone(), 2);
        vm.start_marked();
        // Twice a `Retry-After` of 10 s, wrongly obeyed, would outlast this wait.
        assert_eq!(
            vm.first_ack().await.0,
            AckResult::Down,
            "{call:?} {fault:?}"
        );
        assert_eq!(vm.arm.down(POOL), ["me"], "{call:?} {fault:?}");
        let requests = [Call::Read, Call::Write, Call::Poll].map(|call| vm.arm.requests(call, ""));
        assert!(
            !requests.iter().flatten().any(|r| r.too_soon),
            "{call:?} {fault:?}"
        );
        vm.node.send_modify(|node| node.notice = None.into());
        wait_down(&vm.arm, POOL, &[]).await;
        assert_eq!(*vm.ack.borrow(), None);
    };
    futures_util::future::join_all(cases.map(case)).await;
}

#[tokio::test]
async fn a_second_of_404_or_403_decides_no_ack() {
    let case = async |call, status, code| {
        let vm = Vm::new();
        vm.arm
            .fail(call, "", Fault::Error(status, code), usize::MAX);
        vm.start_marked();
        let outage = async {
            lab::until("the first error", SOON, async || {
                !vm.arm.requests(call, "").is_empty()
            })
            .await;
            tokio::time::sleep(secs(1)).await;
            vm.arm.heal();
        };
        let ((result, message), ()) = tokio::join!(vm.first_ack(), outage);
        (result != AckResult::Down).then(|| format!("{call:?} {status}: {result}, {message}"))
    };
    let calls = [Call::List, Call::Read, Call::Nic, Call::Write];
    let cases = calls.into_iter().flat_map(|call| {
        [
            case(call, 404, "NotFound"),
            case(call, 403, "AuthorizationFailed"),
        ]
    });
    let wrong: Vec<_> = futures_util::future::join_all(cases)
        .await
        .into_iter()
        .flatten()
        .collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

/// If each of these requests were given its full timeout, the wait for the ack would run out.
async fn outlasts_hung(call: Call, times: usize) {
    let vm = Vm::new();
    vm.arm.fail(call, "", Fault::Hang, times);
    vm.start_marked();
    assert_eq!(vm.first_ack().await.0, AckResult::Down, "{call:?}");
    assert_eq!(vm.arm.down(POOL), ["me"], "{call:?}");
}

#[tokio::test]
async fn a_hung_write_is_not_waited_out() {
    outlasts_hung(Call::Write, 2).await;
}

#[tokio::test]
async fn a_hung_read_is_not_waited_out() {
    let calls = [Call::List, Call::Read, Call::Nic, Call::Poll];
    futures_util::future::join_all(calls.map(|call| outlasts_hung(call, 4))).await;
}

#[tokio::test]
async fn a_rule_with_no_probe_is_not_acked_as_down() {
    let vm = Vm::new();
    vm.arm.set_pool(
        "lb/blind",
        [
            Member::ip("me", "10.0.0.1"),
            Member::ip("other", "10.0.0.2"),
        ],
    );
    vm.arm.remove_probe("lb/blind");
    vm.start_marked();
    let (result, message) = vm.first_ack().await;
    assert_eq!(result, AckResult::Skipped, "{message}");
    assert!(
        message.contains("rule lb/to-blind") && message.contains("health probe"),
        "{message}"
    );
    assert_eq!(vm.arm.down(POOL), ["me"]);
}

#[tokio::test]
async fn an_uninstall_outlasts_a_passing_404() {
    let vm = Vm::new();
    vm.arm.overwrite(POOL, "me", "Down");
    for call in [Call::List, Call::Read, Call::Nic] {
        vm.arm.fail(call, "", Fault::Error(404, "NotFound"), 1);
    }
    let nodes = [vm.node.borrow().clone()];
    let restored = restore_all(&vm.settings(), &vm.imds.url(), &nodes).await;
    assert_eq!(restored.unwrap(), 1);
    assert!(vm.arm.down(POOL).is_empty());
}

#[tokio::test]
async fn a_refusal_fails_with_its_fix() {
    let denied = Fault::Error(403, "AuthorizationFailed");
    let nic_write = Fault::Error(400, "ModificationOfNICIpConfigBackendPoolNotSupported");
    let cases = [
        (Call::Write, denied.clone(), "backendAddressPools/write"),
        (Call::Read, denied.clone(), "backendAddressPools/read"),
        (Call::List, denied.clone(), "loadBalancers/read"),
        (Call::Nic, denied, "networkInterfaces/read"),
        (
            Call::Write,
            Fault::Error(403, "LinkedAuthorizationFailed"),
            "joinLoadBalancer/action",
        ),
        (Call::Write, nic_write, "nodeIP"),
        (Call::Write, Fault::Ignore, "IP-based pools"),
        (
            Call::Write,
            Fault::FailLater("InvalidResourceReference"),
            "InvalidResourceReference",
        ),
        (
            Call::Read,
            Fault::Error(401, "InvalidAuthenticationToken"),
            "InvalidAuthenticationToken",
        ),
    ];
    let case = async |(call, fault, advice): (Call, Fault, &str)| {
        let vm = Vm::new();
        vm.arm.fail(call, "", fault, usize::MAX);
        vm.start_marked();
        let (result, message) = vm.first_ack().await;
        assert!(
            result == AckResult::Failed && message.contains(advice),
            "{result}: {message}"
        );
        // Three writes show that Azure ignores them, and that has to last for two more.
        assert!(vm.arm.writes(POOL) <= 5);
    };
    futures_util::future::join_all(cases.map(case)).await;
}

#[tokio::test]
async fn a_rejected_token_is_replaced() {
    let vm = Vm::new();
    vm.arm.fail(
        Call::Write,
        "",
        Fault::Error(401, "ExpiredAuthenticationToken"),
        1,
    );
    vm.start_marked();
    assert_eq!(vm.first_ack().await.0, AckResult::Down);
    let tokens = vm.imds.requests();
    assert_eq!(tokens.len(), 2);
    assert!(
        tokens[0]
            .uri
            .contains("resource=https%3A%2F%2Fmanagement.core.windows.net%2F")
    );
}

#[tokio::test]
async fn a_throttled_load_balancer_delays_no_other() {
    let vm = Vm::new();
    vm.arm.set_pool(
        "slow/web",
        [
            Member::ip("me", "10.0.0.1"),
            Member::ip("other", "10.0.0.2"),
        ],
    );
    vm.arm.fail(Call::Write, "slow", Fault::Throttle(120), 1);
    vm.start_marked();
    wait_down(&vm.arm, POOL, &["me"]).await;
    lab::stays("no ack while one pool is not Down", secs(1), async || {
        vm.ack.borrow().is_none()
    })
    .await;
    assert_eq!(vm.arm.writes("slow/web"), 1);
}

#[tokio::test]
async fn links_to_another_host_are_not_followed() {
    let (vm, elsewhere) = (Vm::new(), Arm::start_plain());
    vm.arm.set_link_base(&elsewhere.url());
    vm.start_marked();
    assert_eq!(vm.first_ack().await.0, AckResult::Down);
    assert!(vm.arm.requests(Call::Poll, "").is_empty());

    let paged = Vm::new();
    paged.arm.set_link_base(&elsewhere.url());
    paged.arm.set_pool("lb/second", []);
    paged.arm.set_pool("lb/third", []);
    paged.start_marked();
    assert!(paged.first_ack().await.1.contains("another host"));
    assert_eq!(elsewhere.request_count(), 0);
}

#[tokio::test]
async fn many_nics_are_listed_and_the_last_backend_stays() {
    let vm = Vm::new();
    let others = (0..150).map(|n| Member::nic(&format!("vm{n}"), &format!("vm{n}")));
    vm.arm
        .set_pool(POOL, others.chain([Member::nic("me", "pet")]));
    vm.arm.set_pool("lb/alone", [Member::ip("me", "10.0.0.1")]);
    vm.start_marked();
    let (result, message) = vm.first_ack().await;
    assert!(
        result == AckResult::Skipped && message.contains("pool alone"),
        "{message}"
    );
    assert_eq!(
        (vm.arm.down(POOL), vm.arm.writes("lb/alone")),
        (vec!["me".into()], 0)
    );
    assert_eq!(vm.arm.requests(Call::Nic, "").len(), 2);
}

#[tokio::test]
async fn an_uninstall_lifts_only_the_clusters_own_downs() {
    let vm = Vm::new();
    vm.arm.set_pool("lb/ips", [Member::ip("me", "10.0.0.1")]);
    for (pool, member) in [(POOL, "me"), (POOL, "other"), ("lb/ips", "me")] {
        vm.arm.overwrite(pool, member, "Down");
    }
    vm.arm.fail(Call::Write, "", Fault::Cancel, 1);
    let nodes = [vm.node.borrow().clone()];
    assert_eq!(
        restore_all(&vm.settings(), &vm.imds.url(), &nodes)
            .await
            .unwrap(),
        2
    );
    assert_eq!(vm.arm.down(POOL), ["other"]);
    assert!(vm.arm.down("lb/ips").is_empty());
}
