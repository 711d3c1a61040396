//! Carries out the plans for one pod, from its admission until the server has forgotten it.
//!
//! Quick steps are awaited in turn. Whatever can take long (a pull, a probe, a hook, a container's run) is a task that ends
//! with [`News`], so that a deletion is never kept waiting.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use coracle_client::{Object, Severity, Typed};
use coracle_clock::Instant;
use coracle_runtime::{
    Container, Runtime, Stop,
    image::{Image, ImageError},
};
use k8s_openapi::api::core::v1::{self as core, Pod};
use tokio::{
    sync::watch,
    task::{AbortHandle, JoinSet},
};

use super::{
    Role, containers,
    hooks::Hook,
    plan::{Step, plan},
    probe::Prober,
    recovery,
    reporter::{self, Report},
    sandbox, sleep_until_some,
    state::{PostStart, ProbeKind, Sandbox, State},
    status::status,
    supply::Supply,
};
use crate::{
    node::{Context, Options},
    record::{End, PodRecord, Verdict, container_id},
};

/// How soon something that the machine refused is tried again.
pub(super) const RETRY: Duration = Duration::from_secs(10);

/// Stands for the index of a container, in an errand that concerns none.
pub(super) const WHOLE_POD: usize = usize::MAX;

/// What the server has said about the pod.
#[derive(Clone)]
pub enum Wanted {
    /// Nothing yet.
    Stored,
    Listed(Arc<Pod>),
    Gone,
}

/// Where a pod's record came from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    New,
    Stored,
    /// It was pieced together, since the stored one is missing or damaged.
    Salvaged,
}

/// What a container can have one task for at a time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Errand {
    Wait,
    Pull,
    Probe(ProbeKind),
    Hook(Hook),
    Measure,
}

impl Errand {
    pub fn is_pointless_when_stopping(self) -> bool {
        !matches!(self, Self::Wait | Self::Probe(ProbeKind::Readiness) | Self::Hook(Hook::PreStop))
    }
}

pub(super) enum News {
    Ended(End),
    Pulled(Result<Box<Image>, ImageError>),
    Probed(ProbeKind, bool),
    Hooked(Hook, Result<(), String>),
    Overflowed(String),
}

pub(super) struct Worker {
    pub context: Arc<Context>,
    pub state: State,
    tasks: JoinSet<News>,
    errands: BTreeMap<(usize, Errand), AbortHandle>,
    /// Set while the stored record is behind.
    pub save_at: Option<Instant>,
    /// Set while a finished pod still holds its sandbox.
    pub release_at: Option<Instant>,
    /// Containers that are to be removed.
    pub garbage: Vec<String>,
    /// Set while a container runs or may start.
    pub supply: Option<Supply>,
    pub is_listed: bool,
}

/// Returns the pod's reports and the work that makes them. `found` are the pod's existing containers.
pub fn work(
    context: Arc<Context>,
    record: PodRecord,
    origin: Origin,
    found: &[Container],
    wanted: watch::Receiver<Wanted>,
) -> (watch::Receiver<Arc<Report>>, impl Future<Output = ()> + use<>) {
    let (date, now) = (context.options.clock.now(), Instant::now());
    let mut state = State::new(record, date, now);
    let count_over = |state: &State| state.members().iter().filter(|member| member.is_over()).count();
    let over_before = count_over(&state);
    let recovery::Adopted { garbage, ended_unseen } =
        recovery::adopt(&mut state, found, &context.facts.session, date, now);
    // An outcome that was only just learned must be stored before it is reported, like any other.
    let save_at = (origin == Origin::Salvaged || count_over(&state) > over_before).then_some(now);
    let (tasks, errands, release_at) = (JoinSet::new(), BTreeMap::new(), state.record.finished.then_some(now));
    let mut worker =
        Worker { context, state, tasks, errands, save_at, release_at, garbage, supply: None, is_listed: false };
    worker.note_volumes();
    let (publisher, reports) = watch::channel(worker.report(None));
    let work = async move {
        let options = worker.context.options.clone();
        for index in ended_unseen {
            Box::pin(worker.recover_last_words(index)).await;
        }
        tokio::select! {
            biased;
            () = worker.run(wanted, &publisher) => {}
            never = reporter::run(&options, publisher.subscribe()) => match never {},
        }
    };
    (reports, work)
}

