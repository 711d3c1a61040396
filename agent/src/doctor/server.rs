//! The way to the server, followed step by step until one fails. Only reads are sent, and never a join token.

use std::{
    io::{self, ErrorKind},
    net::{IpAddr, SocketAddr},
    path::Path,
    time::Duration,
};

use coracle_client::{
    Transport,
    remote::{Kubeconfig, Remote, ServerUrl, Trust},
    transport::{TransportError, read_whole},
};
use coracle_clock::{Timestamp, from_http_date};
use serde_json::Value;
use tokio::net::{TcpStream, lookup_host};

use super::finding::Finding;
use crate::{
    Fatal,
    data_dir::{KUBECONFIG, Role},
    identity::{Enrolment, read_token},
    process,
};

/// For each step.
const PATIENCE: Duration = Duration::from_secs(10);
const MAX_ANSWER: usize = 1 << 20;
const START: &str = "run `systemctl restart coracle`; `journalctl -u coracle` says what is wrong";

pub enum Facts {
    /// The data folder has no role yet, and no server is named.
    Unused,
    /// An agent's data folder, but no server is named.
    Unnamed,
    Tried(Box<Way>),
    /// The server's own kubeconfig cannot be used.
    NoKubeconfig(String),
}

pub struct Way {
    url: ServerUrl,
    asker: Asker,
    outcome: Result<Answer, Stop>,
}

enum Asker {
    Server,
    Node(String),
    /// An agent that has not joined.
    Newcomer,
}

/// The step that failed, in their order.
enum Stop {
    Dns(io::Error),
    Tcp(io::Error),
    Credentials(String),
    Tls(TransportError),
}

struct Answer {
    code: u16,
    body: String,
    seconds_ahead: Option<i64>,
}

pub async fn gather(data: &Path, server: Option<ServerUrl>, token_file: Option<&Path>) -> Facts {
    process::crypto_provider();
    let identity = data.join(Role::Agent.mark());
    let (url, asker, remote) = if Role::Server.owns(data) {
        let path = data.join(KUBECONFIG);
        match Kubeconfig::read(&[&path]) {
            Ok(Kubeconfig { server, trust, .. }) => (server.clone(), Asker::Server, anonymous(&server, trust)),
            Err(why) => return Facts::NoKubeconfig(format!("cannot use {}: {why}", path.display())),
        }
    } else if let Some(url) = server {
        let (asker, remote) = match Enrolment::load(&identity) {
            Ok(Some(node)) if node.has_joined() => (Asker::Node(node.name.clone()), node.remote(&url)),
            Ok(_) => {
                (Asker::Newcomer, read_token(token_file).and_then(|it| anonymous(&url, Trust::Pinned(it.authority))))
            }
            Err(damage) => (Asker::Newcomer, Err(damage)),
        };
        (url, asker, remote)
    } else {
        return if identity.exists() { Facts::Unnamed } else { Facts::Unused };
    };
    let path = match &asker {
        Asker::Node(name) => format!("/api/v1/nodes/{name}"),
        Asker::Server | Asker::Newcomer => "/readyz".into(),
    };
    let outcome = follow(&url, remote, &path).await;
    Facts::Tried(Box::new(Way { url, asker, outcome }))
}

fn anonymous(url: &ServerUrl, trust: Trust) -> Result<Remote, Fatal> {
    Remote::new(url.clone(), trust, None)
        .map_err(|error| Fatal(format!("cannot connect to {url}: {error}; name it otherwise")))
}

async fn follow(url: &ServerUrl, remote: Result<Remote, Fatal>, path: &str) -> Result<Answer, Stop> {
    let addresses: Vec<SocketAddr> = in_time(lookup_host((url.host(), url.port()))).await.map_err(Stop::Dns)?.collect();
    in_time(TcpStream::connect(addresses.as_slice())).await.map_err(Stop::Tcp)?;
    let remote = remote.map_err(|Fatal(why)| Stop::Credentials(why))?;
    let request = http::Request::get(path).body(Default::default());
    let request =
        request.map_err(|_| Stop::Credentials(format!("the node's name in {} is damaged", Role::Agent.mark())))?;
    // Not through a `Client`, which would retry, and keep the date from us.
    let ask = async {
        let (head, body) = remote.send(request).await?.into_parts();
        let date = head.headers.get(http::header::DATE).map(http::HeaderValue::as_bytes);
        let date = date.and_then(from_http_date);
        let seconds_ahead = date.map(|date| Timestamp::now().as_second() - date.as_second());
        let body = String::from_utf8_lossy(&read_whole(body, MAX_ANSWER).await?).into_owned();
        Ok(Answer { code: head.status.as_u16(), body, seconds_ahead })
    };
    tokio::time::timeout(PATIENCE, ask).await.unwrap_or(Err(TransportError::TimedOut)).map_err(Stop::Tls)
}

