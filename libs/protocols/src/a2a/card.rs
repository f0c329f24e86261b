//! The agent card: where the agent can be called, and the copy of it that clients are given.

use http::Method;
use remit_policy::catalog::Definition;
use serde_json::{Map, Value, json};
use url::Url;

use crate::{
    json::{self, Result},
    mcp::member,
    request::invalid,
};

/// The current name, then the earlier one.
pub const CARD_PATHS: [&str; 2] = ["/.well-known/agent-card.json", "/.well-known/agent.json"];
/// The member under which the extended card is pinned along with the public one.
const EXTENDED: &str = "x-remit-extended-card";
const SCHEME: &str = "remit";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Interface {
    /// What follows the upstream's URL.
    pub path: String,
    pub tenant: String,
    pub is_rest: bool,
    pub is_legacy: bool,
}

#[derive(Clone, Debug)]
pub struct Card {
    /// Without what cannot be reached through Remit, and with each URL cut down to its path.
    fields: Map<String, Value>,
    pub interfaces: Vec<Interface>,
    pub extended: Option<Definition>,
}

impl Card {
    /// Reads the card of the upstream at `base`.
    pub fn read(text: &str, base: &Url) -> Result<Self> {
        let extended = member(text.trim_ascii(), EXTENDED)?.map(Definition::new);
        let fields: Map<_, _> =
            serde_json::from_str(text).map_err(|_| invalid("An agent card is a JSON object."))?;
        let mut fields = camel_cased(fields);
        fields.remove(EXTENDED);
        let mut list = |name: &str| match fields.remove(name) {
            Some(Value::Array(entries)) => entries,
            _ => Vec::new(),
        };
        let (current, mut legacy) = (list("supportedInterfaces"), list("additionalInterfaces"));
        let transport = fields.remove("preferredTransport").unwrap_or_else(|| "JSONRPC".into());
        if let Some(url) = fields.remove("url") {
            let main = json!({"url": url, "transport": transport});
            legacy.retain(|other| *other != main);
            legacy.insert(0, main);
        }
        let (current, legacy) = (reachable(current, base), reachable(legacy, base));
        let interfaces = current.iter().chain(&legacy).map(Interface::of).collect();
        if let Some(main) = legacy.first() {
            fields.insert("url".into(), main["url"].clone());
            fields.insert("preferredTransport".into(), main["transport"].clone());
            fields.insert("additionalInterfaces".into(), legacy.into());
        }
        if !current.is_empty() {
            fields.insert("supportedInterfaces".into(), current.into());
        }
        Ok(Self { fields, interfaces, extended })
    }

    /// The card for a client that reaches the agent at `url`, with a Remit key.
    pub fn published(&self, url: &str) -> String {
        let mut card = Value::Object(self.fields.clone());
        let relocate = |entry: &mut Value| {
            if let Some(Value::String(path)) = entry.get_mut("url") {
                path.insert_str(0, url);
            }
        };
        relocate(&mut card);
        for list in ["supportedInterfaces", "additionalInterfaces"] {
            entries(&mut card, list).for_each(relocate);
        }
        entries(&mut card, "skills").for_each(drop_security);
        drop_security(&mut card);
        if card.get("url").is_some() {
            card["securitySchemes"][SCHEME] = json!({"type": "http", "scheme": "bearer"});
            card["security"] = json!([{SCHEME: []}]);
        }
        if card.get("supportedInterfaces").is_some() {
            card["securitySchemes"][SCHEME]["httpAuthSecurityScheme"] = json!({"scheme": "bearer"});
            card["securityRequirements"] = json!([{"schemes": {SCHEME: {"list": []}}}]);
        }
        card.to_string()
    }

