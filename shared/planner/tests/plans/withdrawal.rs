use serde_json::json;

use crate::*;

#[test]
fn a_target_is_not_lowered_until_every_member_can_be_protected() {
    let once_lapsed = |state: &str| {
        let mut changes = with(members("nodes", &["m5.xlarge"]), json!({ "DesiredCapacity": 3 }));
        changes["Instances"][0]["LifecycleState"] = json!(state);
        let documents = [group("nodes", &["m5.xlarge"], changes)];
        let mut memory = decide(&documents).memory;
        memory.groups.get_mut("nodes").unwrap().orders[0].since = ago(600);
        let decision = decide_with(&documents, &memory);
        assert!(decision.plan.look_again.is_some());
        actions(&decision)
    };
    assert_eq!(once_lapsed("Pending:Wait"), [""; 0]);
    assert_eq!(once_lapsed("InService"), ["withdraw what nodes has not filled, from 3 to 1"]);
}

#[test]
fn a_protection_that_only_its_node_records_begins_one_guard_and_no_more() {
    let mut changes = members("nodes", &["m5.xlarge"]);
    changes["Instances"][0]["ProtectedFromScaleIn"] = json!(true);
    let annotations = json!({ "spotfall/protected-until": ago(-60), "karpenter.sh/do-not-disrupt": "true" });
    let node = node(0, 7200, json!({}), json!({ "metadata>annotations": annotations }));
    let (snapshot, mut memory) = (snapshot(&[group("nodes", &["m5.xlarge"], changes), node]), StoredState::default());
    let is_guarded_at = |minute: i64| {
        memory = spotfall_planner::plan(&snapshot, &memory, Mode::Active, ago(-60 * minute)).memory;
        !memory.guarded_groups().is_empty()
    };
    assert_eq!([0, 2, 4, 6].map(is_guarded_at), [true, false, false, false]);
}
