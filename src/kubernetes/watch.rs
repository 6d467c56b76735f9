//! Keeps a view of some objects current, through any fault of the API server.

mod list_splitter;
mod stream;

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use k8s_openapi::Resource;
use lastcall_core::text::segment;
use serde::de::DeserializeOwned;
use tokio::sync::watch::Receiver;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};

use self::stream::{Event, Events, Line};
use super::client::{ApiError, Kube};

/// How long one watch request lasts, and so how long a dead one can go unnoticed while idle.
const WATCH_SECONDS: u32 = 120;
const LIST_TIMEOUT: Duration = Duration::from_secs(30);
/// This timeout doubles each time it is spent: when many nodes go at once, the API server is slow.
const URGENT_LIST_TIMEOUT: Duration = Duration::from_secs(5);
/// A drain causes changes, so a watch that is quiet then may be dead. The wait doubles each time.
const FIRST_QUIET: Duration = Duration::from_secs(1);
const LONGEST_QUIET: Duration = Duration::from_secs(8);
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

/// The part of an API object that is parsed. The rest is skipped without being stored.
pub trait Wire: DeserializeOwned + Send + 'static {
    /// The full type, which knows the object's URL.
    type Api: Resource;
    /// What [`run`] turns each object into.
    type View: From<Self>;
}

/// What a watch reports.
#[derive(Clone, Debug)]
pub enum Change<T> {
    /// The complete list, which replaces what was known.
    Listed(Vec<T>),
    Applied(T),
    /// An object was deleted, and this was its last state.
    Deleted(T),
    /// What is known may be stale until the next `Listed`.
    Failed(ApiError),
}

/// Which objects to watch, and how impatiently.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// Without a namespace, the watch covers all of them.
    pub namespace: Option<String>,
    pub fields: Option<String>,
    pub labels: Option<String>,
    /// While this is true, faults are retried quickly and silence is distrusted.
    pub urgent: Option<Receiver<bool>>,
    /// The longest wait between tries, where 30 s is too long.
    pub longest_retry: Option<Duration>,
    /// How long one watch request lasts, where a dead one must be noticed sooner than usual.
    pub watch_seconds: Option<u32>,
    /// Only changes matter, so after the first list an expired watch starts again from the present.
    /// This is for Events, which have no watch cache: each list of them is a scan of etcd.
    pub lists_once: bool,
    /// Watches that share these places take turns to list.
    pub list_places: Option<Arc<Semaphore>>,
}

impl Scope {
    pub fn fields(selector: impl Into<String>) -> Self {
        Self {
            fields: Some(selector.into()),
            ..Self::default()
        }
    }

    fn url<R: Resource>(&self) -> String {
        let root = if R::GROUP.is_empty() { "api" } else { "apis" };
        let namespace = self.namespace.as_deref().map(segment);
        let within = namespace
            .map(|name| format!("namespaces/{name}/"))
            .unwrap_or_default();
        let mut url = format!(
            "/{root}/{}/{within}{}?",
            R::API_VERSION,
            R::URL_PATH_SEGMENT
        );
        for (kind, selector) in [("field", &self.fields), ("label", &self.labels)] {
            url.extend(
                selector
                    .iter()
                    .map(|s| format!("{kind}Selector={}&", segment(s))),
            );
        }
        url
    }
}

/// Watches for ever.
pub async fn run<W: Wire>(kube: Kube, scope: Scope, emit: impl FnMut(Change<W::View>)) {
    run_as::<W, W::View>(kube, scope, emit).await;
}

/// As [`run`], but turns each object into a `V`.
pub async fn run_as<W: Wire, V: From<W>>(
    kube: Kube,
    scope: Scope,
    mut emit: impl FnMut(Change<V>),
) {
    let mut watcher = Watcher {
        kube,
        url: scope.url::<W::Api>(),
        lists_once: scope.lists_once,
        has_listed: false,
        list_places: scope.list_places,
        list_place: None,
        watch_seconds: scope.watch_seconds.unwrap_or(WATCH_SECONDS),
        longest_retry: scope.longest_retry.unwrap_or(LONGEST_RETRY),
        urgent: Urgency(scope.urgent),
        retry: FIRST_RETRY,
        quiet: FIRST_QUIET,
        urgent_list_timeout: URGENT_LIST_TIMEOUT,
    };
    let mut state = watcher.list_in_turn().await;
    loop {
        state = watcher.step::<W, V>(state, &mut emit).await;
    }
}

enum State<V> {
    /// A list is arriving.
    Listing {
        events: Events,
        objects: Vec<V>,
        /// A watch that went quiet is kept until the new list is complete. A list lacks the last
        /// state of what was deleted, and with it a pod's exit status.
        quiet_watch: Option<Events>,
    },
    /// The list is complete, and changes are arriving.
    Watching(Events),
    /// The list or the watch has failed. A new list follows after a wait.
    Failed(ApiError),
}

struct Watcher {
    kube: Kube,
    url: String,
    lists_once: bool,
    has_listed: bool,
    list_places: Option<Arc<Semaphore>>,
    /// The place is held until the list has arrived or failed.
    list_place: Option<OwnedSemaphorePermit>,
    watch_seconds: u32,
    longest_retry: Duration,
    urgent: Urgency,
    /// The wait after the next failure.
    retry: Duration,
    /// How long a watch may be silent while it is urgent.
    quiet: Duration,
    urgent_list_timeout: Duration,
}

