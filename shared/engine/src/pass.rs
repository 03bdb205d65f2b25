//! One pass, under the lease.

use spotfall_inventory::WhatIf;
use spotfall_inventory::aws::Account;
use spotfall_model::{
    Action, ClusterState, GroupFault, Memory, Plan, Price, SignedDuration, Snapshot, Status, Timestamp, after,
};
use spotfall_planner::Decision;
use spotfall_planner::record::Recorder;

use crate::apply::Applier;
use crate::lease::Lease;
use crate::metrics::Gauges;
use crate::{
    Announcement, CALL_TIMEOUT, Clock, Cloud, Cluster, Engine, Error, Fault, Invocation, Mode, Report, Signal, Store,
    reports,
};

/// The lease is not renewed while the planner runs, and must not run out.
const PLANNING_TIME: SignedDuration = SignedDuration::from_secs(8);
const LEAST_PLANNING_TIME: SignedDuration = SignedDuration::from_secs(1);

#[derive(Default)]
pub(crate) struct Passed {
    pub actions: usize,
    /// Every action that it tried failed.
    pub is_futile: bool,
    pub look_again: Option<Timestamp>,
    /// `None` if the cluster was not read.
    pub gauges: Option<Gauges>,
    /// These three go out once the lease is free.
    pub reports: Vec<Report>,
    pub announcements: Vec<Announcement>,
    pub status: Option<Status>,
}

/// What a pass would plan from now. Without a store, it is as if nothing were remembered.
pub async fn look(
    name: &str,
    cluster: &impl Cluster,
    cloud: &impl Cloud,
    store: Option<&impl Store>,
) -> Result<(Snapshot, Memory), Fault> {
    let (memory, signals) = match store {
        Some(store) => tokio::try_join!(store.load(), store.signals())?,
        None => Default::default(),
    };
    Ok((observe(name, cluster, cloud, None, &memory, &signals).await?, memory))
}

/// The plan for a snapshot with a what-if applied. Its cost "now" is that of the real cluster.
pub fn preview(
    mut snapshot: Snapshot,
    memory: &Memory,
    what_if: &WhatIf,
    mode: Mode,
    now: Timestamp,
) -> Result<Plan, Error> {
    let taken_away = what_if.apply(&mut snapshot).map_err(Error::WhatIf)?;
    let mut plan = spotfall_planner::plan(&snapshot, memory, mode, now).plan;
    plan.hourly_cost.now = Price(Price::from_dollars(plan.hourly_cost.now).0 + taken_away.0).dollars();
    Ok(plan)
}

async fn observe(
    name: &str,
    cluster: &impl Cluster,
    cloud: &impl Cloud,
    listed: Option<Account>,
    memory: &Memory,
    signals: &[(String, Signal)],
) -> Result<Snapshot, Fault> {
    let described = async {
        let mut account = match listed {
            Some(account) => account,
            None => cloud.list_groups(name).await?,
        };
        cloud.describe(name, &mut account, &memory.guarded_groups()).await.map(|()| account)
    };
    let (state, account) = tokio::try_join!(cluster.read(), described)?;
    let mut snapshot = spotfall_inventory::snapshot(name, state, &account, memory);
    for (_, signal) in signals {
        match signal {
            Signal::Failure(failure) => snapshot.failures.push(failure.clone()),
            Signal::Notice(notice) => snapshot.notices.push(notice.clone()),
            Signal::Tick | Signal::Wake | Signal::Hook { .. } => {}
        }
    }
    Ok(snapshot)
}

