//! Draws a history from a seed: ordinary groups and workloads, and six stormy minutes.

mod ahead;

use serde_json::{Value, json};
use spotfall_model::SignedDuration;
use spotfall_sandbox::{Faults, Scenario};

/// Faults and changes happen in this part of a history. It begins once Spotfall has had its first pass.
const STORM: std::ops::Range<i64> = 5..360;
/// From the end of the last outage to the end of the history.
const SETTLING_SECONDS: i64 = 1290;
const HOST: &str = "kubernetes.io/hostname";
const ZONE: &str = "topology.kubernetes.io/zone";

#[derive(Clone)]
pub(crate) struct Draw {
    /// As a scenario file has it.
    pub scenario: Value,
    pub faults: Faults,
}

impl Draw {
    /// Waits are shortened so that a history holds many removals and returns.
    pub(crate) fn of(seed: u64) -> Self {
        let mut generator = Generator(fastrand::Rng::with_seed(seed));
        let has_gpus = generator.chance(10);
        let mut groups: Vec<_> = (0..generator.0.usize(1..=3)).map(|index| generator.group(index)).collect();
        let mut workloads: Vec<_> = (0..generator.0.usize(1..=3)).map(|index| generator.workload(index)).collect();
        if has_gpus {
            generator.add_gpus(&mut groups, &mut workloads);
        }
        let mut timeline: Vec<_> =
            (0..generator.0.usize(3..10)).map(|_| generator.step(&groups, workloads.len())).collect();
        // Some outages last long after the storm, so that pods have to be placed in spite of them.
        let recovery = generator.pick(&[STORM.end, STORM.end, STORM.end, 900]);
        timeline.push(json!({ "at": format!("{recovery}s"), "recover": {} }));
        // A hook is meant to let go of an instance once Spotfall has been down for that long, so it outlasts the storm.
        let settings = json!({
            "hook-timeout": "7m",
            "scale-down-interval": "30s", "scale-down-empty-time": "30s", "scale-down-unneeded-time": "50s", "scale-down-unready-time": "2m",
            "on-demand-stay": "1m", "hold-off": "45s", "max-hold-off": "90s", "boot-timeout": "2m", "drain-timeout": "2m", "detach-timeout": "30s",
            "rebalance-interval": "30s", "unknown-taint-grace": "30s", "disruption-percent": 50, "max-nodes": generator.pick(&["none", "none", "8"]),
        });
        let mut scenario = json!({
            "seed": seed, "duration": format!("{}s", recovery + SETTLING_SECONDS), "boot-time": generator.pick(&["15s", "50s"]),
            "watch": generator.chance(50), "settings": settings, "groups": groups, "workloads": workloads, "timeline": timeline,
        });
        let faults = generator.faults();
        generator.add_savings(&mut scenario);
        generator.add_renewals(&mut scenario, recovery);
        generator.add_demand_ahead(&mut scenario);
        generator.add_exceptions(&mut scenario);
        Self { scenario, faults }
    }

    pub(crate) fn scenario(&self) -> Scenario {
        Scenario { faults: self.faults.clone(), ..serde_json::from_value(self.scenario.clone()).unwrap() }
    }
}

fn list<'s>(scenario: &'s mut Value, key: &str) -> &'s mut Vec<Value> {
    scenario[key].as_array_mut().unwrap()
}

struct Generator(fastrand::Rng);

