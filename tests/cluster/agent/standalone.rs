//! What only a plain VM does for itself: its load balancer, power, webhooks and systemd.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use lab::arm::{Arm, Call, Member};
use lab::http::{Server, reply};
use lab::{Signal, eventually, secs, until};
use serde_json::{Value, json};

use super::plain::*;
use super::rig::*;

#[tokio::test]
async fn lb_is_503_from_the_mark_until_the_undo_is_done_and_after_gives_the_probe_time() {
    let vm = Plain::new().await;
    let undo = sh(&format!("note starting; {WAIT}"));
    let mut config = in_turn(&[with(service("web"), json!({"undo": undo}))]);
    config["phases"][0]["after"] = json!("4s");
    let agent = vm.agent(&config).await;
    assert_eq!(code(&agent, "/lb").await, 200);
    let event = vm.announce("Preempt", 600);
    until("503", SOON, async || code(&agent, "/lb").await == 503).await;
    let progress = drained(&agent).await;
    assert!(event.at.elapsed() >= secs(4));
    assert!(progress["items"][0]["askedMs"].as_u64().unwrap() >= 4000);

    vm.imds.remove(&event.id);
    vm.noted(2).await;
    assert_eq!(code(&agent, "/lb").await, 503);
    vm.open_gate();
    until("200", SOON, async || code(&agent, "/lb").await == 200).await;
}

#[tokio::test]
async fn it_sets_its_own_vm_down_before_it_stops_anything_and_up_again_afterwards() {
    let (vm, arm) = tokio::join!(Plain::new(), Arm::start());
    let pool = "public/web";
    arm.set_pool(pool, [Member::nic("me", VM), Member::nic("other", "web-2")]);
    arm.set_write_latency(secs(2));
    let balancer = with(arm.settings(), json!({"restoreAfter": "1s"}));
    let more = json!({"loadBalancer": balancer, "ack": {"holdFor": "5m"}});
    let config = with(in_turn(&[service("web")]), more);
    let agent = vm.command(&config).arm(&arm).start().await;
    let event = vm.announce("Preempt", 900);
    vm.noted(1).await;
    assert_eq!(arm.down(pool), ["me"]);
    assert_eq!(drained(&agent).await["ack"], "down");

    // The next agent owns the `Down` too.
    vm.saved("the outcome", |s| {
        s["notice"]["progress"]["outcome"] == "clean"
    })
    .await;
    agent.kill();
    vm.imds.remove(&event.id);
    let agent = vm.command(&config).arm(&arm).start().await;
    until("the VM to be up", SOON, async || arm.down(pool).is_empty()).await;
    assert_eq!(vm.notes(), ["stop web", "start web"]);

    let refusal = lab::arm::Fault::Error(403, "AuthorizationFailed");
    arm.fail(Call::Write, "public", refusal, usize::MAX);
    vm.announce("Terminate", 900);
    let progress = drained(&agent).await;
    assert_eq!(
        [&progress["ack"], &progress["outcome"]],
        ["failed", "unclean"]
    );
    assert_eq!((vm.notes().len(), vm.imds.approvals().len()), (3, 0));
}

#[tokio::test]
async fn only_a_vm_that_stopped_something_approves() {
    let approvals = async |config: Value, expected| {
        let vm = Plain::new().await;
        let agent = vm.agent(&config).await;
        vm.announce("Terminate", 600);
        assert_eq!(drained(&agent).await["outcome"], "clean");
        vm.imds.wait_polls(3).await;
        assert_eq!(vm.imds.approvals().len(), expected);
    };
    let configured = approvals(in_turn(&[service("web")]), 1);
    tokio::join!(approvals(json!({}), 0), configured);
}

#[tokio::test]
async fn power_off_follows_a_preempt_and_nothing_else() {
    let vm = Plain::new().await;
    let config = with(in_turn(&[service("web")]), json!({"powerOff": true}));
    let simulation = vm.command(&config).args(&["--simulate-preemption"]).spawn();
    simulation.succeed(SOON).await;
    let agent = vm.agent(&config).await;
    let reboot = vm.announce("Reboot", 600);
    drained(&agent).await;
    vm.imds.remove(&reboot.id);
    idle(&agent).await;
    assert_eq!(vm.logind.calls("PowerOff").len(), 0);

    vm.announce("Preempt", 600);
    vm.logind.wait_released(SOON).await;
    assert_eq!(vm.notes().last().unwrap(), "stop web");
    vm.imds.wait_polls(2).await;
    assert_eq!(vm.logind.calls("PowerOff").len(), 1);
}

