//! A registry on loopback that serves what a test puts in it. It runs on threads of its own, in the network
//! namespace of the thread that starts it, and stops when it is dropped.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    os::fd::AsRawFd,
    sync::Arc,
    thread,
    time::Duration,
};

use parking_lot::Mutex;
use rustls::{ServerConfig, ServerConnection, StreamOwned, crypto::CryptoProvider, pki_types::PrivatePkcs8KeyDer};
use serde_json::json;

use crate::{TestImage, architecture, digest, image::descriptor};

const INDEX_TYPE: &str = "application/vnd.oci.image.index.v1+json";
/// No connection's thread outlives this much silence.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub struct Reply {
    status: u16,
    headers: String,
    body: Arc<[u8]>,
    stalls: bool,
}

impl Reply {
    pub fn new(status: u16, body: impl AsRef<[u8]>) -> Self {
        Self { status, headers: String::new(), body: body.as_ref().into(), stalls: false }
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers += &format!("{name}: {value}\r\n");
        self
    }

    /// Sends half of the body, then nothing until the client hangs up.
    pub fn stalling(self) -> Self {
        Self { stalls: true, ..self }
    }
}

#[derive(Default)]
struct State {
    replies: BTreeMap<String, Reply>,
    requests: Vec<String>,
    /// The token that `/v2/` asks for, and the challenge for a request without it.
    guard: Option<(String, Reply)>,
}

pub struct Registry {
    listener: TcpListener,
    address: SocketAddr,
    scheme: &'static str,
    state: Arc<Mutex<State>>,
}

impl Registry {
    /// Speaks plain HTTP.
    pub fn start() -> Self {
        Self::listen(None)
    }

    /// Speaks HTTPS with the process's default provider, and also returns the certificate to trust, as PEM.
    pub fn start_tls() -> (Self, String) {
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
        let chain = vec![identity.cert.der().clone()];
        let provider = CryptoProvider::get_default().expect("the test installs a TLS provider").clone();
        let config = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
        let config = config.with_no_client_auth().with_single_cert(chain, key.into()).unwrap();
        (Self::listen(Some(Arc::new(config))), identity.cert.pem())
    }

    fn listen(tls: Option<Arc<ServerConfig>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let registry = Self { address: listener.local_addr().unwrap(), listener, scheme, state: Arc::default() };
        registry.serve("/v2/", Reply::new(200, "{}"));
        let (listener, state) = (registry.listener.try_clone().unwrap(), registry.state.clone());
        thread::spawn(move || {
            for stream in listener.incoming().map_while(Result::ok) {
                let (tls, state) = (tls.clone(), state.clone());
                thread::spawn(move || converse(stream, tls, &state));
            }
        });
        registry
    }

    /// Such as `127.0.0.1:40123`.
    pub fn host(&self) -> String {
        self.address.to_string()
    }

    /// Sets the answer for a path, in place of any earlier one.
    pub fn serve(&self, path: &str, reply: Reply) {
        self.state.lock().replies.insert(path.into(), reply);
    }

    /// From now on asks for a bearer token, which `/token` gives to anybody. A new token makes the old one expire.
    pub fn require_token(&self, token: &str) {
        let challenge = format!(r#"Bearer realm="{}://{}/token",service="testkit""#, self.scheme, self.address);
        self.serve("/token", Reply::new(200, json!({"token": token}).to_string()));
        self.state.lock().guard = Some((token.into(), Reply::new(401, "").header("WWW-Authenticate", &challenge)));
    }

    /// The path and query of every request so far.
    pub fn requests(&self) -> Vec<String> {
        self.state.lock().requests.clone()
    }

    /// Tags an index that holds the image, as most public tags do. Returns the reference to pull.
    pub fn push(&self, repository: &str, tag: &str, image: &TestImage) -> String {
        self.push_index(repository, tag, &[(architecture(), image)])
    }

    /// Tags an index of images by architecture. Returns the reference to pull.
    pub fn push_index(&self, repository: &str, tag: &str, images: &[(&str, &TestImage)]) -> String {
        let mut entries = Vec::new();
        for (architecture, image) in images {
            self.push_manifest(repository, tag, image);
            let mut entry = descriptor(image.manifest_type(), &image.manifest());
            entry["platform"] = json!({"os": "linux", "architecture": architecture});
            entries.push(entry);
        }
        let index = json!({"schemaVersion": 2, "mediaType": INDEX_TYPE, "manifests": entries});
        self.tag(repository, tag, INDEX_TYPE, index.to_string().as_bytes())
    }

    /// Tags the image's own manifest. Returns the reference to pull.
    pub fn push_manifest(&self, repository: &str, tag: &str, image: &TestImage) -> String {
        for blob in image.layers.iter().map(|layer| &layer.packed).chain([&image.config()]) {
            self.serve(&format!("/v2/{repository}/blobs/{}", digest(blob)), Reply::new(200, blob));
        }
        self.tag(repository, tag, image.manifest_type(), &image.manifest())
    }

    fn tag(&self, repository: &str, tag: &str, media_type: &str, document: &[u8]) -> String {
        let digest = digest(document);
        let reply =
            Reply::new(200, document).header("Content-Type", media_type).header("Docker-Content-Digest", &digest);
        for version in [tag, &digest] {
            self.serve(&format!("/v2/{repository}/manifests/{version}"), reply.clone());
        }
        format!("{}/{repository}:{tag}", self.address)
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        // SAFETY: the descriptor is open. Shutting it down fails the accept that the listening thread waits in.
        unsafe { libc::shutdown(self.listener.as_raw_fd(), libc::SHUT_RDWR) };
    }
}

fn converse(mut stream: TcpStream, tls: Option<Arc<ServerConfig>>, state: &Mutex<State>) -> io::Result<()> {
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    stream.set_nodelay(true)?;
    match tls {
        Some(config) => answer(&mut StreamOwned::new(ServerConnection::new(config).unwrap(), stream), state),
        None => answer(&mut stream, state),
    }
}

/// Answers one request. Anything but a GET, such as a TLS greeting on a plain port, gets 400.
fn answer(stream: &mut (impl Read + Write), state: &Mutex<State>) -> io::Result<()> {
    let mut reader = BufReader::new(&mut *stream);
    let reply = if reader.fill_buf()?.starts_with(b"G") {
        let head: Vec<_> = reader.lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        state.lock().reply_to(&head)
    } else {
        Reply::new(400, "")
    };
    let Reply { status, headers, body, stalls } = reply;
    let head = format!("HTTP/1.1 {status} \r\n{headers}Content-Length: {}\r\nConnection: close\r\n\r\n", body.len());
    stream.write_all(head.as_bytes())?;
    stream.write_all(if stalls { &body[..body.len() / 2] } else { &body })?;
    stream.flush()?;
    io::copy(stream, &mut io::sink()).map(drop)
}

impl State {
    fn reply_to(&mut self, head: &[String]) -> Reply {
        let target = head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default();
        self.requests.push(target.into());
        if let Some((token, challenge)) = &self.guard
            && target.starts_with("/v2/")
            && !head.iter().any(|line| line.eq_ignore_ascii_case(&format!("authorization: bearer {token}")))
        {
            return challenge.clone();
        }
        let unknown = || Reply::new(404, r#"{"errors":[{"code":"MANIFEST_UNKNOWN","message":"manifest unknown"}]}"#);
        self.replies.get(target.split('?').next().unwrap_or_default()).cloned().unwrap_or_else(unknown)
    }
}
