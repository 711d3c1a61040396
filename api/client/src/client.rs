//! Requests, and the retries that every one of them gets.

use std::sync::Arc;

use bytes::Bytes;
use coracle_model::Kind;
use coracle_vitals::Counter;
use http::{
    HeaderValue, Method, Request, Response,
    header::{ACCEPT, USER_AGENT},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tokio::time::{sleep, timeout};

use crate::{
    ApiError, Error, Metadata, ObjectKey, Reply, Transport, Typed, Write,
    retry::{self, Answer},
    transport::{Body, SILENCE, TransportError, full, read_whole},
};

const MAX_BODY: usize = 64 << 20;

static RETRIES: Counter<0> =
    Counter::new("rest_client_request_retries_total", "Requests of coracle's own that were sent again.", &[]);

#[derive(Clone)]
pub struct Client(Arc<dyn Transport>);

/// Which objects of a kind to list or watch.
#[derive(Clone, Debug, Default)]
pub struct Query {
    /// Empty for all namespaces.
    pub namespace: String,
    pub labels: String,
    pub fields: String,
    /// Have the server leave out all but the metadata.
    pub metadata_only: bool,
    /// List only a few at a time.
    pub large: bool,
}

pub struct List<K> {
    pub items: Vec<K>,
    pub revision: u64,
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: PageMetadata,
    #[serde(borrow)]
    items: Vec<&'a RawValue>,
}

#[derive(Deserialize)]
struct PageMetadata {
    #[serde(rename = "resourceVersion")]
    version: String,
    #[serde(rename = "continue", default)]
    next: String,
}

impl Client {
    pub fn new(transport: Arc<dyn Transport>) -> Self {
        Self(transport)
    }

    /// Reads an object from the server, not from a cache.
    pub async fn get<K: Typed>(&self, key: &ObjectKey) -> Result<Option<K>, Error> {
        self.get_as(K::kind(), key).await
    }

    pub async fn get_metadata(&self, kind: &Kind, key: &ObjectKey) -> Result<Option<Metadata>, Error> {
        self.get_as(kind, key).await
    }

    /// As [`Client::get_metadata`], but a kind that is not served is an error, not an absent object.
    pub async fn get_of_served_kind(&self, kind: &Kind, key: &ObjectKey) -> Result<Option<Metadata>, Error> {
        self.read_unless(&key.path(kind), |error| error.is_not_found() && !error.is_unserved()).await
    }

    pub async fn get_as<T: DeserializeOwned>(&self, kind: &Kind, key: &ObjectKey) -> Result<Option<T>, Error> {
        if key.name.is_empty() {
            return Ok(None);
        }
        self.read(&key.path(kind)).await
    }

    /// Reads what is at an already escaped path.
    pub(crate) async fn read<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, Error> {
        self.read_unless(path, Error::is_not_found).await
    }

    async fn read_unless<T: DeserializeOwned>(
        &self,
        path: &str,
        is_absent: fn(&Error) -> bool,
    ) -> Result<Option<T>, Error> {
        match self.fetch(request(Method::GET, path, Bytes::new())).await {
            Ok(body) => Ok(Some(serde_json::from_slice(&body)?)),
            Err(error) if is_absent(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub async fn list<K: Typed>(&self, query: &Query) -> Result<List<K>, Error> {
        self.list_as(K::kind(), query).await
    }

    pub async fn list_as<T: DeserializeOwned + Send>(&self, kind: &Kind, query: &Query) -> Result<List<T>, Error> {
        let mut items = Vec::new();
        let mut keep = |item: &[u8]| serde_json::from_slice(item).map(|item| items.push(item));
        let revision = self.list_each(kind, query, &mut keep).await?;
        Ok(List { items, revision })
    }

    /// Hands over the JSON of each object of one snapshot, a page at a time. Returns the snapshot's revision.
    pub async fn list_each(
        &self,
        kind: &Kind,
        query: &Query,
        each: &mut (dyn FnMut(&[u8]) -> serde_json::Result<()> + Send),
    ) -> Result<u64, Error> {
        let mut next = String::new();
        loop {
            let parameters = [("limit", if query.large { "8" } else { "500" }), ("continue", &next)];
            let body = self.fetch(query.request(kind, &parameters, METADATA_LIST)).await?;
            let page: Page = serde_json::from_slice(&body)?;
            page.items.iter().try_for_each(|item| each(item.get().as_bytes()))?;
            next = page.metadata.next;
            if next.is_empty() {
                return page.metadata.version.parse().map_err(|_| Error::Unreadable("a list has no revision".into()));
            }
        }
    }

    pub async fn write(&self, write: &Write) -> Result<Reply, Error> {
        self.fetch(write.request("")).await.map(Reply)
    }

    /// Sends any request, and reads the whole of a successful answer.
    pub async fn fetch(&self, request: Request<Bytes>) -> Result<Bytes, Error> {
        collect(self.exchange(request, Answer::Whole).await?.into_body()).await
    }

    /// Sends any request, and returns a successful answer as soon as its head has come.
    pub async fn open(&self, request: Request<Bytes>) -> Result<Response<Body>, Error> {
        self.exchange(request, Answer::Stream).await
    }

    async fn attempt(&self, request: Request<Bytes>, answer: Answer) -> Result<Response<Body>, TransportError> {
        let (head, body) =
            timeout(SILENCE, self.0.send(request)).await.map_err(|_| TransportError::TimedOut)??.into_parts();
        Ok(Response::from_parts(
            head,
            if answer == Answer::Whole { full(read_whole(body, MAX_BODY).await?) } else { body },
        ))
    }

    async fn exchange(&self, request: Request<Bytes>, answer: Answer) -> Result<Response<Body>, Error> {
        let mut retries = 0;
        let response = loop {
            let outcome = self.attempt(request.clone(), answer).await;
            match retry::request_delay(request.method(), answer, outcome.as_ref(), retries) {
                Some(delay) => sleep(delay).await,
                None => break outcome?,
            }
            RETRIES.count([""; 0]);
            retries += 1;
        };
        let code = response.status();
        if code.is_success() {
            return Ok(response);
        }
        let body = collect(response.into_body()).await.unwrap_or_default();
        Err(Error::Api(ApiError::from_response(code, &body)))
    }
}

const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;v=v1;g=meta.k8s.io";
pub(crate) const METADATA: &str = "application/json;as=PartialObjectMetadata;v=v1;g=meta.k8s.io";

impl Query {
    pub fn in_namespace(namespace: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), ..Self::default() }
    }

    pub fn large_objects() -> Self {
        Self { large: true, ..Self::default() }
    }

    pub fn with_fields(fields: impl Into<String>) -> Self {
        Self { fields: fields.into(), ..Self::default() }
    }

    pub(crate) fn request(
        &self,
        kind: &Kind,
        parameters: &[(&str, &str)],
        metadata_form: &'static str,
    ) -> Request<Bytes> {
        let selectors = [("labelSelector", self.labels.as_str()), ("fieldSelector", self.fields.as_str())];
        let pairs = selectors.iter().chain(parameters).filter(|(_, value)| !value.is_empty());
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        let path = ObjectKey::new(&self.namespace, "").path(kind);
        let mut request = request(Method::GET, &format!("{path}?{query}"), Bytes::new());
        if self.metadata_only {
            request.headers_mut().insert(ACCEPT, HeaderValue::from_static(metadata_form));
        }
        request
    }
}

/// A request for an already escaped target. One that is too long for a URI names nothing, and gets 404.
pub(crate) fn request(method: Method, target: &str, body: Bytes) -> Request<Bytes> {
    let mut request = Request::new(body);
    *request.method_mut() = method;
    // The server names the owner of the written fields after it.
    request.headers_mut().insert(USER_AGENT, HeaderValue::from_static("coracle"));
    *request.uri_mut() = target.parse().unwrap_or_else(|_| http::Uri::from_static("/name-too-long"));
    request
}

pub(crate) async fn collect(body: Body) -> Result<Bytes, Error> {
    Ok(read_whole(body, MAX_BODY).await?)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures_util::{StreamExt, stream};
    use parking_lot::Mutex;

    use super::*;
    use crate::transport::streamed;

    /// Answers each request with the next script: `.` is a byte after 50 s, `!` a break, and `?` no answer at all.
    struct Scripted(Mutex<Vec<&'static str>>);

    #[async_trait::async_trait]
    impl Transport for Scripted {
        async fn send(&self, _: Request<Bytes>) -> Result<Response<Body>, TransportError> {
            let script = self.0.lock().remove(0);
            if script == "?" {
                std::future::pending::<()>().await;
            }
            Ok(Response::new(streamed(stream::iter(script.bytes()).then(|step| async move {
                sleep(Duration::from_secs(50)).await;
                if step == b'.' { Ok(Bytes::from_static(b".")) } else { Err("reset") }
            }))))
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_read_goes_on_and_a_broken_read_or_silent_watch_is_repeated_but_no_write_is() {
        let client = |scripts: &[&'static str]| Client::new(Arc::new(Scripted(Mutex::new(scripts.to_vec()))));
        let [read, write] = [Method::GET, Method::POST].map(|method| request(method, "/", Bytes::new()));
        assert_eq!(client(&[".!", "...."]).fetch(read.clone()).await.unwrap(), "....");
        assert!(client(&[".!", "."]).fetch(write).await.is_err());
        assert!(client(&["?", "."]).open(read.clone()).await.is_ok());
        assert_eq!(client(&["?", "."]).fetch(read).await, Err(TransportError::TimedOut.into()));
    }
}
