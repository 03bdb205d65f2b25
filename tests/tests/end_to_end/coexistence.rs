use serde_json::json;
use spotfall_tests::{Rig, Setup};

use crate::{by_hand, ends_with, web};

#[tokio::test]
async fn a_cluster_autoscaler_in_its_own_namespace_keeps_its_groups() {
    let groups = json!([{ "name": "theirs", "market": "spot" }, { "name": "ours" }]);
    let settings = json!({ "cluster-autoscaler-namespace": "scaling", "spot-patience": "1s" });
    let rig = Rig::start(by_hand(Setup::of(groups).settings(settings))).await;
    let updated = jiff::Timestamp::now().strftime("%Y-%m-%d %H:%M:%S +0000 UTC").to_string();
    let annotations = json!({ "cluster-autoscaler.kubernetes.io/last-updated": updated });
    let metadata = json!({ "namespace": "scaling", "name": "cluster-autoscaler-status", "annotations": annotations });
    for object in [
        json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": "scaling" } }),
        json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": { "status": "nodeGroups:\n- name: theirs" } }),
        web(3),
    ] {
        rig.admin.create(&object).await;
    }
    rig.until_unschedulable(3).await;
    rig.invoke("ScaleFunction", json!({})).await.unwrap();

    ends_with(&rig, 3, &[(0, 0), (1, 1)]).await;
    assert!(rig.log().contains("CLUSTER AUTOSCALER IS ACTING ON theirs"));
}