impl Worker {
    async fn run(&mut self, mut wanted: watch::Receiver<Wanted>, publisher: &watch::Sender<Arc<Report>>) {
        let mut places = self.context.place.subscribe();
        let (mut halts, mut evictions) = (self.context.halt_by.subscribe(), self.context.evictions.subscribe());
        let running: Vec<_> =
            self.state.members().iter().filter(|member| member.is_running()).map(|member| member.index).collect();
        if !running.is_empty() {
            let record = &self.state.record;
            Box::pin(sandbox::resume(&self.context.options, &record.pod, record.address.as_deref())).await;
        }
        running.into_iter().for_each(|index| self.await_end(index));
        loop {
            let latest = wanted.borrow_and_update().clone();
            self.take_in(latest);
            Box::pin(self.heed_node()).await;
            Box::pin(self.resupply()).await;
            let plan = plan(&self.state, Instant::now());
            if !plan.steps.is_empty() {
                for step in plan.steps {
                    Box::pin(self.execute(step)).await;
                }
                continue;
            }
            if self.state.is_gone && self.state.record.finished {
                Box::pin(self.remove()).await;
                return self.context.shelf.users.forget(self.state.record.pod.uid());
            }
            Box::pin(self.catch_up()).await;
            if self.state.is_evicted() {
                // The node measures again as soon as it sees the pod finished.
                Box::pin(self.collect_garbage()).await;
            }
            publisher.send_replace(self.report(Some(status(&self.state, self.context.place.borrow().address))));
            Box::pin(self.release()).await;
            Box::pin(self.collect_garbage()).await;
            tokio::select! {
                biased;
                Some(outcome) = self.tasks.join_next_with_id() => match outcome {
                    Ok((id, news)) => self.hear(id, news),
                    Err(failure) => super::pass_on_panic(failure),
                },
                Ok(()) = wanted.changed() => {}
                () = halts.changed() => {}
                () = evictions.changed() => {}
                () = Supply::due(&mut self.supply) => {}
                () = places.changed() => if let Sandbox::Failed { .. } = self.state.sandbox {
                    self.state.sandbox = Sandbox::Absent;
                },
                () = sleep_until_some([plan.wake_at, self.save_at, self.release_at].into_iter().flatten().min()) => {}
            }
        }
    }

    fn report(&self, status: Option<core::PodStatus>) -> Arc<Report> {
        let record = &self.state.record;
        let is_condemned = record.finished || (record.verdict.is_some() && record.histories.is_empty());
        let running =
            self.state.members().into_iter().filter(|member| member.is_running()).map(|member| self.id(member.index));
        let running: Vec<_> = running.collect();
        Arc::new(Report {
            pod: record.pod.clone(),
            status,
            is_listed: self.is_listed,
            is_condemned,
            is_halted: self.state.halt_by.is_some() && running.is_empty(),
            running,
        })
    }

    fn take_in(&mut self, wanted: Wanted) {
        self.is_listed = matches!(wanted, Wanted::Listed(_)) && !self.state.is_gone;
        match wanted {
            Wanted::Stored => {}
            Wanted::Gone => self.state.is_gone = true,
            Wanted::Listed(pod) => {
                let count = self.state.slots.len();
                if !Arc::ptr_eq(&pod, &self.state.record.pod) && self.state.update(pod) {
                    self.save_soon();
                    if let Some(supply) = &mut self.supply {
                        supply.is_stale = true;
                        supply.is_outgrown |= self.state.slots.len() > count;
                    }
                    // A changed image makes its pull pointless.
                    for index in 0..self.state.slots.len() {
                        let is_wanted = self.state.slots[index].is_pulling;
                        self.cancel(index, |errand| errand == Errand::Pull && !is_wanted);
                    }
                }
            }
        }
    }

    async fn execute(&mut self, step: Step) {
        match step {
            Step::Prepare => self.prepare().await,
            Step::Fetch(index) => self.fetch(index).await,
            Step::BackOffPull(index) => self.back_off_pull(index),
            Step::Start(indexes) => self.start(&indexes).await,
            Step::PostStart(index) => {
                self.state.slots[index].post_start = PostStart::Begun;
                self.run_hook(index, Hook::PostStart);
            }
            Step::Probe(index, kind) => self.probe(index, kind),
            Step::MeasureVolumes => self.measure_volumes(),
            Step::ExceedDeadline => {
                let message = "Pod was active on the node longer than the specified deadline";
                self.options().recorder.normal(&*self.state.record.pod, "DeadlineExceeded", message);
                self.state.record.verdict = Some(Verdict::failed("DeadlineExceeded", message.into()));
                self.save_at = Some(Instant::now());
            }
            Step::EndBy(kill_at) => {
                self.state.kill_at = Some(kill_at);
                for index in 0..self.state.slots.len() {
                    self.cancel(index, Errand::is_pointless_when_stopping);
                }
            }
            Step::Stop(index, why) => self.stop(index, why),
            Step::Ask(index) => self.signal(index, Stop::Ask).await,
            Step::Kill(index) => self.signal(index, Stop::Kill).await,
            Step::Finish => {
                self.tasks.abort_all();
                self.errands.clear();
                self.state.record.finished = true;
                if self.state.is_evicted() {
                    self.garbage.extend(self.state.record.container_ids());
                }
                self.state.record.copies = Default::default();
                self.note_volumes();
                (self.save_at, self.release_at) = (Some(Instant::now()), Some(Instant::now()));
            }
        }
    }

