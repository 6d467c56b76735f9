//! VMs that run, or may run again, whatever it looks like. None may be fenced.

use futures_util::future::join_all;
use lab::arm::{Call, Fault, VmView};
use lab::cloud_provider::{OUT_OF_SERVICE, has_taint};
use lab::estate::Site;
use lab::objects::system_uuid;
use lab::vm_loss::{AzureEstate, FENCE, Fences, KNOWN_VM, age_record, annotation};
use lab::{secs, until};
use serde_json::{Value, json};

#[derive(Default)]
struct Case {
    /// What the controller must log about the node. That shows which rule held it back.
    says: &'static str,
    shows: Option<fn(&mut VmView)>,
    fault: Option<Fault>,
    /// Every other node is cut off from the API server.
    is_connected: bool,
    is_new: bool,
    /// The VM's scale set gives 404 too, as everything does behind a wrong route.
    has_wrong_route: bool,
}

fn cases() -> Vec<Case> {
    let says = |says| Case {
        says,
        ..Case::default()
    };
    let shows = |text, shows: fn(&mut VmView)| Case {
        shows: Some(shows),
        ..says(text)
    };
    let fails = |text, fault| Case {
        fault: Some(fault),
        ..says(text)
    };
    vec![
        says("its VM is running"),
        fails(
            "grant Microsoft.Compute",
            Fault::Error(403, "AuthorizationFailed"),
        ),
        fails("HTTP 429", Fault::Throttle(3)),
        fails("no proof", Fault::Error(404, "SubscriptionNotFound")),
        fails("no proof", Fault::Error(404, "ResourceGroupNotFound")),
        Case {
            has_wrong_route: true,
            ..fails("no proof", Fault::Error(404, "NotFound"))
        },
        Case {
            is_new: true,
            ..shows("may be an old answer", |vm| vm.is_deleted = true)
        },
        shows("older than one", |vm| {
            vm.power = "deallocated";
            vm.time -= secs(60);
        }),
        // This answer is stale and undated, so only the Lease can tell.
        Case {
            is_connected: true,
            ..shows("renews its Lease", |vm| vm.power = "stopped")
        },
        shows("another VM", |vm| {
            vm.settle("deallocated");
            vm.id = system_uuid("another");
        }),
        shows("an operation is running", |vm| {
            (vm.power, vm.provisioning) = ("stopped", "updating");
        }),
        shows("neither running nor off", |vm| vm.settle("deallocating")),
        shows("hibernated", |vm| {
            vm.settle("deallocated");
            vm.is_hibernated = true;
        }),
        // This VM just outlives its deadline.
        Case {
            is_connected: true,
            ..says("")
        },
    ]
}

pub async fn all_cases(azure: &AzureEstate) {
    let site = azure.estate.site("alive").await;
    let cases = cases().into_iter().map(|case| check(azure, &site, case));
    tokio::join!(join_all(cases), wrong_provider_id(azure, &site));
}

/// Each node has a notice whose deadline passed 150 s ago.
async fn check(azure: &AzureEstate, site: &Site, case: Case) {
    let AzureEstate { estate, arm, .. } = azure;
    let machine = site
        .spare_with(|node| {
            if case.has_wrong_route {
                node.vm("lost_1")
            } else {
                node
            }
        })
        .await;
    let vm = if case.has_wrong_route {
        "lost_1"
    } else {
        &machine.vm
    };
    arm.add_vm(vm);
    if case.is_new {
        let is_known = |node: &Value| annotation(node, KNOWN_VM).is_some();
        machine.wait_until("the VM's record", is_known).await;
    } else {
        age_record(estate, &machine.path()).await;
    }
    let fences = Fences::watch(estate, &machine.name);
    let target = format!("{vm}/");
    let reads = || arm.requests(Call::Vm, &target);

    if let Some(shows) = case.shows {
        arm.change_vm(vm, shows);
    }
    if let Some(fault) = case.fault {
        arm.fail(Call::Vm, &target, fault, usize::MAX);
    }
    if case.has_wrong_route {
        let fault = Fault::Error(404, "NotFound");
        arm.fail(Call::VmParent, "lost/", fault, usize::MAX);
    }
    let deadline = jiff::Timestamp::now() - secs(150);
    let notice = json!({"v": 1, "id": "1", "source": "imds", "reason": "spot-eviction", "deadline": deadline.to_string()});
    let patch = json!({"metadata": {"annotations": {"lastcall/notice": notice.to_string()}}});
    estate.patch(&machine.path(), patch).await;
    if !case.is_connected {
        machine.power_off();
    }

    // By then a heartbeat has been missed, so the reads that follow could have been proof.
    let silent = std::time::Instant::now() + secs(13);
    let enough = if case.is_connected { 1 } else { 3 };
    let node = format!("\"{}\"", machine.name);
    until(
        &format!("{node} to log {:?}", case.says),
        secs(90),
        async || {
            let lines = estate.controller().lines();
            let says = |text: &str| text.contains(&node) && text.contains(case.says);
            (case.says.is_empty() || lines.iter().any(|line| says(&line.text)))
                && reads().iter().filter(|read| read.at > silent).count() >= enough
        },
    )
    .await;
    assert!(reads().iter().all(|read| !read.too_soon));
    for node in fences.states() {
        let is_fenced = annotation(&node, FENCE).is_some() || has_taint(&node, OUT_OF_SERVICE);
        assert!(!is_fenced, "{}: {node}", case.says);
    }
}

/// The address leads to somebody else's VM, which is never put on record.
async fn wrong_provider_id(azure: &AzureEstate, site: &Site) {
    azure.arm.add_vm("stranger");
    let address = json!({"spec": {"providerID": lab::objects::provider_id("stranger")}});
    let machine = site.spare_with(|node| node.set(address)).await;
    let controller = azure.estate.controller();
    (controller.wait_for_log("check the providerID", secs(60))).await;
    assert!(annotation(&machine.get().await, KNOWN_VM).is_none());
}
