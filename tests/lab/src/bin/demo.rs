//! Evicts a Spot VM in the lab, and shows lastcall draining it. `scripts/demo` runs this.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::{Parser, ValueEnum};
use lab::client::Client;
use lab::cloud::Provider;
use lab::imds::{Announced, Event};
use lab::stage::{NODE, Stage};
use lab::survivor::Survivor;
use lab::traffic::{self, Traffic};
use lab::workload::Report;
use lab::{marks, millis, secs, until};

/// A Deployment with one replica, behind a ClusterIP Service.
const SHOP: &str = "shop";
const SHOP_STARTS: Duration = secs(8);
/// Name, priority, and the seconds it needs after SIGTERM.
const WORKLOADS: [(&str, Option<i32>, u64); 4] = [
    ("batch", Some(0), 15),
    (SHOP, Some(0), 1),
    ("web", Some(1000), 3),
    ("dns", None, 1),
];

#[derive(Parser)]
#[command(override_usage = "scripts/demo [--cloud azure|aws|gce]")]
struct Args {
    /// The lastcall binary to install
    #[arg(hide = true)]
    lastcall: PathBuf,
    /// The cloud whose notices the VM gets
    #[arg(long, default_value = "azure", value_parser = ["azure", "aws", "gce"])]
    cloud: String,
}

#[tokio::main]
async fn main() -> ExitCode {
    let args = Args::parse();
    let is_fine = match Provider::from_str(&args.cloud, false) {
        Ok(provider) => on_another_cloud(args.lastcall, provider).await,
        Err(_) => on_azure(args.lastcall).await,
    };
    ExitCode::from(u8::from(!is_fine))
}

async fn start_workloads(stage: &Stage) -> Survivor {
    let survivor = Survivor::start(&stage.cluster).await;
    let shop = survivor.server(&stage.workloads, SHOP, secs(1));
    survivor.deploy(shop, SHOP_STARTS).await;
    let bare = WORKLOADS.into_iter().filter(|(name, ..)| *name != SHOP);
    stage
        .run(bare.map(|(name, priority, needs)| {
            let pod = match name {
                "web" => traffic::web(stage, secs(needs)),
                _ => stage.workloads.pod(name, secs(needs)),
            };
            match priority {
                Some(priority) => pod.priority(priority),
                None => pod.priority_class("system-cluster-critical"),
            }
        }))
        .await;
    survivor
}

/// No cloud but Azure lets lastcall take a node out of a load balancer at once, so HAProxy has no part here.
async fn on_another_cloud(lastcall: PathBuf, provider: Provider) -> bool {
    let (stage, cloud) = Stage::start_on(lastcall, provider).await;
    let reason = stage.drain_and_restore(&cloud).await;
    println!(
        "\nThe node was cordoned for a {reason}, and went back into service when that was cancelled.\n"
    );
    let survivor = start_workloads(&stage).await;
    let client = survivor.client_of(SHOP).await;
    let since = client.wait_steady().await;
    survivor.set_cordoned(false).await;

    let (name, mut event) = (provider.name(), cloud.preempt());
    println!();
    show(
        &event,
        event.at,
        name,
        &format!("preempted, with {:?} of notice", event.deadline - event.at),
    );
    if provider == Provider::Gce {
        show(
            &event,
            stage.vm.press_power_button().await,
            name,
            "the soft-off",
        );
    }
    // The drain is over long before AWS's two minutes are.
    event.deadline = event.deadline.min(event.at + secs(45));
    narrate(&stage, &client, &event).await;
    stage.vm.kill();
    show(&event, Instant::now(), name, "the VM is killed");
    let count = client.count_since(since).await;
    let all_clean = summarise(&stage, &event);
    println!("shop: {count}.");
    all_clean && count.failed == 0
}

async fn on_azure(lastcall: PathBuf) -> bool {
    let mut stage = traffic::stage(lastcall).await;
    let traffic = Traffic::start(&stage).await;
    let survivor = start_workloads(&stage).await;
    let client = survivor.client_of(SHOP).await;
    let (shop_since, since) = tokio::join!(client.wait_steady(), traffic.wait_steady());
    survivor.set_cordoned(false).await;

    println!(
        "
Node {NODE} runs {} workloads.
  shop is a Deployment with one replica, which takes {SHOP_STARTS:?} to start. A client on another node calls its ClusterIP.
  web gets requests from outside, through HAProxy.
Azure now takes the node's VM back.
",
        WORKLOADS.len()
    );
    let event = stage.imds.announce(Event::new("Preempt", secs(30)));
    show(&event, event.at, "azure", "Preempt, with 30 s of notice");
    narrate(&stage, &client, &event).await;
    stage.vm.kill();
    show(&event, Instant::now(), "azure", "the VM is killed");

    let with = traffic.count_to_the_end(since).await;
    let shop_with = client.count_since(shop_since).await;
    let all_clean = summarise(&stage, &event);
    println!(
        "shop: {shop_with}. web: {with}.\n\nNow the VM comes back, and is evicted again without lastcall.\n"
    );

    traffic.bring_back(&mut stage, &event).await;
    move_shop_back(&stage, &survivor).await;
    let shop_since = client.wait_steady().await;
    survivor.set_cordoned(false).await;
    let without = traffic.evict_without_lastcall(&mut stage).await;
    let shop_without = client.count_since(shop_since).await;
    println!(
        "
shop, with lastcall:     {shop_with}
shop, without lastcall:  {shop_without}, and it is still down
web, with lastcall:      {with}
web, without lastcall:   {without}"
    );
    all_clean && with.failed == 0 && shop_with.failed == 0
}