    async fn prepare(&mut self) {
        let record = &mut self.state.record;
        self.state.sandbox = match sandbox::prepare(&self.context, record).await {
            Ok((sources, address)) => {
                record.address = address;
                Sandbox::Ready(sources)
            }
            Err(sandbox::Failure::NoSubnet) => {
                Sandbox::Failed { message: "the node has not been given a podCIDR yet".into(), retry_at: None }
            }
            Err(sandbox::Failure::Refused(reason, message)) => {
                self.context.options.recorder.warning(&*record.pod, reason, &message);
                Sandbox::Failed { message, retry_at: Some(Instant::now() + RETRY) }
            }
        };
        self.note_volumes();
    }

    /// Tells the node which persistent volumes the pod uses.
    pub fn note_volumes(&self) {
        let record = &self.state.record;
        let has_run = record.histories.values().any(|history| !history.current.stale);
        self.context.shelf.users.note(record, has_run || matches!(self.state.sandbox, Sandbox::Ready(_)));
    }

    fn probe(&mut self, index: usize, kind: ProbeKind) {
        self.state.slots[index].probing.push(kind);
        let prober = Prober::new(&self.context, &self.state, index, kind, self.id(index));
        self.spawn(index, Errand::Probe(kind), async move { News::Probed(kind, prober.until_change().await) });
    }

    fn hear(&mut self, task: tokio::task::Id, news: News) {
        // A task that was cancelled just as it ended speaks of a run that is over.
        let Some((&(index, errand), _)) = self.errands.iter().find(|(_, handle)| handle.id() == task) else { return };
        self.errands.remove(&(index, errand));
        match news {
            News::Ended(end) => self.ended(index, end),
            News::Pulled(outcome) => self.pulled(index, outcome),
            News::Hooked(hook, outcome) => self.hooked(index, hook, outcome),
            News::Overflowed(message) => self.evict(message),
            News::Probed(kind, passed) => {
                let (name, slot) = (self.container(index).name.clone(), &mut self.state.slots[index]);
                slot.probing.retain(|&running| running != kind);
                match (kind, self.state.record.run_mut(&name)) {
                    (ProbeKind::Readiness, _) => slot.is_ready = Some(passed),
                    (ProbeKind::Startup, Some(run)) if passed => {
                        run.passed_startup_probe = true;
                        self.save_soon();
                    }
                    _ => slot.failed_probe = Some(kind),
                }
            }
        }
    }

    pub fn spawn(&mut self, index: usize, errand: Errand, task: impl Future<Output = News> + Send + 'static) {
        self.cancel(index, |running| running == errand);
        let task: futures_util::future::BoxFuture<News> = Box::pin(task);
        self.errands.insert((index, errand), self.tasks.spawn(task));
    }

    pub fn cancel(&mut self, index: usize, which: impl Fn(Errand) -> bool) {
        self.errands
            .extract_if(.., |&(of, errand), _| of == index && which(errand))
            .for_each(|(_, handle)| handle.abort());
    }

    pub fn event(&self, index: usize, severity: Severity, reason: &'static str, message: String) {
        let member = self.state.members()[index];
        let path = field_path(member.role, member.container);
        self.options().recorder.record(Pod::kind(), &*self.state.record.pod, Some(path), severity, reason, message);
    }

    pub fn options(&self) -> &Options {
        &self.context.options
    }

    pub fn runtime(&self) -> &Arc<dyn Runtime> {
        self.options().runtime_of(&self.state.record.pod)
    }

    pub fn container(&self, index: usize) -> &core::Container {
        self.state.members()[index].container
    }

    /// The id of the container's current run.
    pub fn id(&self, index: usize) -> String {
        let (record, name) = (&self.state.record, &self.container(index).name);
        container_id(record.pod.uid(), name, record.run(name).map_or(0, |run| run.attempt))
    }
}

pub(super) fn container_event(
    options: &Options,
    pod: &Pod,
    index: usize,
    severity: Severity,
    reason: &'static str,
    message: String,
) {
    let path = containers(pod).nth(index).map(|(role, container)| field_path(role, container));
    options.recorder.record(Pod::kind(), pod, path, severity, reason, message);
}

fn field_path(role: Role, container: &core::Container) -> String {
    format!("spec.{}{{{}}}", role.field(), container.name)
}
