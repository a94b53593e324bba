//! Every version of every object of a collection, so that a test can judge what happened between
//! two polls.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{AsyncBufReadExt, StreamExt};
use parking_lot::Mutex;
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use super::Api;
use super::pools::name;

#[derive(Default)]
struct Record {
    /// Each with whether it was the deletion.
    versions: Vec<(Arc<Value>, bool)>,
    latest: BTreeMap<String, (Arc<Value>, bool)>,
    broken: Option<Value>,
}

pub struct Journal {
    record: Arc<Mutex<Record>>,
    _watch: AbortOnDropHandle<()>,
}

impl Journal {
    /// Of what happens from now on.
    pub async fn start(api: &Api, path: &str) -> Self {
        let listed = api.get(path).await.ok();
        let mut version = listed["metadata"]["resourceVersion"].as_str().unwrap().to_owned();
        let record = Arc::new(Mutex::new(Record::default()));
        let (client, path, shared) = (api.client.clone(), path.to_owned(), record.clone());
        let watch = tokio::spawn(async move {
            loop {
                let query = "watch=true&allowWatchBookmarks=true&timeoutSeconds=20";
                let request =
                    http::Request::get(format!("{path}?{query}&resourceVersion={version}"));
                let Ok(stream) = client.request_stream(request.body(Vec::new()).unwrap()).await
                else {
                    tokio::time::sleep(std::time::Duration::from_millis(100)).await;
                    continue;
                };
                let mut lines = std::pin::pin!(stream.lines());
                while let Some(Ok(line)) = lines.next().await {
                    let Ok(mut event) = serde_json::from_str::<Value>(&line) else { break };
                    let (object, mut record) = (Arc::new(event["object"].take()), shared.lock());
                    let Some(reached) = object["metadata"]["resourceVersion"].as_str() else {
                        record.broken = Some(Value::clone(&object));
                        return;
                    };
                    version = reached.to_owned();
                    if event["type"] != "BOOKMARK" {
                        let entry = (object.clone(), event["type"] == "DELETED");
                        record.latest.insert(name(&object).to_owned(), entry.clone());
                        record.versions.push(entry);
                    }
                }
            }
        });
        Self { record, _watch: AbortOnDropHandle::new(watch) }
    }

    fn read(&self) -> parking_lot::MutexGuard<'_, Record> {
        let record = self.record.lock();
        assert_eq!(record.broken, None, "the journal has a gap");
        record
    }

    /// The last version, and whether the object is gone.
    pub fn latest(&self, name: &str) -> Option<(Arc<Value>, bool)> {
        self.read().latest.get(name).cloned()
    }

    /// How many of the objects that exist `counts`.
    pub fn count(&self, counts: impl Fn(&Value) -> bool) -> usize {
        self.current().iter().filter(|object| counts(object)).count()
    }

    /// The objects that exist.
    pub fn current(&self) -> Vec<Arc<Value>> {
        self.read().latest.values().filter(|(_, gone)| !gone).map(|it| it.0.clone()).collect()
    }

    /// The first version that `counts` of each object that ever did, in order.
    pub fn ever(&self, counts: impl Fn(&Value) -> bool) -> Vec<Arc<Value>> {
        let mut seen = std::collections::HashSet::new();
        let record = self.read();
        let versions = record.versions.iter().map(|(object, _)| object);
        versions
            .filter(|it| counts(it) && seen.insert(it["metadata"]["uid"].to_string()))
            .cloned()
            .collect()
    }

    /// The most objects that `counts` at one time.
    pub fn peak(&self, counts: impl Fn(&Value) -> bool) -> usize {
        let mut present = std::collections::HashSet::new();
        let record = self.read();
        let sizes = record.versions.iter().map(|(object, deleted)| {
            match !deleted && counts(object) {
                true => present.insert(name(object)),
                false => present.remove(name(object)),
            };
            present.len()
        });
        sizes.max().unwrap_or(0)
    }
}
