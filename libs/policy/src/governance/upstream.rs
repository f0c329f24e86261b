//! An upstream's settings: which are valid, and which changes to them loosen control.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use url::Url;
use utoipa::ToSchema;

use super::{denial::Denial, diff::Diff, widening::covers};
use crate::{
    glob::Glob,
    tier::Tier,
    upstream::{Credential, Price, Protocol, Upstream},
};

const MAX_PRICES: usize = 1000;
/// Settings are readable by every principal and audited for ever, so the usual slips are refused.
const SECRET_PARAMETERS: &[&str] =
    &["key", "apikey", "api_key", "api-key", "token", "access_token", "sig"];
const SECRET_PREFIXES: &[&str] = &["sk-", "AIza", "ghp_", "github_pat_"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct UpstreamSettings {
    pub protocol: Protocol,
    /// Leave it out for an MCP server that the sidecar starts.
    #[serde(default = "stdio")]
    pub url: Url,
    #[serde(default)]
    pub credential: Option<Credential>,
    #[serde(default)]
    pub min_tier: Tier,
    #[serde(default)]
    pub sandbox: bool,
    /// By model name or glob.
    #[serde(default)]
    pub prices: BTreeMap<String, Price>,
}

fn stdio() -> Url {
    Url::parse("stdio:").expect("a constant")
}

impl UpstreamSettings {
    pub fn at(&self, name: &str, environment: &str) -> Upstream {
        let Self { protocol, url, credential, min_tier, sandbox, prices } = self.clone();
        Upstream {
            name: name.into(),
            environment: environment.into(),
            protocol,
            url,
            credential,
            min_tier,
            sandbox,
            prices,
        }
    }

    pub fn validate(&self) -> Result<(), Denial> {
        let Self { url, protocol, prices, .. } = self;
        let web = matches!(url.scheme(), "http" | "https");
        let word = |text: &str| {
            (1..=128).contains(&text.len())
                && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
        };
        let pasted = |name: &str| SECRET_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
        let carriers = self
            .credential
            .iter()
            .flat_map(|one| [&one.header, &one.query, &one.aws_region])
            .flatten();
        let problem = if !(web || (*url == stdio() && *protocol == Protocol::Mcp)) {
            "url: an http or https URL. Only an mcp upstream may go without; its command is then set on the sidecar"
        } else if !url.username().is_empty() || url.password().is_some() {
            "url: must not hold a user or password. Name a secret in `credential`"
        } else if url
            .query_pairs()
            .any(|(name, _)| SECRET_PARAMETERS.contains(&name.to_lowercase().as_str()))
        {
            "url: must not hold a secret. Name one in `credential`, with the `query` that carries it"
        } else if url.fragment().is_some() {
            "url: must not hold a fragment"
        } else if self
            .credential
            .as_ref()
            .is_some_and(|one| !word(&one.secret) || pasted(&one.secret))
        {
            "credential.secret: the name of a secret, not its value, in letters, digits, `_` and `-`"
        } else if carriers.clone().count() > 1 {
            "credential: give only one of `header`, `query` and `aws_region`"
        } else if !carriers.into_iter().all(|name| word(name)) {
            "credential: `header`, `query` and `aws_region` hold only letters, digits, `_` and `-`"
        } else if prices.len() > MAX_PRICES {
            "prices: at most 1000"
        } else if prices.values().any(|price| price.input < 0.0 || price.output < 0.0) {
            "prices: must not be negative"
        } else {
            return Ok(());
        };
        Err(Denial::invalid(problem))
    }

    /// Adds the changes that take effect at once. Prices loosen nothing while nobody depends on them.
    pub fn compare_controls(&self, after: &Self, scope: &str, in_use: bool, diff: &mut Diff) {
        diff.compare(
            &format!("{scope}min_tier"),
            self.min_tier,
            after.min_tier,
            after.min_tier < self.min_tier,
        );
        diff.compare(&format!("{scope}sandbox"), self.sandbox, after.sandbox, after.sandbox);
        diff.compare(
            &format!("{scope}prices"),
            &self.prices,
            &after.prices,
            in_use && self.is_undercut_by(after),
        );
    }

    /// Whether some model could cost less than it does now, which would stretch every budget.
    fn is_undercut_by(&self, after: &Self) -> bool {
        let below = |new: &Price, old: &Price| new.input < old.input || new.output < old.output;
        let wild = |pattern: &str| pattern.contains(['*', '?']);
        let may_share = |a: &str, b: &str| {
            let (one, other) = (Glob::new(a), Glob::new(b));
            (wild(a) && wild(b)) || covers(&one, &other) || covers(&other, &one)
        };
        let added: Vec<_> =
            after.prices.iter().filter(|(model, _)| !self.prices.contains_key(*model)).collect();
        self.prices.iter().any(|(model, old)| {
            after.prices.get(model).is_none_or(|new| below(new, old))
                || added.iter().any(|(other, new)| below(new, old) && may_share(model, other))
        })
    }
}
