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
