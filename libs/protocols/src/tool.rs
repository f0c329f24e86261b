//! Plain HTTP tools, granted by method and path.

use std::{borrow::Cow, collections::HashSet};

use remit_policy::{call::Call, refusal::Refusal};
use serde_json::Value;
use url::form_urlencoded;

use crate::{
    Reading, Reply, Request,
    head::overriding,
    json::{self, Kind},
    multipart,
    reading::route,
    request::{FORM, invalid},
};

pub fn read(request: Request<'_>) -> Result<Reading<'_>, Refusal> {
    if request.path.contains("%2f") || request.path.contains("%2F") {
        return Err(invalid("The path holds an escaped slash, which has no single reading."));
    }
    let call = Call { arguments: arguments(&request)?, ..Call::to(route(&request)?) };
    Ok(Reading { call, reply: Reply::Opaque, max_output_tokens: Some(0) })
}

/// The members of a JSON or form body and the query's parameters, as one object. It is `None` if
/// they cannot be given that way, as for a file or a repeated parameter: such a call may pass, but
/// not past a rule.
fn arguments<'a>(request: &Request<'a>) -> Result<Option<Cow<'a, str>>, Refusal> {
    let mut parameters: Vec<_> = request.parameters().collect();
    let mut members = Vec::new();
    let mut object = "{}";
    let like_json = request.body.trim_ascii_start().starts_with(b"{");
    if request.body.is_empty() {
    } else if request.is_json() {
        object = json::scan(request.body, |json| {
            json.span(|json| match json.kind() {
                Kind::Object => json.members(|_, name| {
                    members.push(name.to_owned());
                    Ok(())
                }),
                _ => Ok(()),
            })
        })?;
    } else if request.is(FORM) {
        parameters.extend(form_urlencoded::parse(request.body));
    } else if request.is(multipart::MEDIA_TYPE) {
        let parts = multipart::parts(request)?;
        return refuse_override(parts.iter().map(|part| part.name)).map(|()| None);
    } else {
        return Ok(None);
    }

    let names = || members.iter().map(String::as_str);
    let names = || names().chain(parameters.iter().map(|(name, _)| &**name));
    refuse_override(names())?;
    if let Some((name, _)) = both(&members, &parameters) {
        return Err(invalid(format!(
            "{} is in both the query and the body. Send it once.",
            crate::request::quoted(name)
        )));
    }
    // Frameworks differ on repeats, on case, on brackets, and on whether a form may hold JSON.
    let mut seen = HashSet::new();
    let one_reading = names().all(|name| seen.insert(name.to_uppercase().to_lowercase()))
        && !parameters.iter().any(|(name, _)| name.contains('['))
        && (request.is_json() || !like_json);
    Ok((one_reading && object.starts_with('{')).then(|| merged(object, &members, &parameters)))
}

type Parameter<'a> = (Cow<'a, str>, Cow<'a, str>);

fn both<'p>(members: &[String], parameters: &'p [Parameter]) -> Option<&'p Parameter<'p>> {
    if members.is_empty() || parameters.is_empty() {
        return None;
    }
    let members: HashSet<_> = members.iter().map(String::as_str).collect();
    parameters.iter().find(|(name, _)| members.contains(&**name))
}

fn refuse_override<'n>(mut names: impl Iterator<Item = &'n str>) -> Result<(), Refusal> {
    let found = names.find(|name| name.eq_ignore_ascii_case("_method"));
    found.map_or(Ok(()), |name| Err(overriding("field", name)))
}

fn merged<'a>(object: &'a str, members: &[String], parameters: &[Parameter]) -> Cow<'a, str> {
    if parameters.is_empty() {
        return object.into();
    }
    let text = |text: &str| Value::from(text).to_string();
    let added = parameters.iter().map(|(name, value)| [text(name), text(value)].join(":"));
    let added = added.collect::<Vec<_>>().join(",");
    ["{", &added, if members.is_empty() { "" } else { "," }, &object[1..]].concat().into()
}
