use http::{Method, Request};
use serde_json::{Value, json};

/// An administrator's client, which speaks plain JSON.
#[derive(Clone)]
pub struct Kubernetes(pub(crate) kube::Client);

impl Kubernetes {
    pub async fn send(&self, method: Method, path: &str, body: &Value) -> Result<Value, kube::Error> {
        let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        self.0
            .request(
                Request::builder().method(method).uri(path).header("content-type", content_type).body(body).unwrap(),
            )
            .await
    }

    pub async fn get(&self, path: &str) -> Result<Value, kube::Error> {
        self.send(Method::GET, path, &Value::Null).await
    }

    pub async fn list(&self, path: &str) -> Vec<Value> {
        items(self.get(path).await.unwrap())
    }

    pub async fn try_create(&self, object: &Value) -> Result<Value, kube::Error> {
        self.send(Method::POST, &collection(object), object).await
    }

    pub async fn create(&self, object: &Value) -> Value {
        self.try_create(object).await.unwrap_or_else(|error| panic!("{error}: {object}"))
    }

    pub async fn patch(&self, path: &str, patch: Value) -> Result<Value, kube::Error> {
        self.send(Method::PATCH, path, &patch).await
    }

    /// Deletes one object, or a whole collection, with no grace period.
    pub async fn delete_now(&self, path: &str) -> Result<Value, kube::Error> {
        self.send(Method::DELETE, path, &json!({ "gracePeriodSeconds": 0 })).await
    }
}

pub(crate) fn items(mut list: Value) -> Vec<Value> {
    serde_json::from_value(list["items"].take()).unwrap()
}

fn collection(object: &Value) -> String {
    let (version, kind) = (object["apiVersion"].as_str().unwrap(), object["kind"].as_str().unwrap().to_lowercase());
    let root = if version == "v1" { "api" } else { "apis" };
    let scope = object["metadata"]["namespace"]
        .as_str()
        .map(|namespace| format!("namespaces/{namespace}/"))
        .unwrap_or_default();
    format!("/{root}/{version}/{scope}{kind}{}", if kind.ends_with('s') { "es" } else { "s" })
}
