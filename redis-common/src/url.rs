//! Reading [`Settings`] from a URL. No error repeats the URL, as any part may be a stray password.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tenure_core::{Error, Result};
use url::{Host, Url};

use crate::Options;
use crate::options::invalid;
use crate::settings::{Address, Credentials, Library, Servers, Settings};
use crate::tls::Tls;

const REDIS_PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;

impl FromStr for Settings {
    type Err = Error;

    fn from_str(url: &str) -> Result<Self> {
        parse(url.trim()).map_err(|error| error.context("bad URL"))
    }
}

fn parse(url: &str) -> Result<Settings> {
    let (scheme, rest) = url.split_once("://").ok_or_else(unknown_scheme)?;
    let scheme = scheme.to_ascii_lowercase();
    if rest.contains('#') {
        return Err(invalid("write # as %23"));
    }
    let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (protocol, topology) = scheme.split_once('+').unwrap_or((&scheme, ""));

    let (authority, path) = location.split_once('/').unwrap_or((location, ""));
    let is_tcp = matches!((protocol, topology), ("redis" | "rediss", "" | "cluster" | "sentinel"));
    if !is_tcp && scheme != "unix" {
        return Err(unknown_scheme());
    } else if is_tcp && (path.contains('@') || query.contains('@')) {
        return Err(invalid(
            "write / and ? in a password as %2F and %3F, and @ in an option as %40",
        ));
    }
    let mut query = Query::parse(query)?;
    let mut settings = if is_tcp {
        tcp(topology, authority, path, &mut query)?
    } else {
        unix(location, &mut query)?
    };
    settings.options = options(&mut query)?;
    settings.library = query.parsed("client", "redis-rs or fred", |name| match name {
        "redis-rs" => Some(Library::RedisRs),
        "fred" => Some(Library::Fred),
        _ => None,
    })?;
    let tls =
        (protocol == "rediss").then(|| ["tls", "ca", "cert", "key"].map(|name| query.take(name)));
    if let Some(name) = query.0.keys().next() {
        return Err(invalid(format!("{scheme}:// has no option {name:?}")));
    }
    settings.tls = tls.map(Tls::load).transpose()?;
    Ok(settings)
}

fn unknown_scheme() -> Error {
    invalid(
        "it must start with memory://, redis://, rediss://, unix://, redis+cluster://, \
         rediss+cluster://, redis+sentinel:// or rediss+sentinel://",
    )
}

fn unix(path: &str, query: &mut Query) -> Result<Settings> {
    if !path.starts_with('/') {
        return Err(invalid("a socket's path must be absolute, as in unix:///run/redis.sock"));
    }
    let credentials = query.credentials("user", "password");
    let database = database(query.take("db").as_deref().unwrap_or_default())?;
    Ok(Settings::new(Servers::Single(Address::Unix(decode(path)?.into())), credentials, database))
}

fn tcp(topology: &str, authority: &str, path: &str, query: &mut Query) -> Result<Settings> {
    let (userinfo, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = userinfo.split_once(':').unwrap_or((userinfo, ""));
    let present = |text| decode(text).map(|text| Some(text).filter(|text| !text.is_empty()));
    let credentials = Credentials { user: present(user)?, password: present(password)? };
    if credentials.user.is_some() && !userinfo.contains(':') {
        return Err(invalid("write user:password@host, or :password@host for the default user"));
    }
    let addresses = |port| hosts.split(',').map(|host| address(host, port)).collect::<Result<_>>();

    let (servers, database) = match topology {
        "cluster" if database(path)? != 0 => return Err(invalid("a Cluster has only database 0")),
        "cluster" => (Servers::Cluster(addresses(REDIS_PORT)?), 0),
        "sentinel" => {
            let (name, path) = path.split_once('/').unwrap_or((path, ""));
            let name = present(name)?.ok_or_else(|| {
                invalid("the primary's name is missing, as in redis+sentinel://host/NAME")
            })?;
            let credentials = query.credentials("sentinel_user", "sentinel_password");
            let sentinels = addresses(SENTINEL_PORT)?;
            (Servers::Sentinel { sentinels, name, credentials }, database(path)?)
        }
        _ if hosts.contains(',') => {
            return Err(invalid("several hosts need redis+cluster:// or redis+sentinel://"));
        }
        _ => (Servers::Single(address(hosts, REDIS_PORT)?), database(path)?),
    };
    Ok(Settings::new(servers, credentials, database))
}

fn address(host_and_port: &str, default_port: u16) -> Result<Address> {
    let url = Url::parse(&format!("redis://{host_and_port}"))
        .map_err(|error| invalid(error.to_string()))?;
    let host = match url.host() {
        None => return Err(invalid("a host is missing")),
        Some(Host::Ipv6(address)) => address.to_string(),
        Some(host) => host.to_string(),
    };
    Ok(Address::Tcp(host, url.port().unwrap_or(default_port)))
}

fn database(text: &str) -> Result<u32> {
    match text.trim_end_matches('/') {
        "" => Ok(0),
        number => number.parse().map_err(|_| invalid("the database must be a number")),
    }
}

fn options(query: &mut Query) -> Result<Options> {
    let default = Options::default();
    Ok(Options {
        prefix: query.take("prefix").unwrap_or(default.prefix),
        restart_grace: query.duration("restart_grace")?.unwrap_or(default.restart_grace),
        loss_pause: query.duration("loss_pause")?.unwrap_or(default.loss_pause),
        replicas: query.parsed("replicas", "a whole number", |text| text.parse().ok())?,
        allow_eviction: query
            .parsed("allow_eviction", "true or false", |text| text.parse().ok())?
            .unwrap_or(default.allow_eviction),
    })
}

fn decode(text: &str) -> Result<String> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded.map(String::from).map_err(|_| invalid("a %-escape is not UTF-8"))
}

/// The options that have not been read yet. A `+` is itself, as passwords often have one.
struct Query(BTreeMap<String, String>);

impl Query {
    fn parse(query: &str) -> Result<Self> {
        let mut options = BTreeMap::new();
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair
                .split_once('=')
                .ok_or_else(|| invalid("an option is name=value; write & in a value as %26"))?;
            if options.insert(decode(name)?, decode(value)?).is_some() {
                return Err(invalid(format!("the option {name:?} is given twice")));
            }
        }
        Ok(Self(options))
    }

    fn take(&mut self, name: &str) -> Option<String> {
        self.0.remove(name)
    }

    fn credentials(&mut self, user: &str, password: &str) -> Credentials {
        Credentials { user: self.take(user), password: self.take(password) }
    }

    fn duration(&mut self, name: &str) -> Result<Option<Duration>> {
        let parse = |text: &str| humantime::parse_duration(text).ok();
        self.parsed(name, "a duration such as 0, 500ms or 1s", parse)
    }

    fn parsed<T>(
        &mut self,
        name: &str,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let refuse = |value| invalid(format!("{name} must be {expected}, not {value:?}"));
        self.take(name).map(|value| parse(&value).ok_or_else(|| refuse(value))).transpose()
    }
}
