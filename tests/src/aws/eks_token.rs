//! EKS's authenticator, and STS behind it: the rules on a token's form, then its signature, worked
//! out here from the SigV4 specification and not by the library that made it.

use std::collections::BTreeMap;
use std::sync::Arc;

use aws_lc_rs::{digest, hmac};
use axum::Json;
use axum::extract::State;
use base64::Engine;
use serde_json::{Value, json};
use spotfall_sandbox::cloud::CLUSTER;

use super::{SECRET_KEY, StandIn};

const HOST: &str = "sts.us-east-1.amazonaws.com";
const SIGNED_HEADERS: &str = "host;x-k8s-aws-id";
const PARAMETERS: [&str; 9] = [
    "Action",
    "Version",
    "X-Amz-Algorithm",
    "X-Amz-Credential",
    "X-Amz-Date",
    "X-Amz-Expires",
    "X-Amz-Security-Token",
    "X-Amz-Signature",
    "X-Amz-SignedHeaders",
];

pub(super) async fn review(State(aws): State<Arc<StandIn>>, Json(mut review): Json<Value>) -> Json<Value> {
    let role = signer(review["spec"]["token"].as_str().unwrap());
    review["status"] = match role.as_ref().and_then(|role| aws.kubernetes_groups.get(role)) {
        Some(groups) => json!({ "authenticated": true, "user": { "username": role, "groups": groups } }),
        None => json!({ "authenticated": false }),
    };
    Json(review)
}

/// The access key that signed a valid token.
fn signer(token: &str) -> Option<String> {
    let url = base64::prelude::BASE64_URL_SAFE_NO_PAD.decode(token.strip_prefix("k8s-aws-v1.")?).ok()?;
    let mut query: BTreeMap<_, _> =
        form_urlencoded::parse(url.strip_prefix(format!("https://{HOST}/?").as_bytes())?).collect();
    let is_well_formed = token.len() <= 4096
        && query.keys().all(|key| PARAMETERS.contains(&key.as_ref()))
        && query.get("Action")? == "GetCallerIdentity"
        && query.get("X-Amz-SignedHeaders")? == SIGNED_HEADERS
        && query.get("X-Amz-Expires")?.parse::<u32>().ok()? <= 900;

    let signature = query.remove("X-Amz-Signature")?;
    let (access_key, scope) = query.get("X-Amz-Credential")?.split_once('/')?;
    let canonical_query = form_urlencoded::Serializer::new(String::new()).extend_pairs(&query).finish();
    let request =
        format!("GET\n/\n{canonical_query}\nhost:{HOST}\nx-k8s-aws-id:{CLUSTER}\n\n{SIGNED_HEADERS}\n{}", sha256(""));
    let to_sign = format!("AWS4-HMAC-SHA256\n{}\n{scope}\n{}", query.get("X-Amz-Date")?, sha256(&request));
    let sign = |key: Vec<u8>, text: &str| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), text.as_bytes()).as_ref().to_vec()
    };
    let expected = scope.split('/').chain([to_sign.as_str()]).fold(format!("AWS4{SECRET_KEY}").into_bytes(), sign);
    (is_well_formed && scope.ends_with("/us-east-1/sts/aws4_request") && signature == hex(&expected))
        .then(|| access_key.to_owned())
}

fn sha256(text: &str) -> String {
    hex(digest::digest(&digest::SHA256, text.as_bytes()).as_ref())
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
