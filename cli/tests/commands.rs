//! Each command's output, from files. The live commands are among the end-to-end tests.

use std::ops::Add;
use std::path::Path;
use std::process::Command;

use insta::assert_snapshot;
use serde_json::{Value, json};

const CLUSTER: &str = "--cluster prod --from tests/fixtures/cluster";
const SNAPSHOT: &str = "--from tests/fixtures/snapshot-1.json";

/// The exit code, and all that was printed.
fn run(line: &str) -> (i32, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_spotfall"))
        .args(line.split(' '))
        .env_clear()
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn output(line: &str) -> String {
    let (code, text) = run(line);
    assert_eq!(code, 0, "{text}");
    text
}

fn fixture(name: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)).unwrap()
}

/// Plans from the fixtures, with `groups` in place of the groups' own file.
fn plan_with(groups: &[&[u8]]) -> (i32, String) {
    let folder = tempfile::tempdir().unwrap();
    groups
        .iter()
        .enumerate()
        .for_each(|(index, bytes)| std::fs::write(folder.path().join(format!("groups-{index}.json")), bytes).unwrap());
    run(&format!(
        "plan --cluster prod --from {} --from tests/fixtures/cluster/instance-types.json --from tests/fixtures/cluster/objects.yaml",
        folder.path().display()
    ))
}

#[test]
fn plan() {
    assert_snapshot!(output(&format!("plan {CLUSTER}")));
    assert_snapshot!(
        "what_ifs",
        output(&format!("plan {CLUSTER} --add tests/fixtures/database.yaml --without us-east-1b"))
    );
    assert_snapshot!("without_spot", output(&format!("plan {CLUSTER} --without spot")));
}

#[test]
fn a_snapshot_of_format_1_gives_the_plan_of_format_1() {
    fn holds(plan: &Value, promised: &Value) -> bool {
        match (plan, promised) {
            (_, Value::Object(fields)) => fields.iter().all(|(name, field)| holds(&plan[name], field)),
            (Value::Array(items), Value::Array(promised)) => {
                items.len() == promised.len() && items.iter().zip(promised).all(|(a, b)| holds(a, b))
            }
            _ => plan == promised,
        }
    }
    let plan: Value = serde_json::from_str(&output(&format!("plan {SNAPSHOT} -o json"))).unwrap();
    assert!(
        holds(&plan, &serde_json::from_str(&fixture("plan-1.json")).unwrap()),
        "fields may be added, but none lost or changed: {plan:#}"
    );
}

#[test]
fn explain() {
    assert_snapshot!(
        ["pod/giant", "node/node-1", "group/spot"]
            .map(|subject| output(&format!("explain {subject} {CLUSTER}")))
            .join("\n")
    );
}

#[test]
fn status() {
    assert_snapshot!(output(&format!("status {SNAPSHOT}")));
}

#[test]
fn doctor() {
    let (code, text) = run(&format!("doctor {CLUSTER}"));
    assert_eq!((code, run(&format!("doctor {SNAPSHOT}"))), (3, (0, "No problems found.\n".to_owned())));
    assert_snapshot!(text);
}