async fn in_time<T>(step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    tokio::time::timeout(PATIENCE, step).await?
}

impl Facts {
    /// How far this machine's clock is ahead of that of a server on another.
    pub fn seconds_ahead(&self) -> Option<i64> {
        match self {
            Self::Tried(way) if !matches!(way.asker, Asker::Server) => way.outcome.as_ref().ok()?.seconds_ahead,
            _ => None,
        }
    }
}

pub fn judge(facts: &Facts) -> Vec<Finding> {
    const NAME_IT: &str = "give --server, or set `server` in /etc/coracle/config.yaml";
    match facts {
        Facts::Unused => {
            let remedy = format!("start `coracle server`, or give its --data-dir; for an agent, {NAME_IT}");
            vec![Finding::warning("server", "coracle has not run with this data folder", &remedy)]
        }
        Facts::Unnamed => vec![Finding::failure("server", "this is an agent, but no server is named", NAME_IT)],
        Facts::NoKubeconfig(why) => vec![Finding::failure("server", why, &format!("each start writes it, so {START}"))],
        Facts::Tried(way) => way.judge(),
    }
}

impl Way {
    fn judge(&self) -> Vec<Finding> {
        let Self { url, asker, outcome } = self;
        let (passed, last) = match outcome {
            Err(Stop::Dns(error)) => {
                let remedy = "check the name and /etc/resolv.conf, or add the name to /etc/hosts; mDNS is not asked";
                (0, Finding::failure("server-dns", &format!("cannot resolve {}: {error}", url.host()), remedy))
            }
            Err(Stop::Tcp(error)) => (
                1,
                Finding::failure("server-tcp", &format!("cannot connect to {url}: {error}"), &self.tcp_remedy(error)),
            ),
            Err(Stop::Credentials(why)) => {
                let (message, remedy) =
                    why.split_once("; ").unwrap_or((why, "delete that file and the Node, and join anew"));
                (2, Finding::failure("node", message, remedy))
            }
            Err(Stop::Tls(error)) => {
                let remedy = match (asker, error) {
                    (Asker::Server, _) => format!("see that no other program has the port, and {START}"),
                    (_, TransportError::Untrusted(_)) => {
                        "check --server; if the server was replaced, `coracle restore` its backup there, or join anew"
                            .into()
                    }
                    _ => "check that the port is coracle's, and that no proxy on the way ends TLS".into(),
                };
                (2, Finding::failure("server-tls", &error.to_string(), &remedy))
            }
            Ok(answer) => (3, answer.judge(asker)),
        };
        let steps = [
            url.host()
                .parse::<IpAddr>()
                .is_err()
                .then(|| Finding::ok("server-dns", &format!("{} resolves", url.host()))),
            Some(Finding::ok("server-tcp", &format!("{url} takes connections"))),
            Some(Finding::ok("server-tls", "it has this cluster's CA")),
        ];
        steps.into_iter().take(passed).flatten().chain([last]).collect()
    }

    fn tcp_remedy(&self, error: &io::Error) -> String {
        let port = self.url.port();
        match (&self.asker, error.kind()) {
            (Asker::Server, _) => START.into(),
            (_, ErrorKind::ConnectionRefused) => {
                format!("start coracle on the server, and check that it listens on port {port}")
            }
            (_, ErrorKind::NetworkUnreachable) => "bring up this machine's link, and check `ip route`".into(),
            _ => format!("check that the server is on, and that firewalls let TCP port {port} through"),
        }
    }
}