    /// How to fetch the extended card, if there is one: a method, path, version and body.
    pub fn extended_request(&self) -> Option<(Method, String, &'static str, String)> {
        let capabilities = self.fields.get("capabilities").unwrap_or(&Value::Null);
        let offered = [
            capabilities.get("extendedAgentCard"),
            capabilities.get("extended_agent_card"),
            self.fields.get("supportsAuthenticatedExtendedCard"),
        ];
        let interface =
            self.interfaces.first().filter(|_| offered.contains(&Some(&true.into())))?;
        let Interface { path, tenant, is_rest, is_legacy } = interface;
        let (version, method, route) = match is_legacy {
            true => ("0.3", "agent/getAuthenticatedExtendedCard", "v1/card"),
            false => ("1.0", "GetExtendedAgentCard", "extendedAgentCard"),
        };
        if *is_rest {
            let parts = [path.trim_end_matches('/'), tenant, route];
            let path = parts.join("/").replace("//", "/");
            return Some((Method::GET, path, version, String::new()));
        }
        let params = if tenant.is_empty() { json!({}) } else { json!({"tenant": tenant}) };
        let body = json!({"jsonrpc": "2.0", "id": "remit", "method": method, "params": params});
        Some((Method::POST, path.clone(), version, body.to_string()))
    }

    /// The text to pin: a public card, and the reply to [`extended_request`](Self::extended_request).
    pub fn with_extended(public: &str, reply: &str) -> Result<String> {
        let reply = reply.trim_ascii();
        let extended = member(reply, "result")?.unwrap_or(reply);
        json::scan_str(extended, |json| json.members(|_, _| Ok(())))?;
        Ok(match public.trim_ascii().strip_suffix('}') {
            Some(open) if member(reply, "error")?.is_none() => {
                format!(r#"{open},"{EXTENDED}":{extended}}}"#)
            }
            _ => public.to_owned(),
        })
    }
}

impl Interface {
    fn of(entry: &Value) -> Self {
        let text = |name: &str| entry[name].as_str().unwrap_or_default();
        Self {
            path: text("url").into(),
            tenant: text("tenant").into(),
            is_rest: binding(entry) == "HTTP+JSON",
            is_legacy: entry.get("transport").is_some() || text("protocolVersion").starts_with('0'),
        }
    }
}

fn binding(entry: &Value) -> String {
    let binding = entry["protocolBinding"].as_str().or(entry["transport"].as_str());
    binding.unwrap_or("JSONRPC").to_ascii_uppercase()
}

/// The interfaces that lie under `base`. A card that names only other origins is taken to describe
/// the agent under its public name, as behind a load balancer. Calls still go to `base` alone.
fn reachable(entries: Vec<Value>, base: &Url) -> Vec<Value> {
    let mut located: Vec<_> = (entries.into_iter())
        .filter_map(|entry| {
            let Value::Object(entry) = entry else { return None };
            let entry = Value::Object(camel_cased(entry));
            let url = base.join(entry["url"].as_str()?).ok()?;
            matches!(binding(&entry).as_str(), "JSONRPC" | "HTTP+JSON").then_some((url, entry))
        })
        .collect();
    if located.iter().any(|(url, _)| url.origin() == base.origin()) {
        located.retain(|(url, _)| url.origin() == base.origin());
    }
    let relative = |(url, mut entry): (Url, Value)| {
        let path = url.path().strip_prefix(base.path().trim_end_matches('/'))?;
        entry["url"] = (path.is_empty() || path.starts_with('/')).then_some(path)?.into();
        Some(entry)
    };
    located.into_iter().filter_map(relative).collect()
}

/// Protobuf's JSON may spell a key either way, and clients read both.
fn camel_cased(fields: Map<String, Value>) -> Map<String, Value> {
    const READ: [&str; 8] = [
        "supportedInterfaces",
        "additionalInterfaces",
        "preferredTransport",
        "protocolBinding",
        "protocolVersion",
        "securitySchemes",
        "securityRequirements",
        "url",
    ];
    let respelt = |key: String| {
        let plain = key.replace('_', "");
        READ.iter().find(|name| json::folds_to(&plain, name)).map_or(key, |name| (*name).into())
    };
    fields.into_iter().map(|(key, value)| (respelt(key), value)).collect()
}

fn entries<'a>(card: &'a mut Value, list: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    card.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten()
}

/// The sidecar holds the agent's credential, and a signature no longer covers what is sent.
fn drop_security(object: &mut Value) {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|name, _| !name.starts_with("security") && name != "signatures");
    }
}
