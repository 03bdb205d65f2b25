//! Filters, batches and pages.
//!
//! Ids go in filters, because an id that is named directly and does not exist fails the whole call.

use std::collections::BTreeSet;

use aws_sdk_ec2::types as sdk;
use futures::future::try_join_all;
use spotfall_engine::Fault;

/// EC2 takes at most 200 filter values in a call.
const FILTER_VALUES: usize = 100;

pub(crate) fn filter(name: &str, values: &[impl AsRef<str>]) -> sdk::Filter {
    sdk::Filter::builder()
        .name(name)
        .set_values(Some(values.iter().map(|value| value.as_ref().to_owned()).collect()))
        .build()
}

/// Calls once for each batch of values. With no values there is no call, which would match everything.
pub(crate) async fn in_batches<T>(
    name: &str,
    values: &BTreeSet<String>,
    call: impl AsyncFn(sdk::Filter) -> Result<Vec<T>, Fault>,
) -> Result<Option<Vec<T>>, Fault> {
    let values: Vec<_> = values.iter().collect();
    let batches = try_join_all(values.chunks(FILTER_VALUES).map(|batch| call(filter(name, batch)))).await?;
    Ok(Some(batches.into_iter().flatten().collect()))
}

macro_rules! paged {
    ($request:expr, $action:literal) => {
        $request.into_paginator().items().send().try_collect().await.map_err(failed($action))
    };
}

/// Gathers the pages of a call for which the SDK has no paginator.
macro_rules! all_pages {
    ($request:expr, $action:literal, $items:ident) => {{
        let (mut items, mut token) = (Vec::new(), None);
        loop {
            let page = $request.set_next_token(token).send().await.map_err(failed($action))?;
            items.extend(page.$items.into_iter().flatten());
            token = page.next_token.filter(|token| !token.is_empty());
            if token.is_none() {
                break Some(items);
            }
        }
    }};
}

pub(crate) use {all_pages, paged};
