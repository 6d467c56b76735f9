//! The last eviction of 100 pods under one budget, whose evictions collide in the API server.

use std::path::Path;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use lab::api::{JSON, path_of};
use lab::objects::Budget;
use lab::{Controllers, millis, until};
use tokio::time::sleep;

use super::evict;
use crate::figures::{Figures, Panel, Row, best};
use crate::pods;
use crate::profile::Profile;
use crate::rig::{Rig, SOON, Site};

const PODS: usize = 100;
/// The peer starts its requests this many milliseconds apart. The fastest counts.
const PACES: [u64; 4] = [0, 5, 10, 20];

pub async fn run(binary: &Path, repeats: usize) -> Figures {
    let rig = Rig::start(binary, Controllers::Passive).await;
    let _lease = rig.hold_lease();
    let mut profile = Profile::new();
    let mut peers = PACES.map(|pace| (pace, Profile::new()));
    for _ in 0..repeats {
        evict::lastcall(&rig, &guarded_node(&rig).await, PODS, &mut profile).await;
        for (pace, profile) in &mut peers {
            paced(&rig, millis(*pace), profile).await;
        }
    }
    let (pace, Profile { total: fastest, .. }) = best(&peers);
    let (ours, at_once) = (&profile.total, &peers[0].1.total);
    let title = format!("Last eviction accepted, {PODS} pods under one budget");
    let mut notes = vec![format!("budget: lastcall: {profile}")];
    notes.extend(
        peers
            .iter()
            .map(|(pace, profile)| format!("budget: {pace} ms apart: {profile}")),
    );
    Figures {
        rows: vec![Row {
            measure: title.clone(),
            lastcall: format!("{ours}; {PODS} pods for {PODS} allowances"),
            peers: format!("Best pacing, {pace} ms: {fastest}. All at once: {at_once}"),
            target: "No slower than the best pacing; no allowance wasted".into(),
            met: ours.median() <= fastest.median(),
        }],
        notes,
        panels: vec![Panel {
            title,
            bars: vec![
                ("lastcall".into(), ours.clone()),
                ("best pacing".into(), fastest.clone()),
                ("all at once".into(), at_once.clone()),
            ],
        }],
        ..Figures::default()
    }
}

/// The budget allows exactly as many evictions as there are pods. A wasted one comes back after
/// two minutes, so a run that wastes one fails.
async fn guarded_node(rig: &Rig) -> Site {
    let site = rig.site().await;
    let pod = |site: &Site, n| {
        pods::small(site, n)
            .owner("ReplicaSet", "web")
            .label("app", "web")
    };
    pods::run(&site, PODS, pod).await;
    let budget = path_of(
        &site
            .api
            .create(Budget::new(&site.namespace, "web", 0))
            .await,
    );
    until("the budget's status", SOON, async || {
        site.api.get(&budget).await["status"]["disruptionsAllowed"] == PODS
    })
    .await;
    site
}

/// From its first request. It tries again at once after a collision.
async fn paced(rig: &Rig, pace: Duration, profile: &mut Profile) {
    let site = guarded_node(rig).await;
    let api = site.api.with_token(&site.token);
    sleep(millis(400)).await;
    let began = Instant::now();
    join_all((0..PODS).map(async |number| {
        sleep(pace * number as u32).await;
        let (path, body) = pods::eviction(&site, number);
        let accepted = async || api.request("POST", &path, JSON, &body).await.0 == 201;
        until("an eviction to be accepted", SOON, accepted).await;
    }))
    .await;
    profile.add(rig, &site, began, &rig.evictions(&site, began, PODS).await);
}