#[test]
fn migrate() {
    assert_snapshot!(output("migrate --cluster prod tests/fixtures/cluster-autoscaler.yaml"));
    assert_eq!(run("migrate -- --max-nodes-total=many").0, 1);
    let elsewhere = output("migrate -- --namespace=scaling --write-status-configmap=false");
    assert!(elsewhere.contains(r#"cluster-autoscaler-namespace: "scaling""#) && elsewhere.contains("cannot see"));
}

#[test]
fn migrate_carries_over_the_limits_on_memory_and_gpus() {
    let flags = "--memory-total=0:512 --gpu-total=nvidia-tesla-t4:0:16 --gpu-total=nvidia-a10g:2:8 --cores-total=0:0";
    let migration: Value = serde_json::from_str(&output(&format!("migrate -o json -- {flags}"))).unwrap();
    assert_eq!(
        migration["settings"],
        json!({ "max-gpus": "nvidia-tesla-t4=16,nvidia-a10g=8", "max-memory-gib": "512" })
    );
    assert_eq!(Vec::from_iter(migration["not_honoured"].as_object().unwrap().keys()), ["--gpu-total=nvidia-a10g:2:8"]);
}

#[test]
fn demo() {
    assert_snapshot!(output("demo"));
}

#[test]
fn every_shipped_scenario_ends_with_no_pod_killed_and_its_report_holds_names_as_text() {
    let folder = tempfile::tempdir().unwrap();
    let (scenario, report) = (folder.path().join("scenario.yaml"), folder.path().join("report.html"));
    for shipped in std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("scenarios")).unwrap() {
        std::fs::write(
            &scenario,
            // A whole week takes minutes without optimisation, so the sandbox's own tests play that.
            std::fs::read_to_string(shipped.unwrap().path())
                .unwrap()
                .replace("title: ", "title: <script>")
                .replace("168h", "3h"),
        )
        .unwrap();
        let result: Value = serde_json::from_str(&output(&format!(
            "simulate {} --report {} -o json",
            scenario.display(),
            report.display()
        )))
        .unwrap();
        let page = std::fs::read_to_string(&report).unwrap();
        assert_eq!(result["killed_pods"], json!([]));
        assert!(page.contains("<svg") && page.contains("&lt;script&gt;") && !page.contains("<script"));
    }
}

#[test]
fn completions_and_wrong_usage() {
    assert!(output("completions bash").contains("--without"));
    assert_eq!(run("plan --no-such-flag").0, 2);
}

#[test]
fn a_file_as_people_save_it_gives_the_clean_result() {
    let clean = fixture("cluster/groups.json");
    let utf16: Vec<u8> =
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let groups = serde_json::from_str::<Value>(&clean).unwrap()["AutoScalingGroups"].clone();
    let pages = [0, 1].map(|index| json!({ "AutoScalingGroups": [groups[index]], "NextToken": "more" }).to_string());
    let (with_mark, spaced, joined) =
        (format!("\u{feff}{clean}"), clean.replace(r#""Value": "prod""#, r#""Value": " prod ""#), pages.concat());
    let saved: [&[&[u8]]; 6] = [
        &[&utf16],
        &[with_mark.as_bytes()],
        &[spaced.as_bytes()],
        &[joined.as_bytes()],
        &[pages[0].as_bytes(), pages[1].as_bytes()],
        &[clean.as_bytes(); 2],
    ];
    for files in saved {
        assert_eq!(plan_with(files), (0, output(&format!("plan {CLUSTER}"))));
    }
}

#[test]
fn a_bad_file_is_named_with_its_cause() {
    let (clean, nested) = (fixture("cluster/groups.json"), format!("{}{}", "[".repeat(100_000), "]".repeat(100_000)));
    let aliases = (1..30)
        .map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}, *a{0}, *a{0}]\n", level - 1))
        .fold("a0: &a0 x\n".to_owned(), |all, line| all + &line);
    for (bytes, cause) in [
        (&clean.as_bytes()[..400], "it is not valid JSON"),
        (b"", "it is empty"),
        (br#"{"AutoScalingGroups": [{"MaxSize": 1}]}"#, "a group in it has no name"),
        (b"\xff\x00\xfe", "neither UTF-8 nor UTF-16"),
        (b"kind: POD", r#"the kind "POD" is not one of Kubernetes's, but Pod is"#),
        (b"kind: List\nitems: [{kind: node.}]", "but Node is"),
        (br#"{"spotfall_snapshot": 2}"#, "from a newer Spotfall"),
        (
            format!("[{}0]", "0,".repeat(2_000_000)).replacen('[', r#"{"Fleets": ["#, 1).add("}").as_bytes(),
            "more than 2000000 values",
        ),
        ("- a\n".repeat(4_000_001).as_bytes(), "more than 4000000 values"),
    ] {
        let (code, message) = plan_with(&[bytes]);
        assert!(code == 1 && message.contains("groups-0.json: ") && message.contains(cause), "{message}");
    }

    let file = tempfile::NamedTempFile::new().unwrap();
    for (foreign, cause) in [
        (r#"{"Buckets": []}"#, "neither Kubernetes objects nor a reply"),
        (&nested, "neither Kubernetes objects nor a reply"),
        (&aliases, "it is not valid YAML"),
        (r#"{"kind": "weekly report"}"#, "is not one of Kubernetes's"),
        ("{ // a comment\n}", "it is not valid JSON"),
    ] {
        std::fs::write(&file, foreign).unwrap();
        let (code, named) = run(&format!("plan {CLUSTER} --from {}", file.path().display()));
        assert!(code == 1 && named.contains(cause), "{named}");
        let (code, found) = plan_with(&[clean.as_bytes(), foreign.as_bytes()]);
        assert!(
            code == 0 && found.lines().any(|it| it.starts_with("skipped") && it.contains("groups-1.json")),
            "{found}"
        );
    }
}

#[test]
fn yaml_may_nest_64_deep() {
    let nested = |depth: usize| format!("kind: Service\nspec: {}{}", "[".repeat(depth - 1), "]".repeat(depth - 1));
    let file = tempfile::NamedTempFile::new().unwrap();
    let code = |depth| {
        std::fs::write(&file, nested(depth)).unwrap();
        run(&format!("plan {CLUSTER} --from {}", file.path().display())).0
    };
    assert_eq!([64, 65].map(code), [0, 1]);
}

#[test]
fn a_cluster_info_dump_and_a_support_bundle_give_the_plan_of_the_objects_in_them() {
    let objects = spotfall_inventory::documents(fixture("cluster/objects.yaml").as_bytes()).unwrap();
    let objects: Vec<_> =
        objects.iter().flat_map(|it| it["items"].as_array().cloned().unwrap_or(vec![it.clone()])).collect();
    let folder = tempfile::tempdir().unwrap();
    let plan = |name: &str| {
        let account = "--from tests/fixtures/cluster/groups.json --from tests/fixtures/cluster/instance-types.json";
        output(&format!("plan --cluster prod {account} --from {}", folder.path().join(name).display()))
    };

    let log = b"\n==== START logs for container a of pod b/c ====\n{\"kind\": \xff==== END logs for container a of pod b/c ====\n";
    let dump: Vec<_> = objects.iter().flat_map(|it| [it.to_string().as_bytes(), log].concat()).collect();
    std::fs::write(folder.path().join("dump"), dump).unwrap();
    assert_eq!(plan("dump"), output(&format!("plan {CLUSTER}")));

    let mut pods: Vec<_> = objects.iter().filter(|it| it["kind"] == "Pod").cloned().collect();
    pods.iter_mut().for_each(|pod| pod["kind"] = Value::Null);
    let others: Vec<_> = objects.iter().filter(|it| it["kind"] != "Pod").collect();
    let longhorn = json!({ "apiVersion": "longhorn.io/v1beta2", "kind": "Node", "metadata": { "name": "node-1" } });
    let file = std::fs::File::create(folder.path().join("bundle.tar.gz")).unwrap();
    let mut bundle = tar::Builder::new(flate2::write::GzEncoder::new(file, Default::default()));
    for (name, content) in [("pods/default.json", json!(pods)), ("all.json", json!(others)), ("custom.json", longhorn)]
    {
        let (mut header, content) = (tar::Header::new_gnu(), content.to_string());
        header.set_size(content.len() as u64);
        bundle.append_data(&mut header, name, content.as_bytes()).unwrap();
    }
    bundle.into_inner().unwrap().finish().unwrap();
    assert_eq!(plan("bundle.tar.gz"), output(&format!("plan {CLUSTER}")));
}

#[test]
fn a_list_that_a_bundle_was_refused_is_a_warning() {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in [("pvs.json", ""), ("pvs-errors.json", r#"["forbidden"]"#)] {
        std::fs::write(folder.path().join(name), content).unwrap();
    }
    let plan = output(&format!("plan {CLUSTER} --from {}", folder.path().display()));
    assert!(
        plan.lines().any(|it| it.starts_with("objects may be missing") && it.contains("pvs-errors.json")),
        "{plan}"
    );
}

#[test]
fn nodes_of_another_cluster_are_not_paired_with_the_groups_unnoticed() {
    let (_, text) = plan_with(&[fixture("cluster/groups.json").replace("\"i-", "\"i-f").as_bytes()]);
    assert!(text.contains("may be of another cluster"), "{text}");
}

#[test]
fn a_claim_and_its_class_are_added_with_their_pod() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let outcome = |zone: &str| {
        let manifest = format!(
            "kind: Pod
metadata: {{name: new}}
spec: {{containers: [{{resources: {{requests: {{cpu: 3}}}}}}], volumes: [{{persistentVolumeClaim: {{claimName: data}}}}]}}
---
kind: PersistentVolumeClaim
metadata: {{name: data}}
spec: {{storageClassName: zonal}}
---
kind: StorageClass
metadata: {{name: zonal}}
provisioner: ebs.csi.aws.com
volumeBindingMode: WaitForFirstConsumer
allowedTopologies: [{{matchLabelExpressions: [{{key: topology.kubernetes.io/zone, values: [{zone}]}}]}}]"
        );
        std::fs::write(&file, manifest).unwrap();
        let plan = output(&format!("plan {CLUSTER} --add {} -o json", file.path().display()));
        let plan: Value = serde_json::from_str(&plan).unwrap();
        plan["pods"].as_array().unwrap().iter().find(|it| it["workload"] == "default/Pod/new").unwrap().to_string()
    };
    assert!(outcome("us-east-1b").contains("in us-east-1b"), "{}", outcome("us-east-1b"));
    assert!(outcome("us-east-1f").contains("needs a node with topology.kubernetes.io/zone=us-east-1f"));
}

#[test]
fn migrate_reads_helm_values_as_the_chart_turns_them_into_flags() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let values = "autoDiscovery: {clusterName: prod}
autoscalingGroups: [{name: batch, minSize: 0, maxSize: 5}]
extraArgs: {max-nodes-total: 40, skip-nodes-with-local-storage: false, ignore-daemonsets-utilization: null, startup-taint_1: a, startup-taint_2: b}";
    std::fs::write(&file, values).unwrap();
    let flags = "--nodes=0:5:batch --node-group-auto-discovery=asg:tag=k8s.io/cluster-autoscaler/enabled,k8s.io/cluster-autoscaler/prod \
        --max-nodes-total=40 --skip-nodes-with-local-storage=false --ignore-daemonsets-utilization --startup-taint=a --startup-taint=b";
    assert_eq!(output(&format!("migrate {}", file.path().display())), output(&format!("migrate -- {flags}")));
}

#[test]
fn doctor_keeps_a_semicolon_in_a_value_or_a_name() {
    let folder = tempfile::tempdir().unwrap();
    let mut groups: Value = serde_json::from_str(&fixture("cluster/groups.json")).unwrap();
    let group = &mut groups["AutoScalingGroups"][0];
    group["AutoScalingGroupName"] = json!("a; b");
    group["Tags"].as_array_mut().unwrap().push(json!({ "Key": "spotfall/priority", "Value": "high; very" }));
    std::fs::write(folder.path().join("groups.json"), groups.to_string()).unwrap();
    let (_, found) = run(&format!("doctor {CLUSTER} --from {} -o json", folder.path().display()));
    let found: Vec<Value> = serde_json::from_str(&found).unwrap();
    let of_cluster: Vec<_> =
        found.iter().filter(|it| it["subject"] == "cluster").map(|it| [&it["problem"], &it["fix"]]).collect();
    let problem = r#"a; b is skipped: the tag spotfall/priority is "high; very""#;
    assert_eq!(of_cluster, [[problem, "set it to a whole number, such as 10"]]);
}

#[test]
fn names_cannot_steer_the_terminal() {
    let (name, raw) = (r#""spot\u001b[2J\u009b\u202e""#, ['\u{1b}', '\u{9b}', '\u{202e}']);
    let (_, text) = plan_with(&[fixture("cluster/groups.json").replace("\"spot\"", name).as_bytes()]);
    assert!(text.contains(r"spot\u{1b}[2J\u{9b}\u{202e}") && !text.contains(raw));

    let folder = tempfile::tempdir().unwrap();
    let (scenario, picture) = (folder.path().join("scenario.yaml"), folder.path().join("report.svg"));
    let steps = "workloads: [{name: api}]\ntimeline: [{at: 5s, scale: {workload: api, replicas: 1}}]";
    std::fs::write(&scenario, format!("duration: 2m\ngroups: [{{name: {name}}}]\n{steps}")).unwrap();
    let json = output(&format!("simulate {} --report {} -o json", scenario.display(), picture.display()));
    let picture = std::fs::read_to_string(picture).unwrap();
    assert!(json.contains(name.trim_matches('"')) && picture.contains(r"\u{202e}") && !(json + &picture).contains(raw));
}

#[test]
fn doctor_finds_what_cannot_be_read_and_a_cluster_autoscaler_that_is_out_of_sight() {
    let (code, text) = run(&format!("doctor {SNAPSHOT} --from tests/fixtures/troubles.yaml"));
    assert_eq!(code, 3);
    assert_snapshot!(text);
}

#[test]
fn a_mistyped_kind_to_add_is_not_passed_over_as_other_kinds_are() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let add_with = |kind: &str| {
        std::fs::write(&file, format!("{}\n---\nkind: {kind}", fixture("database.yaml"))).unwrap();
        run(&format!("plan {CLUSTER} --add {}", file.path().display()))
    };
    assert_eq!(add_with("Service"), run(&format!("plan {CLUSTER} --add tests/fixtures/database.yaml")));
    assert!(matches!(add_with("deployment"), (1, message) if message.contains("but Deployment is")));
}

#[test]
fn a_scenario_of_format_1_plays_every_step() {
    let result: Value = serde_json::from_str(&output("simulate tests/fixtures/scenario-1.yaml -o json")).unwrap();
    let is_step = |entry: &&Value| entry["who"] == "AWS" || entry["what"].as_str().unwrap().contains("is scaled to");
    let steps: Vec<_> = result["timeline"].as_array().unwrap().iter().filter(is_step).map(|it| &it["second"]).collect();
    assert_eq!((json!(steps), &result["killed_pods"]), (json!([10, 180, 210, 420, 660, 1800]), &json!([])));
}

const WASTEFUL: &str = "--cluster prod --from tests/fixtures/wasteful.yaml";

#[test]
fn savings_are_listed_with_what_blocks_the_rest() {
    assert_snapshot!(output(&format!("savings {WASTEFUL}")));
    for command in ["status", "doctor"] {
        assert!(
            run(&format!("{command} {WASTEFUL}")).1.contains("`consolidation` is off. It would save $0.532 an hour")
        );
    }
}

#[test]
fn each_kind_of_blocker_has_its_price() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("cluster.yaml");
    let object = |head: &str, spec: &str| format!("---\n{head}\nmetadata: {{name: report, namespace: shop}}\n{spec}\n");
    let budget = object(
        "kind: PodDisruptionBudget",
        "spec: {maxUnavailable: 0, selector: {matchLabels: {app: report}}}\nstatus: {disruptionsAllowed: 0}",
    );
    let gang = object("apiVersion: scheduling.x-k8s.io/v1alpha1\nkind: PodGroup", "spec: {minMember: 2}");
    for (from, to, more, reason) in [
        ("kind: Job", "kind: ReplicaSet", budget.as_str(), "PodDisruptionBudget"),
        ("labels: {app: report}", "labels: {app: report, scheduling.x-k8s.io/pod-group: report}", &gang, "PodGroup"),
        ("nodeName: two,", "nodeName: two, tolerations: [{operator: Exists}],", "", "tolerates"),
    ] {
        std::fs::write(&path, fixture("wasteful.yaml").replace(from, to) + more).unwrap();
        let report = output(&format!("savings --cluster prod --from {}", path.display()));
        assert!(report.lines().any(|it| it.starts_with("two      $0.532") && it.contains(reason)), "{report}");
    }
}

#[test]
fn a_simulation_from_saved_files_keeps_the_groups_tags() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("cluster.yaml");
    let evictions = |more: &str| {
        let tags = format!("Value: prod}}, {{Key: spotfall/consolidation, Value: 'true'}}, {more}]");
        std::fs::write(&path, fixture("wasteful.yaml").replacen("Value: prod}]", &tags, 1)).unwrap();
        let report = output(&format!("simulate --cluster prod --from {} -o json", path.display()));
        serde_json::from_str::<Value>(&report).unwrap()["evicted_pods"].clone()
    };
    assert_eq!(evictions("{Key: spotfall/max-node-age, Value: none}"), 1);
    assert_eq!(evictions("{Key: spotfall/prepaid, Value: '2'}"), 0);
    assert_eq!(evictions("{Key: spotfall/consolidate-after, Value: 1d}"), 0);
    assert_eq!(evictions("{Key: spotfall/scale-down, Value: 'false'}"), 0);
}

#[test]
fn a_simulation_starts_from_saved_files_and_takes_a_scenario_on_top() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("more.yaml");
    let evictions = |arguments: &str| {
        let report: Value = serde_json::from_str(&output(&format!("simulate {WASTEFUL} -o json{arguments}"))).unwrap();
        (report["evicted_pods"].clone(), report["timeline"].to_string())
    };
    std::fs::write(
        &path,
        "settings: {consolidation: true}\ntimeline: [{at: 20m, scale: {workload: web, replicas: 0}}]",
    )
    .unwrap();
    let (evicted, timeline) = evictions(&format!(" {}", path.display()));
    assert_eq!((evictions("").0, evicted), (json!(0), json!(1)));
    assert!(timeline.contains("its pods can run for less") && timeline.contains("it is empty"), "{timeline}");
}

#[test]
fn access_is_printed_without_a_stack() {
    let policy = |more: &str| output(&format!("access iam --cluster prod{more}"));
    assert!(
        policy("").contains("arn:aws:eks:*:*:cluster/prod")
            && !policy("").contains("dynamodb")
            && !policy("").contains('$')
    );
    assert!(policy(" --region cn-north-1 --account 1 --table t").contains("arn:aws-cn:dynamodb:cn-north-1:1:table/t"));
    assert!(policy(" --region us-gov-west-1").contains("arn:aws-us-gov:eks:us-gov-west-1:*:cluster/prod"));
    assert!(output("access rbac --cluster prod").contains("kind: ClusterRoleBinding"));
    assert_eq!(run("access iam --cluster *").0, 2);
}

#[test]
fn doctor_writes_its_fixes_as_hcl() {
    let (code, text) = run(&format!("doctor {CLUSTER} --from tests/fixtures/troubles.yaml --fixes hcl"));
    assert_eq!(code, 3);
    assert_snapshot!(text);
}
