//! Where a server is.

use std::{fmt, net::IpAddr, str::FromStr};

use http::{Uri, uri::Authority};
use rustls::pki_types::{InvalidDnsNameError, ServerName};

/// An `https://` URL with nothing but a host and a port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServerUrl(Authority);

impl FromStr for ServerUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let uri = text
            .parse::<Uri>()
            .ok()
            .filter(|uri| uri.scheme_str() == Some("https") && uri.path() == "/" && uri.query().is_none());
        let is_plain = |authority: &Authority| {
            let port = authority.port().map(|port| format!(":{port}")).unwrap_or_default();
            !authority.host().is_empty() && authority.as_str() == format!("{}{port}", authority.host())
        };
        uri.and_then(|uri| uri.into_parts().authority)
            .filter(is_plain)
            .map(Self)
            .ok_or("give a URL such as https://192.0.2.1:6443")
    }
}

impl fmt::Display for ServerUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "https://{}", self.0)
    }
}

impl ServerUrl {
    pub fn is_loopback(&self) -> bool {
        self.host() == "localhost" || self.host().parse().is_ok_and(|address: IpAddr| address.is_loopback())
    }

    pub fn host(&self) -> &str {
        self.0.host().trim_matches(['[', ']'])
    }

    pub fn port(&self) -> u16 {
        self.0.port_u16().unwrap_or(443)
    }

    pub(super) fn name(&self) -> Result<ServerName<'static>, InvalidDnsNameError> {
        self.host().to_owned().try_into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_is_named_by_https_and_a_host_alone() {
        for (text, host) in [
            ("https://10.0.0.1:6443", Some("10.0.0.1")),
            ("https://[::1]:6443/", Some("::1")),
            ("https://shop.example", Some("shop.example")),
            ("http://10.0.0.1:6443", None),
            ("10.0.0.1:6443", None),
            ("https://10.0.0.1:99999", None),
            ("https://user:password@10.0.0.1", None),
            ("https://10.0.0.1/api", None),
        ] {
            assert_eq!(text.parse::<ServerUrl>().ok().as_ref().map(ServerUrl::host), host, "{text}");
        }
    }
}