impl Generator {
    fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.0.usize(..options.len())].clone()
    }

    fn chance(&mut self, percent: u32) -> bool {
        self.0.u32(..100) < percent
    }

    fn group(&mut self, index: usize) -> Value {
        let kind = self.pick(&["auto-scaling", "auto-scaling", "auto-scaling", "ec2-fleet", "spot-fleet"]);
        let is_spot = kind == "spot-fleet" || self.chance(if index == 0 { 80 } else { 33 });
        let mut group = json!({
            "name": format!("group-{index}"),
            "kind": kind,
            "market": if is_spot { "spot" } else { "on-demand" },
            "zones": self.pick(&[&["a"][..], &["b"], &["a", "b"], &["a", "b"], &["a", "b", "c"], &["a", "b", "c"]]),
            "picks": self.pick(&["smallest", "largest", "any"]),
        });
        let (is_group, mut unit) = (kind == "auto-scaling", 1);
        match self.0.u32(..9) {
            0 => group["types"] = json!(["m5.xlarge", "m5.2xlarge"]),
            1 => {
                (group["types"], group["weights"], unit) =
                    (json!(["m5.xlarge", "m5.2xlarge"]), json!({ "m5.xlarge": 2, "m5.2xlarge": 4 }), 2)
            }
            2 if is_spot => group["on-demand-base"] = json!(1),
            3 | 4 if is_group => group["launch-configuration"] = json!(true),
            3 => {
                (group["types"], group["weights"], group["weight-divisor"], unit) =
                    (json!(["m5.xlarge", "m5.2xlarge"]), json!({ "m5.xlarge": 3, "m5.2xlarge": 6 }), json!(2), 2)
            }
            5 if is_group => group["managed"] = json!(true),
            6 => group["reserved-milli-cpu"] = json!(1000),
            _ => {}
        }
        let min = self.pick(&[0, 0, 0, 1]);
        let base = if is_group { 0 } else { group["on-demand-base"].as_u64().unwrap_or(0) as u32 };
        (group["min"], group["size"], group["max"]) =
            (json!(min * unit), json!(self.0.u32(min.max(base)..4) * unit), json!(self.pick(&[4, 20, 20]) * unit));
        if is_group {
            group["az-rebalance"] = json!(self.chance(80));
            group["hooks"] = json!(self.pick(&[&[][..], &[], &[], &[], &[], &[], &["spotfall"], &["backup"]]));
            group["deregistration-delay"] = json!(self.pick(&["0s", "0s", "0s", "40s"]));
        } else {
            // A fleet has no hook, and an on-demand instance gets no notice: nothing could save its pods.
            group["no-termination"] = json!(!is_spot || base > 0 || self.chance(50));
        }
        group
    }

    fn workload(&mut self, index: usize) -> Value {
        let name = format!("app-{index}");
        let annotations = [
            json!({}),
            json!({}),
            json!({}),
            json!({}),
            json!({ "karpenter.sh/do-not-disrupt": "true" }),
            json!({ "spotfall/on-demand": "never" }),
        ];
        json!({
            "name": name,
            "replicas": self.0.u32(..7),
            "cpu": self.pick(&["200m", "500m", "1", "1", "3"]),
            "stateful": self.chance(25),
            "volume-zone": self.chance(15).then(|| self.pick(&["a", "b"])),
            "max-unavailable": self.pick(&[None, None, Some(0), Some(1), Some(1), Some(1)]),
            "start-time": self.pick(&["0s", "0s", "10s", "45s"]),
            "stop-time": self.pick(&["0s", "5s", "25s"]),
            "annotations": self.pick(&annotations),
            "spec": self.constraints(&name),
        })
    }

    fn constraints(&mut self, name: &str) -> Value {
        let (own, key) = (json!({ "matchLabels": { "app": name } }), self.pick(&[HOST, ZONE]));
        let required = |kind: &str, selector: &Value| {
            let term = json!({ "topologyKey": key, "labelSelector": selector });
            json!({ "affinity": { kind: { "requiredDuringSchedulingIgnoredDuringExecution": [term] } } })
        };
        match self.0.u32(..20) {
            0..=3 => {
                let spread = json!({ "maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": own });
                json!({ "topologySpreadConstraints": [spread] })
            }
            4 | 5 => required("podAntiAffinity", &own),
            6 => required("podAffinity", &own),
            7 => required("podAffinity", &json!({ "matchLabels": { "app": "app-0" } })),
            8 | 9 => json!({ "tolerations": [{ "operator": "Exists" }] }),
            10 => json!({ "nodeSelector": { ZONE: "us-east-1a" } }),
            _ => json!({}),
        }
    }

    fn add_gpus(&mut self, groups: &mut Vec<Value>, workloads: &mut Vec<Value>) {
        let (mut group, mut workload) = (self.group(groups.len()), self.workload(workloads.len()));
        (group["types"], group["weights"], group["weight-divisor"]) = (json!(["g4dn.xlarge"]), json!({}), json!(1));
        group["taints"] = json!([{ "key": "nvidia.com/gpu", "effect": "NoSchedule" }]);
        workload["spec"]["tolerations"] = json!([{ "key": "nvidia.com/gpu", "operator": "Exists" }]);
        workload["spec"]["containers"] = json!([{ "resources": { "limits": { "nvidia.com/gpu": 1 } } }]);
        groups.push(group);
        workloads.push(workload);
    }

    fn step(&mut self, groups: &[Value], workloads: usize) -> Value {
        let (at, group) = (format!("{}s", self.0.i64(STORM)), self.pick(groups));
        let (name, change) = match self.0.u32(..22) {
            0..=6 => (
                "scale",
                json!({ "workload": format!("app-{}", self.0.usize(..workloads)), "replicas": self.pick(&[0, 1, 4, 9]) }),
            ),
            7 if self.chance(50) => ("outage", json!({ "launches": "no-addresses", "zone": self.pick(&["a", "b"]) })),
            7..=11 => {
                let launches = self.pick(&["fail", "fail", "stay-open", "stay-open", "hit-quota", "never-join"]);
                let (market, zone) = (self.pick(&["spot", "spot", "on-demand"]), self.pick(&[None, Some("a")]));
                (
                    "outage",
                    json!({ "launches": launches, "market": market, "zone": zone, "spare": self.0.u32(..2), "late": self.0.u32(..3) }),
                )
            }
            12 => ("recover", json!({})),
            13..=15 => ("interrupt", json!({ "nodes": self.pick(&[1, 2, 9]) })),
            16 => ("recommend-rebalance", json!({ "nodes": 2 })),
            17 | 18 if group["managed"] == true => ("upgrade", json!({ "group": group["name"], "for": "5m" })),
            17 | 18 => {
                ("set-target", json!({ "group": group["name"], "to": self.0.u64(group["min"].as_u64().unwrap()..=4) }))
            }
            19 => ("wipe-table", json!({})),
            20 => ("replace-nodes", json!({ "nodes": 1 })),
            // AWS gives days of notice. A Spotfall that is down at the very end cannot evict what had to stay until then.
            _ => self.pick(&[("break-nodes", json!({ "nodes": 1 })), ("schedule-maintenance", json!({ "in": "8m" }))]),
        };
        json!({ "at": at, name: change })
    }

    /// Consolidation with a cheaper group to move to, reservations, Jobs and windows.
    fn add_savings(&mut self, scenario: &mut Value) {
        if self.chance(40) {
            scenario["settings"]["consolidation"] = json!(true);
            scenario["settings"]["consolidate-after"] = json!(self.pick(&["30s", "90s"]));
            let mut other = self.group(list(scenario, "groups").len());
            (other["types"], other["weights"], other["weight-divisor"]) =
                (json!([self.pick(&["m5.large", "c5.xlarge", "m5a.xlarge", "m5a.2xlarge"])]), json!({}), json!(1));
            list(scenario, "groups").extend(self.chance(70).then_some(other));
        }
        for group in list(scenario, "groups").iter_mut().filter(|it| it["market"] == "on-demand") {
            let may_target = group["kind"] == "auto-scaling"
                && group["types"].as_array().is_none_or(|types| types.len() == 1)
                && group["launch-configuration"] != true;
            match self.0.u32(..10) {
                0 => group["tags"] = json!({ "spotfall/prepaid": self.pick(&["2", "8"]) }),
                1 => group["reservation"] = json!({ "count": 2, "ends-after": self.pick(&["0s", "5m"]) }),
                2 if may_target => group["reservation"] = json!({ "count": 5, "targeted": true }),
                _ => {}
            }
        }
        for workload in list(scenario, "workloads").iter_mut().filter(|it| it["stateful"] == false) {
            if self.chance(12) {
                workload["runs-for"] = json!(self.pick(&["90s", "6m", "2h"]));
            }
        }
        if self.chance(15) {
            let causes = self.pick(&[&[][..], &[], &["consolidation", "drifted"], &["empty", "return-to-spot"]]);
            let budget = json!({ "nodes": self.pick(&["0", "0", "1", "20%"]), "causes": causes, "time-zone": "Asia/Kolkata",
                "schedule": format!("{} 5 * * *", self.0.u32(30..40)), "duration": self.pick(&["3m", "6m"]) });
            scenario["settings"]["disruption-budgets"] = json!(json!([budget]).to_string());
        }
    }

    /// New templates, some of which are broken until the recovery, instance refreshes, and a maximum age.
    fn add_renewals(&mut self, scenario: &mut Value, recovery: i64) {
        if self.chance(3) {
            scenario["settings"]["max-node-age"] = json!("30m");
        }
        if !self.chance(25) {
            return;
        }
        scenario["settings"]["replace-drifted"] = json!(self.chance(85));
        let (group, at, is_broken) = (self.pick(list(scenario, "groups")), self.0.i64(STORM), self.chance(25));
        let (name, timeline) = (&group["name"], list(scenario, "timeline"));
        timeline.push(json!({ "at": format!("{at}s"), "new-template": { "group": name, "broken": is_broken } }));
        if is_broken {
            timeline.push(json!({ "at": format!("{recovery}s"), "new-template": { "group": name } }));
        } else if group["kind"] == "auto-scaling" && self.chance(20) {
            timeline
                .push(json!({ "at": format!("{}s", at + self.0.i64(0..90)), "refresh-instances": { "group": name } }));
        }
    }

    /// Jobs that may be evicted, groups whose tags differ from the cluster's settings, and other times to repay a move in.
    fn add_exceptions(&mut self, scenario: &mut Value) {
        if self.chance(15) {
            scenario["settings"]["evict-jobs"] = json!(true);
        }
        for (tag, values) in [
            ("spotfall/consolidation", ["true", "false"]),
            ("spotfall/consolidate-after", ["30s", "4m"]),
            ("spotfall/replace-drifted", ["true", "false"]),
        ] {
            let groups = list(scenario, "groups");
            let group = self.0.usize(..groups.len());
            if self.chance(10) {
                groups[group]["tags"][tag] = json!(self.pick(&values));
            }
        }
        if self.chance(30) {
            scenario["settings"]["consolidation-payback"] = json!(self.pick(&["2m", "10m", "4h"]));
        }
    }

    fn faults(&mut self) -> Faults {
        let mut rate = |most: f64| if self.chance(50) { most * self.0.f64() } else { 0.0 };
        let mut faults = Faults {
            from: SignedDuration::from_secs(STORM.start),
            until: SignedDuration::from_secs(STORM.end),
            crash: rate(0.02),
            timeout: rate(0.04),
            throttle: rate(0.1),
            pause: rate(0.01),
            stale_read: rate(0.8),
            partial_read: rate(0.1),
            lost_event: rate(0.5),
            repeated_event: rate(1.0),
            late_event: rate(0.5),
            stuck_fleet: rate(0.3),
            ..Faults::default()
        };
        for downtime in &mut faults.downtime {
            let start = self.0.i64(STORM.start..STORM.end - 90);
            *downtime =
                SignedDuration::from_secs(start)..SignedDuration::from_secs(start + self.pick(&[0, 0, 0, 20, 90]));
        }
        (faults.decrement_is_one, faults.launch_leaves_target) = (self.chance(20), self.chance(10));
        faults
    }
}
