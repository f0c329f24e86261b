//! What has been found in a request so far.

use std::borrow::Cow;

use remit_policy::{
    call::{Call, Resource},
    instructions::Instruction,
    upstream::Protocol,
};
use url::Url;

use super::{Reader, gemini, ollama};
use crate::{
    json::{Result, Scanner, check_name},
    request::{invalid, quoted},
};

/// Each is checked against the grants and written to the ledger.
const MAX_RESOURCES: usize = 128;

pub(super) struct Found<'a> {
    pub protocol: Protocol,
    call: Call<'a>,
    pub in_background: bool,
    has_model: bool,
    path_decides: bool,
    max_tokens: Option<u64>,
    choices: u64,
    prompts: u64,
}

/// What a bare call to a model uses. A list shows the model only if this call would pass.
pub(super) fn call_to_model<'a>(
    protocol: Protocol,
    name: impl Into<Cow<'a, str>>,
) -> Result<Call<'a>> {
    let mut found = Found::new(protocol);
    found.main_model(name.into())?;
    Ok(found.into_call())
}

impl<'a> Found<'a> {
    pub fn new(protocol: Protocol) -> Self {
        let call = Call::default();
        Self {
            protocol,
            call,
            in_background: false,
            has_model: false,
            path_decides: false,
            max_tokens: None,
            choices: 1,
            prompts: 1,
        }
    }

    pub fn uses(&mut self, resource: Resource<'a>) -> Result {
        resource.name().map_or(Ok(()), check_name)?;
        if !self.call.uses.contains(&resource) {
            self.call.uses.push(resource);
        }
        if self.call.uses.len() > MAX_RESOURCES {
            return Err(invalid("The request names more than 128 models and hosted tools."));
        }
        Ok(())
    }

    /// The model that a call is for, which comes first in what it uses.
    pub fn main_model(&mut self, name: Cow<'a, str>) -> Result {
        if std::mem::replace(&mut self.has_model, true) {
            return self.model(name);
        }
        let earlier = std::mem::take(&mut self.call.uses);
        self.model(name)?;
        earlier.into_iter().try_for_each(|resource| self.uses(resource))
    }

    pub fn path_model(&mut self, name: Cow<'a, str>) -> Result {
        self.path_decides = self.protocol == Protocol::Azure;
        self.main_model(name)
    }

    /// The body's `model`. Beside a model in the path it must be granted too, since a gateway may
    /// obey either; but Azure obeys the path, and its clients leave any name in the body.
    pub fn body_model(&mut self, name: Cow<'a, str>) -> Result {
        if self.path_decides { Ok(()) } else { self.main_model(name) }
    }

    pub fn model(&mut self, name: Cow<'a, str>) -> Result {
        // Gateways paste a name into a URL, or split it into several.
        let is_syntax = |byte| matches!(byte, b',' | b'?' | b'#' | b'%' | b'\\');
        if name.bytes().any(is_syntax) || name.split('/').any(|part| part == "..") {
            return Err(invalid(format!("The model {} has no single reading.", quoted(&name))));
        }
        let name = match self.protocol {
            Protocol::Gemini => gemini::short_name(name),
            _ => name,
        };
        let searches = name.ends_with(":online")
            || name.contains(":online:")
            || name.contains("-search-preview")
            || name.contains("-search-api");
        let is_preset = name.contains("@preset/");
        let is_prompt = name.starts_with("arn:") && name.contains(":prompt/");
        let is_remote = self.protocol == Protocol::Ollama && ollama::leaves_the_host(&name);
        self.uses(Resource::Model(name))?;
        if is_preset || is_prompt {
            self.hidden("model");
        }
        let implied = [(searches, "web_search"), (is_preset, "preset"), (is_remote, "cloud")];
        implied.iter().filter(|(is, _)| *is).try_for_each(|(_, plugin)| self.plugin(*plugin))
    }

    pub fn require_model(&self) -> Result {
        if self.has_model {
            return Ok(());
        }
        Err(invalid("The request names no model, so the upstream would choose. Give a `model`."))
    }