impl Answer {
    fn judge(&self, asker: &Asker) -> Finding {
        let json: Value = serde_json::from_str(&self.body).unwrap_or_default();
        let words =
            json["message"].as_str().unwrap_or(&self.body).split_whitespace().take(60).collect::<Vec<_>>().join(" ");
        let refusal = format!("the server answered {}: {words}", self.code);
        match (asker, self.code) {
            (Asker::Server, 200) => Finding::ok("server", "ready"),
            (Asker::Server, _) if words.contains("[-]store") => {
                Finding::failure("server", &refusal, "mend its datastore or its disk; it then resumes by itself")
            }
            (Asker::Server, _) => Finding::failure("server", &refusal, START),
            (Asker::Newcomer, 200) => {
                Finding::warning("node", "this device has not joined yet", "start `coracle agent`")
            }
            (Asker::Node(name), 200) => {
                let mut conditions = json["status"]["conditions"].as_array().into_iter().flatten();
                match conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True") {
                    true => Finding::ok("node", &format!("{name} is Ready")),
                    false => Finding::failure("node", &format!("the server knows {name}, but it is not Ready"), START),
                }
            }
            (Asker::Node(_), 401) if words.contains("revoked") => {
                let remedy =
                    format!("to join again, delete {} in the data folder and restart with a token", Role::Agent.mark());
                Finding::failure("node", &words, &remedy)
            }
            (Asker::Node(_), 401) => {
                Finding::failure("node", &refusal, &format!("a running agent renews its certificate, so {START}"))
            }
            _ => Finding::failure("server", &refusal, "run `coracle doctor` on the server"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::finding::{
        Verdict::{Failure, Warning},
        assert_trouble,
    };

    fn tried(host: &str, asker: Asker, outcome: Result<Answer, Stop>) -> Facts {
        Facts::Tried(Box::new(Way { url: format!("https://{host}:6443").parse().unwrap(), asker, outcome }))
    }

    fn answer(code: u16, body: &str) -> Result<Answer, Stop> {
        Ok(Answer { code, body: body.into(), seconds_ahead: None })
    }

    #[test]
    fn the_step_that_fails_is_named_with_a_remedy_for_the_role() {
        let node = || Asker::Node("till".into());
        let tcp = |kind: ErrorKind| Err(Stop::Tcp(kind.into()));
        let ready = |status| format!(r#"{{"status": {{"conditions": [{{"type": "Ready", "status": "{status}"}}]}}}}"#);
        for (asker, outcome, expected) in [
            (node(), answer(200, &ready("True")), None),
            (Asker::Server, answer(200, "ok"), None),
            (node(), Err(Stop::Dns(ErrorKind::TimedOut.into())), Some(("server-dns", Failure, "/etc/hosts"))),
            (node(), tcp(ErrorKind::ConnectionRefused), Some(("server-tcp", Failure, "listens on port 6443"))),
            (node(), tcp(ErrorKind::NetworkUnreachable), Some(("server-tcp", Failure, "ip route"))),
            (node(), tcp(ErrorKind::TimedOut), Some(("server-tcp", Failure, "firewalls"))),
            (Asker::Server, tcp(ErrorKind::ConnectionRefused), Some(("server-tcp", Failure, "systemctl"))),
            (node(), Err(Stop::Tls(TransportError::Untrusted("CA".into()))), Some(("server-tls", Failure, "restore"))),
            (node(), Err(Stop::Tls(TransportError::TimedOut)), Some(("server-tls", Failure, "proxy"))),
            (node(), answer(401, r#"{"message": "till is revoked"}"#), Some(("node", Failure, "delete pki/node.json"))),
            (node(), answer(401, r#"{"message": "Unauthorized"}"#), Some(("node", Failure, "renews"))),
            (node(), answer(200, &ready("Unknown")), Some(("node", Failure, "not Ready"))),
            (node(), answer(503, ""), Some(("server", Failure, "on the server"))),
            (Asker::Server, answer(500, "[-]store failed\n"), Some(("server", Failure, "500: [-]store failed"))),
            (Asker::Server, answer(500, "[-]store failed\n"), Some(("server", Failure, "mend its datastore"))),
            (Asker::Newcomer, answer(200, "ok"), Some(("node", Warning, "not joined"))),
        ] {
            assert_trouble(judge(&tried("shop.example", asker, outcome)), expected.as_slice());
        }
    }

    #[test]
    fn no_step_is_called_sound_that_was_not_taken() {
        for (host, outcome, checks) in [
            ("shop.example", answer(200, "ok"), "server-dns server-tcp server-tls node"),
            ("[::1]", Err(Stop::Credentials("no token; give one".into())), "server-tcp node"),
            ("shop.example", Err(Stop::Tcp(ErrorKind::TimedOut.into())), "server-dns server-tcp"),
        ] {
            let findings = judge(&tried(host, Asker::Newcomer, outcome));
            assert_eq!(findings.iter().map(|finding| finding.check).collect::<Vec<_>>().join(" "), checks);
        }
    }
}
