//! One entry of a policy's `network.allow`.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use crate::PolicyError;

const WEB_PORTS: [u16; 2] = [80, 443];

/// Hosts that may be reached: `api.example.com`, `*.example.org:8443`, `192.0.2.1` or `[::1]:8080`.
///
/// With no port it means 80 and 443. `*.example.org` is every name below `example.org`, at any
/// depth, but not `example.org` itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostRule {
    target: Target,
    port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Target {
    Address(IpAddr),
    Name(String),
    Below(String),
}

impl Target {
    /// One host. A name that a resolver would take for an address, such as `127.1`, is none.
    fn exact(host: &str) -> Option<Self> {
        let bare = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(host);
        if let Ok(address) = bare.parse() {
            return Some(Self::Address(address));
        }
        let name = host.strip_suffix('.').unwrap_or(host).to_ascii_lowercase();
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && label.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
        };
        let last = name.rsplit('.').next()?;
        let numeric = last.starts_with("0x") || last.bytes().all(|b| b.is_ascii_digit());
        (name.len() <= 253 && name.split('.').all(is_label) && !numeric).then_some(Self::Name(name))
    }

    fn covers(&self, other: &Self) -> bool {
        self == other
            || matches!((self, other), (Self::Below(parent), Self::Name(name) | Self::Below(name))
                if name.strip_suffix(parent).is_some_and(|rest| rest.ends_with('.')))
    }
}

impl HostRule {
    /// Whether the rule allows a connection to this host and port.
    pub fn matches(&self, host: &str, port: u16) -> bool {
        self.ports().contains(&port) && Target::exact(host).is_some_and(|host| self.target.covers(&host))
    }

    /// Whether `rules` together allow all that this one does.
    pub(crate) fn is_within(&self, rules: &[Self]) -> bool {
        let allowed =
            |port| rules.iter().any(|rule| rule.ports().contains(port) && rule.target.covers(&self.target));
        self.ports().iter().all(allowed)
    }

    fn ports(&self) -> &[u16] {
        if self.port.is_some() { self.port.as_slice() } else { &WEB_PORTS }
    }
}

impl FromStr for HostRule {
    type Err = PolicyError;

    fn from_str(text: &str) -> Result<Self, PolicyError> {
        let bad = |hint: &str| PolicyError {
            message: format!("{text:?} is not a host"),
            hint: Some(hint.to_owned()),
        };
        if text.contains('/') {
            return Err(bad("write the host alone, with no scheme, path or address range"));
        }
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !host.contains(':') || host.ends_with(']') => {
                let port = port.parse().ok().filter(|port| *port != 0);
                (host, Some(port.ok_or_else(|| bad("a port is a number from 1 to 65535"))?))
            }
            _ => (text, None),
        };
        let target = match host.strip_prefix("*.").map(Target::exact) {
            None if host == "*" => return Err(bad("to open the whole network, set `host = true`")),
            None => Target::exact(host),
            Some(Some(Target::Name(parent))) => Some(Target::Below(parent)),
            Some(_) => None,
        };
        let target =
            target.ok_or_else(|| bad("write `api.example.com`, `*.example.org:8443` or an IP address"))?;
        Ok(Self { target, port })
    }
}

impl fmt::Display for HostRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.target {
            Target::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
            Target::Address(address) => write!(f, "{address}"),
            Target::Name(name) => f.write_str(name),
            Target::Below(parent) => write!(f, "*.{parent}"),
        }?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_matches_its_hosts_and_ports_only() {
        for (rule, host, port, allowed) in [
            ("API.example.com", "api.Example.com.", 443, true),
            ("api.example.com", "api.example.com", 80, true),
            ("api.example.com", "api.example.com", 22, false),
            ("api.example.com", "x.api.example.com", 443, false),
            ("*.example.org:8443", "a.b.example.org", 8443, true),
            ("*.example.org:8443", "a.example.org", 443, false),
            ("*.example.org", "example.org", 443, false),
            ("*.example.org", "badexample.org", 443, false),
            ("*.example.org", "other.test\0.example.org", 443, false),
            ("*.example.org", ".example.org", 443, false),
            ("192.0.2.1:81", "192.0.2.1", 81, true),
            ("[::1]:81", "0::1", 81, true),
            ("::1", "[::1]", 443, true),
        ] {
            let rule: HostRule = rule.parse().unwrap();
            assert_eq!(rule.matches(host, port), allowed, "{rule} {host} {port}");
            assert_eq!(rule.to_string().parse::<HostRule>().unwrap(), rule);
        }
    }

    #[test]
    fn anything_else_is_refused() {
        for text in
            ["", "*", "*.", "a.*.test", "https://a.test", "a.test:0", "a.test:", "127.1", "*.0.0.1", "a b"]
        {
            assert!(text.parse::<HostRule>().unwrap_err().hint.is_some(), "{text}");
        }
    }
}
