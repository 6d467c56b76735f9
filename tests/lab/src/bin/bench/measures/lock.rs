//! Both ends of a shutdown: logind's signal to the first request, and the ack to the release.

use std::path::Path;

use lab::kubelet::Kubelet;
use lab::{ApiProxy, Controllers, eventually, millis};
use tokio::time::sleep;

use crate::figures::{Figures, Row, Samples, Unit};
use crate::pods;
use crate::rig::{Rig, SOON};

const SHUTDOWNS_PER_REPEAT: usize = 6;

pub async fn run(binary: &Path, repeats: usize) -> Figures {
    let rig = Rig::start(binary, Controllers::None).await;
    let (_lease, site) = (rig.hold_lease(), rig.site().await);
    let kubelet = Kubelet::start(&rig.cluster, &site.node);
    let proxy = ApiProxy::start(&rig.cluster);
    let kubeconfig = proxy.kubeconfig_for_token(&site.token);
    let agent = rig.agent_through(&site, &kubeconfig).await;

    let [mut first_request, mut release] = [Unit::Millis; 2].map(Samples::new);
    for number in 0..repeats * SHUTDOWNS_PER_REPEAT {
        rig.cluster.create(pods::small(&site, number)).await;
        agent.logind.wait_held(SOON).await;
        sleep(millis(100)).await;
        let signalled = agent.logind.begin_shutdown().await;
        kubelet.wait_ended(&pods::name(number), SOON).await;
        let asked = eventually("a request", SOON, async || {
            let mut writes = proxy
                .requests("*", "")
                .into_iter()
                .filter(|r| r.method != "GET");
            writes.find(|request| request.at >= signalled)
        })
        .await;
        first_request.add_time(asked.at - signalled);

        sleep(millis(150)).await;
        assert_eq!(agent.logind.held(), 1, "the lock went before the ack");
        let acked = site.ack().await;
        release.add_time(agent.logind.wait_released(SOON).await - acked);
        agent.logind.cancel_shutdown().await;
        site.wait_restored().await;
    }
    let row = |measure: &str, samples| Row::at_most(measure, samples, 20.0);
    Figures {
        rows: vec![
            row("logind's signal to the first request", &first_request),
            row("Ack to lock released", &release),
        ],
        notes: vec![format!("lock: {} shutdowns", release.count())],
        ..Figures::default()
    }
}
