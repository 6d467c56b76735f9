//! A VM with no Kubernetes, protected by the .deb.

mod front;

use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use front::Front;
use lab::imds::Event;
use lab::net::{self, HOST_IP};
use lab::{Imds, Process, Vm, secs, until};

const CONFIG: &str = "
shutdownDelay: 100s
phases:
  - {name: web, after: 4s, time: 5s, units: [nginx.service]}
  - name: work
    units: [worker.service]
    commands: [{run: [touch, /run/draining], undo: [rm, -f, /run/draining]}]
";
const WORKER: &str = "[Service]\nExecStart=/bin/bash /usr/local/bin/worker\nKillMode=mixed\n\
    [Install]\nWantedBy=multi-user.target\n";
/// Units that the config does not list, and how each depends on the worker. All but `idle` run.
const DEPENDENTS: [(&str, &str); 4] = [
    ("needs", "Requires=worker.service"),
    ("bound", "BindsTo=needs.service"),
    ("idle", "Requires=worker.service"),
    ("part", "PartOf=bound.service"),
];
const OPTIONS: &str = "--standalone --config /etc/lastcall/config.yaml";

#[tokio::test]
async fn nginx_loses_no_request_and_a_worker_no_work() {
    net::bridge().await;
    let imds = Imds::start_on(HOST_IP, "web-1");
    let mut vm = Vm::boot("web-1").await;
    install(&vm, &imds, "").await;
    configure(&vm, &imds).await;
    let front = Front::start(&vm).await;
    front.wait_until_the_vm_serves().await;

    // An upgrade restarts the service. In the middle of a drain, that must finish all the same.
    let event = imds.announce(Event::new("Preempt", secs(30)));
    wait_for(&vm, "test -e /run/draining").await;
    vm.exec("systemctl restart lastcall").await;
    assert_eq!(work(&vm).await, (1, 1));
    let saved = Instant::now();
    println!("Preempt: saved within {:.1?}", saved - event.at);
    assert!(saved < event.deadline);
    vm.exec("dpkg -i /tmp/lastcall.deb").await;
    assert_eq!(states(&vm).await, "inactive inactive");
    assert_eq!(dependents(&vm).await, "inactive inactive inactive inactive");
    assert_eq!(vm.exec("cat /etc/lastcall/config.yaml").await, CONFIG);

    imds.remove(&event.id);
    is_back(&vm, &front).await;
    assert_eq!(work(&vm).await, (2, 1));

    let url = imds.url();
    let report = vm
        .exec(&format!(
            "lastcall agent {OPTIONS} --imds-url {url} --simulate-preemption"
        ))
        .await;
    println!("{report}");
    is_back(&vm, &front).await;
    assert_eq!(work(&vm).await, (3, 2));

    let asked = Instant::now();
    vm.exec("systemctl reboot").await;
    let held = vm.wait_shutdown_began(secs(60)).await - asked;
    println!("reboot: held for {held:.1?}");
    assert!(held > secs(4 + 8), "the reboot did not wait for both");
    vm.wait_off(secs(120)).await;
    front.assert_nothing_lost();
    vm.boot_again().await;
    is_back(&vm, &front).await;
    assert_eq!(work(&vm).await, (4, 3));

    drop(front);
    purge(&vm).await;
    assert_eq!(states(&vm).await, "active active");
}

/// Installs the .deb, with `variables` in the unit's environment.
pub async fn install(vm: &Vm, imds: &Imds, variables: &str) {
    // First, since the package starts the service.
    let lab = format!(
        "[Service]\nEnvironment=LASTCALL_IMDS_URL={} {variables}\n",
        imds.url()
    );
    vm.write("/etc/systemd/system/lastcall.service.d/lab.conf", lab)
        .await;
    vm.copy_in(&deb().await, "/tmp/lastcall.deb").await;
    vm.exec("dpkg -i /tmp/lastcall.deb && systemctl is-enabled lastcall && systemctl is-active lastcall")
        .await;
}

