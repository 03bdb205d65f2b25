//! Spotfall's own terminate hook, and what a hook means for a terminating member.

use serde_json::json;
use spotfall_model::{ClusterState, MemberState, OWN_HOOK};

use crate::*;

fn hook(name: &str, timeout: u32) -> Value {
    let transition = "autoscaling:EC2_INSTANCE_TERMINATING";
    let hook = json!({ "AutoScalingGroupName": "nodes", "LifecycleHookName": name, "LifecycleTransition": transition, "HeartbeatTimeout": timeout });
    json!({ "LifecycleHooks": [hook] })
}

#[test]
fn the_hook_is_put_corrected_and_removed_but_never_in_shadow() {
    let plan = |hook: Value, settings: Value, mode| {
        let mut snapshot =
            snapshot(&[group("nodes", &["m5.xlarge"], json!({})), hook, config_map("spotfall", settings)]);
        snapshot.groups[0].hooks_are_known = true;
        json!(spotfall_planner::plan(&snapshot, &StoredState::default(), mode, NOW).plan.actions)
    };
    let (add, nothing) = (json!([{ "kind": "add-hook", "group": "nodes", "timeout_seconds": 300 }]), json!([]));
    assert_eq!(plan(hook("backup", 3600), json!({}), Mode::Active), add);
    assert_eq!(plan(hook("backup", 3600), json!({}), Mode::Shadow), nothing);
    assert_eq!(plan(hook("backup", 3600), json!({ "paused": "true" }), Mode::Active), nothing);
    assert_eq!(plan(hook("spotfall-drain", 300), json!({}), Mode::Active), nothing);
    assert_eq!(plan(hook("spotfall-drain", 60), json!({}), Mode::Active), add);
    assert_eq!(plan(hook(OWN_HOOK, 300), json!({}), Mode::Active), nothing);
    assert_eq!(plan(hook(OWN_HOOK, 900), json!({}), Mode::Active), add);

    let off = || json!({ "terminate-hook": "false" });
    assert_eq!(plan(hook(OWN_HOOK, 300), off(), Mode::Active), json!([{ "kind": "remove-hook", "group": "nodes" }]));
    assert_eq!(plan(hook("spotfall-drain", 300), off(), Mode::Active), nothing);
}

#[test]
fn plain_terminating_is_a_deadline_only_where_no_hook_follows() {
    let forces = |state: &str, hooks: Value| {
        let mut changes = members("nodes", &["m5.xlarge"]);
        changes["Instances"][0]["LifecycleState"] = json!(state);
        let record =
            json!({ "cause": "underused", "step": "draining", "since": ago(9), "deadline": ago(-500) }).to_string();
        let decision = decide(&[
            group("nodes", &["m5.xlarge"], changes),
            hooks,
            node(0, 7200, json!({}), json!({ "metadata>annotations": { "spotfall/removal": record } })),
            pods("web", 1, json!({ "cpu": 1 }), json!({ "spec>nodeName": "node-0" })),
        ]);
        decision.plan.actions.iter().any(|action| matches!(action, Action::Evict { force: true, .. }))
    };
    assert!(forces("Terminating", json!({ "LifecycleHooks": [] })));
    assert!(!forces("Terminating", hook(OWN_HOOK, 300)));
    assert!(!forces("Terminating", hook("backup", 300)));
    assert!(forces("Terminating:Proceed", hook(OWN_HOOK, 300)));
}

#[test]
fn a_hook_that_was_just_put_on_holds_though_the_read_lacks_it() {
    let state = |changed: Option<Timestamp>, wanted: bool| {
        let mut changes = members("nodes", &["m5.xlarge"]);
        changes["Instances"][0]["LifecycleState"] = json!("Terminating");
        let groups = json!({ "nodes": group("nodes", &["m5.xlarge"], changes)["AutoScalingGroups"][0] });
        let account = serde_json::from_value(json!({ "auto_scaling_groups": groups })).unwrap();
        let stored = serde_json::from_value(json!({ "groups": { "nodes": { "hook_changed": changed } } })).unwrap();
        let mut cluster = ClusterState::default();
        cluster.settings.terminate_hook = wanted;
        spotfall_inventory::snapshot("prod", cluster, &account, &stored).groups[0].members[0].state
    };
    assert_eq!(state(Some(ago(7)), true), MemberState::BeforeHook);
    assert_eq!([state(None, true), state(Some(ago(7)), false)], [MemberState::Terminating; 2]);
}

#[test]
fn a_pod_that_would_come_back_is_not_evicted_from_a_node_that_an_unknown_hook_holds() {
    let is_evicted = |tolerations: Value| {
        let mut both = members("nodes", &["m5.xlarge"; 2]);
        both["Instances"][0]["LifecycleState"] = json!("Terminating:Wait");
        let record = json!({ "cause": "empty", "step": "ending", "since": ago(40), "deadline": ago(-60) }).to_string();
        let decision = decide(&[
            group("nodes", &["m5.xlarge"], both),
            node(0, 7200, json!({}), json!({ "metadata>annotations": { "spotfall/removal": record } })),
            node(1, 7200, json!({}), json!({})),
            pods("web", 1, json!({ "cpu": 1 }), json!({ "spec>nodeName": "node-0", "spec>tolerations": tolerations })),
        ]);
        decision.plan.actions.iter().any(|action| matches!(action, Action::Evict { .. }))
    };
    assert_eq!([json!([]), json!([{ "operator": "Exists" }])].map(is_evicted), [true, false]);
}