impl<K: Cluster, C: Cloud, S: Store> Engine<'_, K, C, S> {
    /// The plan that a pass would make now. It writes nothing, and takes no lease.
    pub async fn dry_run(&self, what_if: &WhatIf, clock: Clock) -> Result<Plan, Error> {
        let (snapshot, memory) = look(self.cluster_name, self.cluster, self.cloud, Some(self.store)).await?;
        preview(snapshot, &memory, what_if, self.mode, clock.now())
    }

    pub(crate) async fn pass(
        &self,
        lease: &Lease<'_, S>,
        invocation: &Invocation,
        number: u32,
    ) -> Result<Passed, Fault> {
        let (name, clock) = (self.cluster_name, invocation.clock);
        let (stored, signals) = tokio::try_join!(self.store.load(), self.store.signals())?;
        let keys: Vec<_> = signals.iter().map(|(key, _)| key.as_str()).collect();

        let mut listed = None;
        if stored.quiet_until.is_some_and(|until| clock.now() < until)
            && signals.iter().all(|(_, signal)| *signal == Signal::Tick)
        {
            let (has_demand, account) =
                tokio::try_join!(self.cluster.has_unscheduled_pods(), self.cloud.list_groups(name))?;
            let groups = spotfall_inventory::snapshot(name, ClusterState::default(), &account, &stored);
            if !has_demand && spotfall_planner::is_idle(&groups, &stored, clock.now()) {
                tracing::info!("idle");
                return self.store.forget(&keys).await.map(|()| Passed::default());
            }
            listed = Some(account);
        }

        let snapshot = observe(name, self.cluster, self.cloud, listed, &stored, &signals).await?;
        let stop_at = after(clock.now(), PLANNING_TIME)
            .min(after(invocation.deadline, -CALL_TIMEOUT * 2))
            .max(after(clock.now(), LEAST_PLANNING_TIME));
        let Decision { mut plan, mut memory, .. } =
            spotfall_planner::plan_in_time(&snapshot, &stored, self.mode, clock.now(), &|| clock.now() > stop_at);
        reports::log(&plan, self.mode);
        if self.mode == Mode::Active && snapshot.groups.iter().any(|group| group.fault == Some(GroupFault::Shadow)) {
            reports::log_shadow_groups(
                &spotfall_planner::plan(&snapshot, &stored, Mode::Shadow, clock.now()).plan,
                &snapshot,
            );
        }
        let gauges = Some(Gauges::new(&snapshot, &plan, clock.now()));
        let mut saved = stored;
        let passed = if self.mode == Mode::Active {
            give_tokens(&mut plan, &format!("{}-{number}", invocation.id));
            let mut recorder = Recorder { memory: &mut memory, settings: &snapshot.cluster.settings, now: clock.now() };
            let applier = Applier { cluster: self.cluster, cloud: self.cloud, lease, snapshot: &snapshot, clock };
            applier.intend(&plan, &mut recorder);
            self.save(lease, recorder.memory, &mut saved, clock).await?;

            let results = applier.apply(&plan).await;
            recorder.now = clock.now();
            applier.record(&results, &mut recorder);
            Passed {
                actions: results.iter().filter(|result| result.is_done()).count(),
                is_futile: !results.is_empty() && results.iter().all(|result| result.has_failed()),
                look_again: plan.look_again,
                reports: reports::of(&plan, &results, &mut memory, clock.now()),
                announcements: Announcement::fail_overs(name, &plan, &results),
                status: (number == 0 || plan.actions.is_empty() && memory != saved)
                    .then(|| Status::new(&snapshot, &memory, clock.now())),
                gauges,
            }
        } else {
            memory = memory.observations();
            Passed { gauges, ..Passed::default() }
        };
        self.save(lease, &memory, &mut saved, clock).await?;
        self.store.forget(&keys).await?;
        Ok(passed)
    }

    async fn save(&self, lease: &Lease<'_, S>, memory: &Memory, saved: &mut Memory, clock: Clock) -> Result<(), Fault> {
        if memory != saved {
            self.store.save(lease.owner, memory, clock.now()).await?;
            saved.clone_from(memory);
        }
        Ok(())
    }
}

fn give_tokens(plan: &mut Plan, prefix: &str) {
    let launches = plan.actions.iter_mut().flat_map(|action| match action {
        Action::ScaleUp { launches, .. } => launches.as_mut_slice(),
        _ => &mut [],
    });
    launches.enumerate().for_each(|(index, launch)| launch.token = format!("{prefix}-{index}"));
}
