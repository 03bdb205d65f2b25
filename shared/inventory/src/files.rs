//! What `kubectl get` and `aws ... describe-...` print, recognised by content.

use serde::Deserialize;
use serde_json::Value;
use spotfall_model::Snapshot;
use thiserror::Error;

use crate::aws::Account;
use crate::kubernetes::{ClusterReader, Kind};

#[derive(Debug, Error)]
pub enum FileError {
    #[error("it is neither UTF-8 nor UTF-16 with a byte-order mark; save it as UTF-8")]
    Encoding,
    #[error("it is not valid JSON: {0}; save it again, whole")]
    Json(serde_json::Error),
    #[error("it is not valid YAML: {0}; save it with `-o json` or `--output json`")]
    Yaml(String),
    #[error("it is empty; check that the command which wrote it succeeded")]
    Empty,
    #[error(
        "it holds neither Kubernetes objects nor a reply that Spotfall reads; save the whole output of \
         `kubectl get -o json` or of `aws ... describe-... --output json`, without --query"
    )]
    Unrecognised,
    #[error("{0}; save the command's output again, unedited")]
    Malformed(String),
}

/// Gathers any number of files into one snapshot.
#[derive(Default)]
pub struct FileReader {
    cluster: ClusterReader,
    account: Account,
}

impl FileReader {
    pub fn read(&mut self, bytes: &[u8]) -> Result<(), FileError> {
        documents(bytes)?.into_iter().try_for_each(|document| self.read_document(document, None))
    }

    pub fn finish(self, cluster_name: &str) -> Snapshot {
        let mut snapshot = crate::snapshot(cluster_name, self.cluster.finish(), &self.account);
        if snapshot.cluster.nodes.is_empty() && snapshot.groups.iter().any(|group| !group.members.is_empty()) {
            let warning = "no nodes were given, so every instance is taken to be empty and starting; add `kubectl get nodes -o json`";
            snapshot.warnings.push(warning.to_owned());
        }
        snapshot
    }

    /// The API server's own lists name their items' kind only once, on the list.
    fn read_document(&mut self, mut document: Value, listed_kind: Option<&str>) -> Result<(), FileError> {
        if let Value::Array(items) = document {
            return items.into_iter().try_for_each(|item| self.read_document(item, listed_kind));
        }
        let Some(kind) = document["kind"].as_str().or(listed_kind).map(str::to_owned) else {
            return self.account.absorb(document);
        };
        if let Some(item_kind) = kind.strip_suffix("List") {
            let items = document.get_mut("items").map_or(Value::Array(Vec::new()), Value::take);
            return self.read_document(items, Some(item_kind).filter(|kind| !kind.is_empty()));
        }
        // `kubectl get all` also prints kinds that scheduling does not depend on.
        if let Some(kind) = Kind::named(&kind) {
            self.cluster.read(kind, &document.to_string());
        }
        Ok(())
    }
}

/// Every JSON or YAML document in a file, with nulls left out.
pub fn documents(bytes: &[u8]) -> Result<Vec<Value>, FileError> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        return Err(FileError::Encoding);
    }
    let mut documents = if text.trim_start().starts_with(['{', '[']) {
        serde_json::Deserializer::from_str(&text)
            .into_iter()
            .collect::<Result<Vec<Value>, _>>()
            .map_err(FileError::Json)?
    } else {
        yaml(&text).map_err(FileError::Yaml)?
    };
    documents.retain(|document| !document.is_null());
    documents.iter_mut().for_each(drop_nulls);
    if documents.is_empty() { Err(FileError::Empty) } else { Ok(documents) }
}

/// The default budget is sized for configuration files, and a cluster's pods are far larger.
/// Snippets are off, because the line at fault may hold a secret.
pub(crate) fn yaml<T: for<'de> Deserialize<'de>>(text: &str) -> Result<Vec<T>, String> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        strict_booleans: true,
        budget: serde_saphyr::budget! {
            max_events: 200_000_000,
            max_nodes: 100_000_000,
            max_documents: 1_000_000,
            max_total_scalar_bytes: 1 << 31,
        },
    };
    serde_saphyr::from_str_multiple_with_options(text, options).map_err(|error| error.to_string())
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