/// The one that the package tier built, or else a package of the test build.
async fn deb() -> PathBuf {
    if let Some(built) = std::env::var_os("LAB_DEB") {
        return built.into();
    }
    let deb = std::env::temp_dir().join("lastcall.deb");
    if !deb.exists() {
        let mut package = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/package"));
        let package = Process::spawn("package", package.arg(&deb).arg(crate::lastcall()));
        package.succeed(secs(300)).await;
    }
    deb
}

async fn configure(vm: &Vm, imds: &Imds) {
    let verified = vm
        .exec("systemd-analyze verify --man=no lastcall.service")
        .await;
    assert_eq!(verified, "");
    assert_documented_score(vm).await;

    vm.write("/etc/lastcall/config.yaml", CONFIG).await;
    vm.exec("systemctl reload lastcall").await;
    until("the new limit", secs(30), async || {
        vm.shutdown_limit().await == secs(100)
    })
    .await;
    let doctor = format!("lastcall doctor {OPTIONS} --imds-url {}", imds.url());
    let (status, report) = vm.try_exec(&doctor, b"").await;
    assert_eq!(status, 1, "{report}");
    assert!(
        report.contains("unit-missing\n  worker.service"),
        "{report}"
    );

    vm.write("/usr/local/bin/worker", include_str!("plain/worker"))
        .await;
    vm.write("/etc/systemd/system/worker.service", WORKER).await;
    for (name, dependency) in DEPENDENTS {
        let unit = format!(
            "[Unit]\n{dependency}\n[Service]\nExecStart=/bin/sleep infinity\n\
             [Install]\nWantedBy=multi-user.target\n"
        );
        vm.write(&format!("/etc/systemd/system/{name}.service"), unit)
            .await;
    }
    vm.exec("systemctl enable --now nginx worker needs bound part")
        .await;
    println!("{}", vm.exec(&doctor).await);
}

pub async fn assert_documented_score(vm: &Vm) {
    let verdict = vm
        .exec("systemd-analyze security lastcall.service | tail -n 1")
        .await;
    let score = verdict.split(' ').find(|word| word.parse::<f32>().is_ok());
    let row = format!("| {} |", score.expect("a score"));
    assert!(
        include_str!("../../docs/plain-vms.md").contains(&row),
        "{verdict}"
    );
}

async fn purge(vm: &Vm) {
    vm.exec("dpkg --purge lastcall").await;
    let places = "/etc/lastcall /etc/default /etc/systemd /run/systemd/logind.conf.d /var/lib /usr/bin /usr/lib/systemd";
    let find = format!(
        "find {places} -maxdepth 3 -name '*lastcall*' ! -name lastcall.service.d 2>/dev/null || true"
    );
    assert_eq!(vm.exec(&find).await, "");
    assert_eq!(vm.shutdown_limit().await, secs(5));
}

async fn is_back(vm: &Vm, front: &Front) {
    front.wait_until_the_vm_serves().await;
    assert_eq!(states(vm).await, "active active");
    assert_eq!(dependents(vm).await, "active active inactive active");
    vm.exec("test ! -e /run/draining").await;
    front.assert_nothing_lost();
}

async fn states(vm: &Vm) -> String {
    let states = vm.exec("echo -n $(systemctl is-active nginx worker)");
    states.await
}

async fn dependents(vm: &Vm) -> String {
    let names = DEPENDENTS.map(|(name, _)| name).join(" ");
    vm.exec(&format!("echo -n $(systemctl is-active {names})"))
        .await
}

/// How many jobs the worker began, and how many it saved.
async fn work(vm: &Vm) -> (usize, usize) {
    let log = vm.exec("cat /var/lib/worker.log").await;
    (log.matches("began").count(), log.matches("saved").count())
}

async fn wait_for(vm: &Vm, condition: &str) {
    let script = format!("for _ in {{1..100}}; do {condition} && exit; sleep 0.3; done; false");
    vm.exec(&script).await;
}
