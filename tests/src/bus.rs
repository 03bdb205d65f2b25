use std::sync::{Arc, Mutex};

use serde_json::Value;

use crate::Template;
use crate::lambda::Lambda;

/// EventBridge.
#[derive(Clone)]
pub(crate) struct Bus {
    pub template: Arc<Template>,
    pub lambda: Arc<Lambda>,
    pub errors: Arc<Mutex<Vec<String>>>,
}

impl Bus {
    pub(crate) fn put(&self, event: &Value) {
        self.template.targets(event).into_iter().for_each(|function| self.send(function, event));
    }

    pub(crate) fn send(&self, function: String, event: &Value) {
        let (bus, event) = (self.clone(), event.clone());
        tokio::spawn(async move {
            let outcome = bus.lambda.invoke(&function, event).await;
            bus.errors.lock().unwrap().extend(outcome.err().map(|error| format!("{function}: {error}")));
        });
    }
}