async fn move_shop_back(stage: &Stage, survivor: &Survivor) {
    survivor.set_cordoned(true).await;
    let pods = format!("/api/v1/namespaces/default/pods?labelSelector=app={SHOP}");
    stage.cluster.delete(&pods).await;
    until("shop to leave the other node", secs(30), async || {
        let pods = stage.cluster.list(&pods).await;
        pods.iter().all(|pod| pod["spec"]["nodeName"] == NODE)
    })
    .await;
    stage.workloads.wait_running(SHOP, secs(180)).await;
}

fn show(event: &Announced, at: Instant, who: &str, what: &str) {
    println!("{:>7}  {who:<10}  {what}", since(event, at));
}

fn since(event: &Announced, at: Instant) -> String {
    format!("{:.1} s", (at - event.at).as_secs_f64())
}

/// Prints what happens, as it happens, until the deadline.
async fn narrate(stage: &Stage, client: &Client, event: &Announced) {
    let mut shown = 0;
    while Instant::now() < event.deadline {
        let timeline = timeline(stage, client, event.at);
        for (at, who, what) in &timeline[shown..] {
            show(event, *at, who, what);
        }
        shown = timeline.len();
        tokio::time::sleep_until(event.deadline.min(Instant::now() + millis(100)).into()).await;
    }
}

/// When, who and what, oldest first.
fn timeline(stage: &Stage, client: &Client, start: Instant) -> Vec<(Instant, String, String)> {
    // Cut off first, so that a later call only ever adds to the end.
    let end = Instant::now();
    let mut timeline = Vec::new();
    let mut add = |at, who: &str, what: String| timeline.push((at, who.to_owned(), what));
    if let Some((at, node)) = stage.node_when(start, marks::is_cordoned) {
        add(
            at,
            "node",
            format!(
                "cordoned, and labelled draining={}",
                marks::label(&node).unwrap_or_default()
            ),
        );
    }
    if let Some((at, node)) = stage.node_when(start, marks::is_acked) {
        add(
            at,
            "controller",
            format!(
                "ack: {}",
                marks::ack(&node)["result"].as_str().unwrap_or_default()
            ),
        );
    }
    for line in stage.agent_log.lines() {
        add(line.at, "agent", without_time(&line.text).into());
    }
    for line in stage.controller.iter().flat_map(|it| it.lines()) {
        if line.text.contains(SHOP) {
            add(line.at, "controller", without_time(&line.text).into());
        }
    }
    if let Some(at) = client.first_reply_from_spare() {
        add(at, SHOP, "the replacement serves its first request".into());
    }
    for report in stage.workloads.reports() {
        for (at, what) in [
            (report.sigterm, "got SIGTERM"),
            (report.clean_exit, "finished its work and exited"),
        ] {
            if let Some(at) = at {
                add(at, &report.name, what.into());
            }
        }
    }
    timeline.retain(|(at, ..)| (start..end).contains(at));
    timeline.sort();
    timeline
}

fn without_time(line: &str) -> &str {
    match line.split_once(' ') {
        Some((time, rest)) if time.parse::<jiff::Timestamp>().is_ok() => rest.trim_start(),
        _ => line,
    }
}

/// Prints the workloads' own reports, and says whether all ended cleanly.
fn summarise(stage: &Stage, event: &Announced) -> bool {
    println!("\nWhat the workloads themselves reported:\n");
    let row = |cells: [&str; 5]| {
        println!(
            "{:<10}{:<10}{:<8}{:<10}{}",
            cells[0], cells[1], cells[2], cells[3], cells[4]
        )
    };
    row(["WORKLOAD", "PRIORITY", "NEEDS", "SIGTERM", "CLEAN EXIT"]);
    let mut clean = 0;
    for (name, priority, needs) in WORKLOADS {
        let Report {
            sigterm,
            clean_exit,
            ..
        } = stage.workloads.report(name);
        let [sigterm, exit] =
            [sigterm, clean_exit].map(|at| at.map_or("never".into(), |at| since(event, at)));
        row([
            name,
            &priority.map_or("critical".into(), |value| value.to_string()),
            &format!("{needs} s"),
            &sigterm,
            &exit,
        ]);
        clean += usize::from(clean_exit.is_some());
    }
    println!(
        "\n{clean} of {} finished before the VM was killed.",
        WORKLOADS.len()
    );
    clean == WORKLOADS.len()
}