    pub fn plugin(&mut self, name: impl Into<Cow<'a, str>>) -> Result {
        self.uses(Resource::Plugin(name.into()))
    }

    /// An MCP server that the provider would call, out of Remit's sight. Its name leaves out the
    /// parts of a URL that hold secrets, since it goes to the ledger.
    pub fn hosted_mcp(&mut self, url: &str) -> Result {
        let plain = !url.contains(|c: char| c == '\\' || c.is_whitespace() || c.is_control());
        let parsed = Url::parse(url).ok().filter(|url| plain && url.origin().is_tuple());
        let url = parsed.ok_or_else(|| invalid("The URL of a hosted MCP server is not valid."))?;
        self.plugin(format!("mcp:{}{}", url.origin().ascii_serialization(), url.path()))
    }

    pub fn function(&mut self, definition: &'a str) {
        self.call.functions.push(definition);
    }

    pub fn instruction(&mut self, parts: Vec<&'a str>) {
        self.call.instructions.push(Instruction::Text(parts));
    }

    /// Instructions that may lie behind this field, where Remit cannot see them.
    pub fn hidden(&mut self, field: &'static str) {
        if self.call.instructions.last() != Some(&Instruction::Hidden(field)) {
            self.call.instructions.push(Instruction::Hidden(field));
        }
    }

    /// Of several caps on output, any may be the one that the upstream obeys.
    pub fn cap(&mut self, json: &mut Scanner<'a>) -> Result {
        // Some servers take zero, like a negative number, for no cap.
        let cap = json.count()?.filter(|cap| *cap > 0).unwrap_or(u64::MAX);
        self.max_tokens = self.max_tokens.max(Some(cap));
        Ok(())
    }

    pub fn background(&mut self, json: &mut Scanner<'a>) -> Result {
        self.in_background |= json.skip()? != "false";
        Ok(())
    }

    pub fn choices(&mut self, json: &mut Scanner<'a>) -> Result {
        self.choices = self.choices.max(json.count()?.unwrap_or(1));
        Ok(())
    }

    pub fn prompts(&mut self, count: u64) {
        self.prompts = self.prompts.max(count);
    }

    pub fn max_output_tokens(&self) -> Option<u64> {
        let cap = self.max_tokens.filter(|cap| *cap < u64::MAX)?;
        Some(cap.saturating_mul(self.choices).saturating_mul(self.prompts))
    }

    /// Reads a whole call inside this one, and gives its cap on output. It needs a model of its
    /// own unless it `inherits` this call's.
    fn inner_call(
        &mut self,
        json: &mut Scanner<'a>,
        reader: Reader,
        inherits: bool,
    ) -> Result<Option<u64>> {
        let mut inner = Found::new(self.protocol);
        reader(&mut inner, json)?;
        if !inherits {
            inner.require_model()?;
        }
        let cap = inner.max_output_tokens();
        self.absorb(inner.call).map(|()| cap)
    }

    pub fn absorb(&mut self, call: Call<'a>) -> Result {
        self.call.instructions.extend(call.instructions);
        self.call.functions.extend(call.functions);
        call.uses.into_iter().try_for_each(|resource| self.uses(resource))
    }

    /// An inner call whose output adds to that of the others.
    pub fn batch_item(&mut self, json: &mut Scanner<'a>, reader: Reader, inherits: bool) -> Result {
        let cap = self.inner_call(json, reader, inherits)?.unwrap_or(u64::MAX);
        self.max_tokens = Some(self.max_tokens.unwrap_or(0).saturating_add(cap));
        Ok(())
    }

    /// An inner call that may be made instead of this one.
    pub fn fallback(&mut self, json: &mut Scanner<'a>, reader: Reader) -> Result {
        self.max_tokens = self.inner_call(json, reader, false)?.max(self.max_tokens);
        Ok(())
    }

    /// Says that the items of a batch have named the models.
    pub fn models_are_inside(&mut self) {
        self.has_model |= !self.call.uses.is_empty();
    }

    pub fn into_call(self) -> Call<'a> {
        self.call
    }
}