#[tokio::test]
async fn a_simulation_beside_the_service_shows_on_its_lb_and_runs_each_command_once() {
    let vm = Plain::new().await;
    let slow = sh(&format!("note stop web; {WAIT}"));
    let config = in_turn(&[with(service("web"), json!({"run": slow}))]);
    let agent = vm.agent(&config).await;
    let simulate = || vm.command(&config).args(&["--simulate-preemption=10m"]);
    let preview = simulate().args(&["--dry-run"]).spawn();
    assert_has(&preview.succeed(SOON).await, "command p0#1:sh");
    assert_eq!(vm.notes().len(), 0);

    let simulation = simulate().spawn();
    until("503", SOON, async || code(&agent, "/lb").await == 503).await;
    vm.open_gate();
    assert_has(&simulation.succeed(SOON).await, "Outcome: clean");
    idle(&agent).await;
    assert_eq!(vm.notes(), ["stop web", "start web"]);
    assert_eq!(vm.logind.locks().len(), 1);
}

#[tokio::test]
async fn a_real_notice_takes_over_from_a_simulation_with_what_there_is_to_undo() {
    let vm = Plain::new().await;
    let config = in_turn(&[service("a"), json!({"run": sh(WAIT)})]);
    let agent = vm.agent(&config).await;
    let simulation = vm
        .command(&config)
        .args(&["--simulate-preemption=10m"])
        .spawn();
    vm.noted(1).await;
    let event = vm.announce("Preempt", 600);
    assert_eq!(simulation.wait(SOON).await.code(), Some(1));
    vm.open_gate();
    drained(&agent).await;
    assert!(vm.notes().iter().all(|note| note == "stop a"));
    vm.imds.remove(&event.id);
    idle(&agent).await;
    assert_eq!(vm.notes().iter().filter(|n| *n == "start a").count(), 1);
}

#[tokio::test]
async fn a_webhook_that_hangs_and_a_sigterm_delay_neither_the_drain_nor_another_webhook() {
    let vm = Plain::new().await;
    let bodies = Arc::<Mutex<Vec<Value>>>::default();
    let shared = bodies.clone();
    let receiver = Server::start("127.0.0.1", None, move |request| {
        let shared = shared.clone();
        async move {
            if request.uri().path().ends_with("hangs") {
                std::future::pending::<()>().await;
            }
            shared
                .lock()
                .unwrap()
                .push(serde_json::from_slice(request.body()).unwrap());
            Some(reply(200, ""))
        }
    });
    let hook = |path| json!({"url": format!("http://{}/secret-{path}", receiver.address())});
    let slow = json!({"run": sh(&format!("note begun; {WAIT}"))});
    let hooks = json!({"webhooks": [hook("hangs"), hook("works")]});
    let agent = vm.agent(&with(in_turn(&[slow, service("b")]), hooks)).await;
    vm.announce("Preempt", 600);
    vm.noted(1).await;
    agent.signal(Signal::TERM);
    agent.wait_for_log("asked to stop", SOON).await;
    vm.open_gate();
    agent.succeed(secs(30)).await;

    assert_eq!(vm.notes(), ["begun", "stop b"]);
    let bodies = bodies.lock().unwrap();
    let stages: Vec<_> = bodies.iter().map(|body| &body["stage"]).collect();
    assert_eq!(stages, ["start", "end"]);
    assert_eq!(bodies[1]["outcome"], "clean");
    assert!(!agent.output().contains("secret-"));
}

#[tokio::test]
async fn systemd_hears_that_it_is_ready_what_it_is_doing_and_that_it_is_alive() {
    let vm = Plain::new().await;
    let socket = tokio::net::UnixDatagram::bind(vm.path("notify")).unwrap();
    let hears = async |part: &str| {
        eventually(part, SOON, async || {
            let mut buffer = [0; 1024];
            let length = socket.recv(&mut buffer).await.unwrap();
            String::from_utf8_lossy(&buffer[..length])
                .contains(part)
                .then(Instant::now)
        })
        .await
    };
    let command = vm.command(&in_turn(&[json!({"run": sh(WAIT)})]));
    let agent = command.env("NOTIFY_SOCKET", vm.path("notify")).spawn();
    let ready = hears("READY=1").await;
    assert!(vm.logind.wait_held(SOON).await.taken < ready);
    hears("WATCHDOG=1").await;
    vm.announce("Preempt", 600);
    hears("STATUS=Draining: spot-eviction").await;
    vm.open_gate();
    hears("STATUS=Drained").await;
    agent.signal(Signal::TERM);
    hears("STOPPING=1").await;
}

#[tokio::test]
async fn a_notify_socket_that_nobody_reads_blocks_nothing() {
    let vm = Plain::new().await;
    let _socket = std::os::unix::net::UnixDatagram::bind(vm.path("notify")).unwrap();
    // Each sender has room of its own, so it takes many to fill the queue.
    let is_full = |_: &usize| {
        let sender = std::os::unix::net::UnixDatagram::unbound().unwrap();
        sender.set_nonblocking(true).unwrap();
        sender.send_to(b"x", vm.path("notify")).is_err()
    };
    (0..100_000).find(is_full).expect("a full queue");
    let command = vm.command(&in_turn(&[service("web")]));
    let _agent = command.env("NOTIFY_SOCKET", vm.path("notify")).spawn();
    vm.logind.wait_held(SOON).await;
    vm.imds.wait_polls(3).await;
    vm.announce("Preempt", 600);
    assert_eq!(vm.noted(1).await, ["stop web"]);
}
