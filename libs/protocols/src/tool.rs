//! Plain HTTP tools, granted by method and path.

use std::{borrow::Cow, collections::HashSet};

use remit_policy::call::Call;
use serde_json::Value;
use url::form_urlencoded;

use crate::{
    Reading, Reply, Request,
    head::overriding,
    json::{self, Kind, Result},
    multipart,
    reading::route,
    request::{FORM, invalid, quoted},
};

const MAX_ARGUMENTS: usize = 10_000;

pub fn read(request: Request<'_>) -> Result<Reading<'_>> {
    if request.path.contains("%2f") || request.path.contains("%2F") {
        return Err(invalid("The path holds an escaped slash, which has no single reading."));
    }
    let call = Call { arguments: arguments(&request)?, ..Call::to(route(&request)?) };
    Ok(Reading { call, reply: Reply::Opaque, max_output_tokens: Some(0) })
}

/// The members of a JSON or form body and the query's parameters, as one object. It is `None` if
/// they cannot be given that way, as for a file or a repeated parameter: such a call may pass, but
/// not past a rule.
fn arguments<'a>(request: &Request<'a>) -> Result<Option<Cow<'a, str>>> {
    let mut names = Names::default();
    let query = request.query.unwrap_or_default().as_bytes();
    let mut parameters = names.form(query)?;
    let object = match request.body {
        [] => "{}",
        body if request.is_json() => json::scan(body, |json| {
            json.span(|json| match json.kind() {
                Kind::Object => json.members(|_, name| match names.add(name)? {
                    true if request.parameters().any(|(other, _)| other == name) => {
                        Err(invalid(format!(
                            "{} is in both the query and the body. Send it once.",
                            quoted(name)
                        )))
                    }
                    _ => Ok(()),
                }),
                _ => Ok(()),
            })
        })?,
        // Some servers read JSON whatever it is called.
        body if request.is(FORM) && !body.trim_ascii_start().starts_with(b"{") => {
            parameters.extend(names.form(body)?);
            "{}"
        }
        body if request.is(FORM) => return names.form(body).map(|_| None),
        _ if request.is(multipart::MEDIA_TYPE) => {
            let parts = multipart::parts(request)?;
            return parts.iter().try_for_each(|part| names.add(part.name).map(drop)).map(|()| None);
        }
        _ => return Ok(None),
    };
    let members = object.strip_prefix('{').filter(|_| !names.ambiguous);
    Ok(members.map(|members| {
        if parameters.is_empty() {
            return object.into();
        }
        let comma = if members.trim_start() == "}" { "" } else { "," };
        ["{", &parameters.join(","), comma, members].concat().into()
    }))
}

/// The names of the arguments so far. Frameworks differ on repeats, on case, on brackets and on
/// whether `;` ends a parameter.
#[derive(Default)]
struct Names {
    folded: HashSet<String>,
    count: usize,
    ambiguous: bool,
}

impl Names {
    /// Says whether one like it came before.
    fn add(&mut self, name: &str) -> Result<bool> {
        self.count += 1;
        if self.count > MAX_ARGUMENTS {
            return Err(invalid("The request has more than 10000 arguments."));
        }
        if name.eq_ignore_ascii_case("_method") {
            return Err(overriding("field", name));
        }
        let repeated = !self.folded.insert(name.to_uppercase().to_lowercase());
        self.ambiguous |= repeated;
        Ok(repeated)
    }

    /// Adds a query's or a form's parameters, and gives each as a member of a JSON object.
    fn form(&mut self, encoded: &[u8]) -> Result<Vec<String>> {
        self.ambiguous |= encoded.contains(&b';');
        let member = |(name, value): (Cow<str>, Cow<str>)| {
            self.add(&name)?;
            self.ambiguous |= name.contains('[');
            Ok(format!("{}:{}", Value::from(name), Value::from(value)))
        };
        form_urlencoded::parse(encoded).map(member).collect()
    }
}
