//! Lists, decoded as they arrive, so that memory follows what is kept and not the size of the reply.

use std::io;
use std::ops::ControlFlow;
use std::time::Duration;

use futures::{AsyncBufRead, AsyncBufReadExt};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::KubeCluster;
use crate::api::{ApiError, Encoding};

/// The API server itself gives up on a list after a minute.
const LIST_TIMEOUT: Duration = Duration::from_secs(65);
/// etcd stores no object above 1.5 MiB, which as JSON stays well below this.
const LARGEST_ITEM: usize = 32 << 20;
/// Decoding starts over for an item that is cut off, so it waits for a good amount.
const BATCH: usize = 256 << 10;

/// What became of the item at the start of some bytes: its length, unless no more are wanted.
pub(crate) type Taken = serde_json::Result<ControlFlow<(), usize>>;

/// Finds the end of the item that `bytes` start with, and hands it over as text.
pub(crate) fn as_text(bytes: &[u8], take: impl FnOnce(&str) -> ControlFlow<()>) -> Taken {
    let item = <&RawValue>::deserialize(&mut serde_json::Deserializer::from_slice(bytes))?.get();
    Ok(take(item).map_continue(|()| item.len()))
}

impl KubeCluster {
    pub(crate) async fn list(&self, path: &str, take: impl FnMut(&[u8]) -> Taken) -> Result<(), ApiError> {
        let listed = async {
            each_item(self.open(path, Encoding::AsConfigured).await?, take)
                .await
                .map_err(|error| ApiError::broken(path, &error))
        };
        tokio::time::timeout(LIST_TIMEOUT, listed).await.map_err(|elapsed| ApiError::broken(path, &elapsed))?
    }
}

/// A reply that stops short of the end of its items is an error, and never a shorter list.
async fn each_item(body: impl AsyncBufRead, mut take: impl FnMut(&[u8]) -> Taken) -> io::Result<()> {
    let mut body = std::pin::pin!(body);
    let (mut buffer, mut is_in_items) = (Vec::new(), false);
    loop {
        let chunk = body.fill_buf().await?;
        let (length, is_last) = (chunk.len(), chunk.is_empty());
        buffer.extend_from_slice(chunk);
        body.consume_unpin(length);
        if buffer.len() < BATCH && !is_last {
            continue;
        }

        let mut rest = buffer.as_slice();
        if !is_in_items && let Some(items) = after_items_key(rest) {
            (rest, is_in_items) = (items, true);
        }
        if is_in_items {
            let Some(unread) = take_whole_items(rest, &mut take)? else { return Ok(()) };
            rest = unread;
        }
        if is_last || rest.len() > LARGEST_ITEM {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        buffer.drain(..buffer.len() - rest.len());
    }
}

/// Returns the start of an item that is cut off, or `None` once no more are wanted or left.
fn take_whole_items<'a>(mut rest: &'a [u8], take: &mut impl FnMut(&[u8]) -> Taken) -> io::Result<Option<&'a [u8]>> {
    loop {
        rest = rest.trim_ascii_start();
        match rest {
            [b']', ..] | [b'n', b'u', b'l', b'l', ..] => return Ok(None),
            [b'[' | b',', tail @ ..] => rest = tail,
            [] => return Ok(Some(rest)),
            _ => match take(rest) {
                Ok(ControlFlow::Continue(length)) => rest = &rest[length..],
                Ok(ControlFlow::Break(())) => return Ok(None),
                Err(error) if error.is_eof() => return Ok(Some(rest)),
                Err(error) => return Err(error.into()),
            },
        }
    }
}

/// Only a list's kind, version and metadata come before its items, and none of them has this key.
fn after_items_key(head: &[u8]) -> Option<&[u8]> {
    const KEY: &[u8] = br#""items":"#;
    head.windows(KEY.len()).position(|window| window == KEY).map(|start| &head[start + KEY.len()..])
}

#[cfg(test)]
mod tests {
    use futures::executor::block_on;
    use futures::io::BufReader;
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    fn items(reply: &[u8], chunk: usize) -> io::Result<Vec<Value>> {
        let mut items = Vec::new();
        block_on(each_item(BufReader::with_capacity(chunk, reply), |bytes| {
            as_text(bytes, |item| {
                items.push(serde_json::from_str(item).unwrap());
                ControlFlow::Continue(())
            })
        }))?;
        Ok(items)
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(32))]

        #[test]
        fn a_list_gives_its_items_however_it_is_chunked_and_a_cut_one_fails(
            names in prop::collection::vec(r#"[\]\[{}",\\é a]{0,12}"#, 1..40),
            chunk in 1_000..400_000usize,
            cut in 0.0..1.0f64,
        ) {
            let sent: Vec<_> = names.iter().map(|name| json!({"items": [-1.5e3, null], "name": name.repeat(2_000)})).collect();
            let reply = format!(r#"{{"kind":"PodList","metadata":{{}},"items":{}}}"#, json!(sent)).into_bytes();
            prop_assert_eq!(items(&reply, chunk).unwrap(), sent);
            prop_assert!(items(&reply[..((reply.len() - 2) as f64 * cut) as usize], chunk).is_err());
        }
    }
}
