//! The log as server-sent events. Each stream reads the store at its own pace, so a slow reader
//! costs the writer nothing and misses nothing.

use std::{sync::Arc, time::Duration};

use axum::response::{
    IntoResponse, Response,
    sse::{Event, KeepAlive, Sse},
};
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::{OwnedSemaphorePermit, watch};

use super::{
    Role, blocking, busy,
    http::{Call, Routes},
    routes::route,
};
use crate::{Error, Result, store::Store};

const EVENT_STREAM: &str = "text/event-stream";

/// The most events read at a time.
const CHUNK: u64 = 2_048;

/// How often to look for events when no writer tells of them, and for a revoked token.
const POLL: Duration = Duration::from_millis(500);

/// The longest silence, which is shorter than proxies put up with.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Start {
    /// Begin after this event; 0 gives the whole log. The header `Last-Event-ID` overrides it.
    /// Absent: only events that are still to come.
    after: Option<u64>,
}

pub(super) fn add(routes: &mut Routes) {
    let summary = "Follow the log: each event's `id` is its seq, and its `data` a Record";
    let route = route(Role::Read, "GET /v1/events", "events", summary);
    routes.document.describe::<Start>(&route, None, EVENT_STREAM, serde_json::json!({}));
    routes.mount(route, |call| open(call).boxed());
}

async fn open(call: Call) -> Result<Response> {
    let resumed = call.header("last-event-id")?.map(str::parse).transpose();
    let resumed = resumed.map_err(|fault| Error::bad_input(fault).at("Last-Event-ID"))?;
    let after = resumed.or(call.parameters::<Start>()?.after);
    let place = Arc::clone(&call.app.streams).try_acquire_owned().map_err(|_| busy("streams"))?;
    let db = call.app.db.clone();
    let (head, store) = blocking(move || {
        let mut store = Store::open(&db)?;
        Ok((store.head()?.seq, store))
    })
    .await?;
    let seq = after.unwrap_or(head);
    if seq > head {
        return Err(Error::not_found(format!("there is no event {seq}; the log ends at {head}")));
    }
    let appended = call.app.writer.as_ref().map(|writer| writer.appended());
    let follower = Follower { call, store: Some(store), seq, appended, _place: place };
    // The first message has no data. It lets a reader resume from here even if nothing follows.
    let first = stream::iter([Ok(Event::default().id(seq.to_string()))]);
    let rest = stream::try_unfold(follower, async |mut follower| {
        let events = follower.next().await?;
        Ok::<_, Error>(events.map(|events| (stream::iter(events).map(Ok::<_, Error>), follower)))
    });
    let response = Sse::new(first.chain(rest.try_flatten()));
    Ok(response.keep_alive(KeepAlive::new().interval(KEEP_ALIVE)).into_response())
}

struct Follower {
    call: Call,
    /// Absent while it is being read.
    store: Option<Store>,
    /// The last event sent.
    seq: u64,
    appended: Option<watch::Receiver<u64>>,
    _place: OwnedSemaphorePermit,
}

impl Follower {
    async fn next(&mut self) -> Result<Option<Vec<Event>>> {
        while !*self.call.app.stopping.borrow() && self.call.is_still_valid() {
            let events = self.read().await?;
            if !events.is_empty() {
                return Ok(Some(events));
            }
            let seq = self.seq;
            match &mut self.appended {
                Some(head) => _ = tokio::time::timeout(POLL, head.wait_for(|it| *it > seq)).await,
                None => tokio::time::sleep(POLL).await,
            }
        }
        Ok(None)
    }

    async fn read(&mut self) -> Result<Vec<Event>> {
        let mut store = self.store.take().expect("a stream ends at its first error");
        let (mut seq, token) = (self.seq, Arc::clone(&self.call.token));
        let events;
        (self.store, self.seq, events) = blocking(move || {
            store.refresh()?;
            let mut events = Vec::new();
            for record in store.records(seq + 1..=seq + CHUNK) {
                let mut record = record?;
                token.redact_event(&mut record.event);
                let data = serde_json::to_string(&record).map_err(Error::internal)?;
                seq = record.seq;
                events.push(Event::default().id(seq.to_string()).data(data));
            }
            Ok((Some(store), seq, events))
        })
        .await?;
        Ok(events)
    }
}