impl Watcher {
    async fn list_in_turn<V>(&mut self) -> State<V> {
        if let Some(places) = self.list_places.clone() {
            self.list_place = places.acquire_owned().await.ok();
        }
        self.list(None)
    }

    fn list<V>(&self, quiet_watch: Option<Events>) -> State<V> {
        State::Listing {
            events: stream::follow(
                self.kube.client(),
                self.url.clone(),
                self.watch_seconds,
                self.lists_once && self.has_listed,
            ),
            objects: Vec::new(),
            quiet_watch,
        }
    }

    /// Waits for the next thing to happen, emits any change, and returns the next state.
    async fn step<W: Wire, V: From<W>>(
        &mut self,
        state: State<V>,
        emit: &mut impl FnMut(Change<V>),
    ) -> State<V> {
        let next = match state {
            State::Listing {
                events,
                objects,
                quiet_watch,
            } => {
                self.continue_list::<W, V>(events, objects, quiet_watch, emit)
                    .await
            }
            State::Watching(events) => self.continue_watch::<W, V>(events, emit).await,
            State::Failed(error) => {
                self.list_place = None;
                self.kube.note_failure(&error);
                // An expired watch is routine, and the new list follows shortly.
                if !error.is(410) {
                    emit(Change::Failed(error));
                }
                self.back_off().await;
                return self.list_in_turn().await;
            }
        };
        if !self.urgent.now() {
            self.quiet = FIRST_QUIET;
            self.urgent_list_timeout = URGENT_LIST_TIMEOUT;
        }
        next.unwrap_or_else(State::Failed)
    }

    async fn continue_list<W: Wire, V: From<W>>(
        &mut self,
        mut events: Events,
        mut objects: Vec<V>,
        mut quiet_watch: Option<Events>,
        emit: &mut impl FnMut(Change<V>),
    ) -> Result<State<V>, ApiError> {
        let patience = self.urgent_list_timeout;
        let event = tokio::select! {
            biased;
            event = next_of(&mut quiet_watch) => return match (event, quiet_watch) {
                // The quiet watch was alive after all, so the list is not needed.
                (Some(Ok(change)), Some(watch)) => self.changed::<W, V>(change, watch, emit),
                _ => Ok(State::Listing { events, objects, quiet_watch: None }),
            },
            event = timeout(LIST_TIMEOUT, events.next()) => event.ok().flatten(),
            () = self.urgent.for_at_least(patience) => {
                self.urgent_list_timeout = (patience * 2).min(LIST_TIMEOUT);
                return Err(ApiError::timed_out(patience));
            }
        };
        if let Event::Item(json) = event.ok_or_else(|| ApiError::timed_out(LIST_TIMEOUT))?? {
            objects.push(stream::parse::<W>(&json)?.into());
            return Ok(State::Listing {
                events,
                objects,
                quiet_watch,
            });
        }
        self.has_listed = true;
        self.list_place = None;
        emit(Change::Listed(objects));
        Ok(State::Watching(events))
    }

    /// The stream bounds each watch request itself, so there is no timeout here.
    async fn continue_watch<W: Wire, V: From<W>>(
        &mut self,
        mut events: Events,
        emit: &mut impl FnMut(Change<V>),
    ) -> Result<State<V>, ApiError> {
        let event = tokio::select! {
            biased;
            event = events.next() => event,
            () = self.urgent.for_at_least(self.quiet) => {
                self.quiet = (self.quiet * 2).min(LONGEST_QUIET);
                return Ok(self.list(Some(events)));
            }
        };
        let change = event.ok_or_else(|| ApiError::timed_out(LIST_TIMEOUT))??;
        self.changed::<W, V>(change, events, emit)
    }

    /// Emits a change that came from `watch`, which shows that the watch works.
    fn changed<W: Wire, V: From<W>>(
        &mut self,
        event: Event,
        watch: Events,
        emit: &mut impl FnMut(Change<V>),
    ) -> Result<State<V>, ApiError> {
        let object = |line: &[u8]| stream::parse::<Line<W>>(line).map(|line| line.object.into());
        match event {
            Event::Applied(line) => emit(Change::Applied(object(&line)?)),
            Event::Deleted(line) => emit(Change::Deleted(object(&line)?)),
            Event::Item(_) | Event::Listed => {}
        }
        self.retry = FIRST_RETRY;
        self.quiet = FIRST_QUIET * 2;
        Ok(State::Watching(watch))
    }

    async fn back_off(&mut self) {
        // Jitter keeps a whole cluster's agents from returning at once.
        let wait = self.retry.mul_f64(0.5 + fastrand::f64() / 2.0);
        tokio::select! {
            () = sleep(wait) => {}
            () = self.urgent.for_at_least(FIRST_RETRY) => {}
        }
        self.retry = (self.retry * 2).min(self.longest_retry);
    }
}

async fn next_of(stream: &mut Option<Events>) -> Option<Result<Event, ApiError>> {
    match stream {
        Some(stream) => stream.next().await,
        None => std::future::pending().await,
    }
}

/// Whether a drain is under way, for a watch that has been told.
struct Urgency(Option<Receiver<bool>>);

impl Urgency {
    fn now(&self) -> bool {
        self.0.as_ref().is_some_and(|urgent| *urgent.borrow())
    }

    /// Completes `time` after the watch is or becomes urgent.
    async fn for_at_least(&mut self, time: Duration) {
        if let Some(urgent) = &mut self.0
            && urgent.wait_for(|urgent| *urgent).await.is_ok()
        {
            return sleep(time).await;
        }
        std::future::pending().await
    }
}
