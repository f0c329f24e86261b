//! An upstream's settings, as the fields of a form.

use axum::{
    body::Bytes,
    extract::{FromRequest, Request},
};
use remit_control::Denial;
use remit_policy::{
    governance::upstream::UpstreamSettings,
    tier::Tier,
    upstream::{Credential, Price, Protocol},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};

use crate::{
    console::{Form, show},
    problem::Problem,
};

/// The fields of a [`Credential`] that say how its secret is sent, and what people call them.
pub const CARRIERS: [(&str, &str); 4] = [
    ("", "As the protocol expects"),
    ("header", "In a header"),
    ("query", "In a query parameter"),
    ("aws_region", "As an AWS signature for a region"),
];

#[derive(Deserialize)]
pub struct Fields {
    pub protocol: Protocol,
    #[serde(default)]
    pub url: String,
    #[serde(default)]
    pub secret: String,
    #[serde(default)]
    pub carrier: String,
    #[serde(default)]
    pub carrier_name: String,
    #[serde(default)]
    pub min_tier: Tier,
    #[serde(default)]
    pub sandbox: bool,
    /// A line for each model: its name, then its input and output prices.
    #[serde(default)]
    pub prices: String,
}

/// A form that has these fields and others, which `T` reads.
pub struct WithFields<T>(pub T, pub Fields);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequest<S> for WithFields<T> {
    type Rejection = Problem;

    // Flattening one struct into the other would leave serde unable to read a checkbox.
    async fn from_request(request: Request, state: &S) -> Result<Self, Problem> {
        let (head, body) = request.into_parts();
        let whole = Bytes::from_request(Request::from_parts(head.clone(), body), state).await;
        let whole = whole.map_err(|cause| Denial::invalid(cause.body_text()))?;
        let copy = || Request::from_parts(head.clone(), whole.clone().into());
        let Form(own) = Form::from_request(copy(), state).await?;
        Ok(Self(own, Form::from_request(copy(), state).await?.0))
    }
}

impl Fields {
    pub fn blank() -> Self {
        let [url, secret, carrier, carrier_name, prices] = Default::default();
        let (protocol, min_tier) = (Protocol::OpenAi, Tier::default());
        Self { protocol, url, secret, carrier, carrier_name, min_tier, sandbox: false, prices }
    }

    pub fn of(settings: &UpstreamSettings) -> Self {
        let UpstreamSettings { protocol, url, credential, min_tier, sandbox, prices } =
            settings.clone();
        let sent = json!(credential);
        let carrier = CARRIERS.iter().map(|one| one.0).find(|name| sent[name].is_string());
        let line = |(model, Price { input, output })| format!("{model} {input} {output}\n");
        Self {
            protocol,
            url: if url.scheme() == "stdio" { String::new() } else { url.into() },
            secret: credential.map(|Credential { secret, .. }| secret).unwrap_or_default(),
            carrier: carrier.unwrap_or_default().into(),
            carrier_name: show::plain(carrier.map(|name| &sent[name])),
            min_tier,
            sandbox,
            prices: prices.into_iter().map(line).collect(),
        }
    }

    /// The settings that deployments pin.
    pub fn config(&self) -> Result<Map<String, Value>, Denial> {
        let (secret, carrier_name) = (self.secret.trim(), self.carrier_name.trim());
        let credential = match (secret, self.carrier.as_str(), carrier_name) {
            ("", "", "") => Value::Null,
            ("", ..) => return Err(Denial::invalid("Name the secret that is to be sent.")),
            (_, "", "") => json!({"secret": secret}),
            (_, "", _) | (_, _, "") => {
                return Err(Denial::invalid(
                    "Choose a header, a parameter or a region and name it, or do neither.",
                ));
            }
            (_, carrier, _) => json!({"secret": secret, carrier: carrier_name}),
        };
        let url = Some(self.url.trim()).filter(|url| !url.is_empty()).unwrap_or("stdio:");
        let config =
            [("protocol", json!(self.protocol)), ("url", json!(url)), ("credential", credential)];
        Ok(config.into_iter().map(|(name, value)| (name.into(), value)).collect())
    }

    pub fn settings(&self) -> Result<Map<String, Value>, Denial> {
        let mut prices = Map::new();
        for (at, line) in
            self.prices.lines().enumerate().filter(|(_, line)| !line.trim().is_empty())
        {
            let fault = |what| Denial::invalid(format!("Prices, line {}: {what}", at + 1));
            let (model, price) = price(line)
                .ok_or_else(|| fault("write a model and two prices, such as `gpt-4o 2.5 10`"))?;
            if prices.insert(model.into(), json!(price)).is_some() {
                return Err(fault("this model has a price already"));
            }
        }
        let mut settings = self.config()?;
        settings.insert("min_tier".into(), json!(self.min_tier));
        settings.insert("sandbox".into(), json!(self.sandbox));
        settings.insert("prices".into(), prices.into());
        Ok(settings)
    }
}

fn price(line: &str) -> Option<(&str, Price)> {
    fn last_number(text: &str) -> Option<(&str, f64)> {
        let (rest, number) = text.trim().rsplit_once(char::is_whitespace)?;
        Some((rest.trim(), number.parse().ok().filter(|number: &f64| number.is_finite())?))
    }
    let (rest, output) = last_number(line)?;
    let (model, input) = last_number(rest)?;
    Some((model, Price { input, output }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_untouched_form_changes_nothing() {
        for settings in [
            json!({"protocol": "mcp", "sandbox": true}),
            json!({"protocol": "http", "url": "https://erp.example/v1?a=b", "min_tier": "high",
                "credential": {"secret": "ERP", "header": "x-key"},
                "prices": {"my model 2": {"input": 0.000_000_1, "output": 15.0}}}),
        ] {
            let settings: UpstreamSettings = serde_json::from_value(settings).unwrap();
            let sent = Fields::of(&settings).settings().unwrap();
            assert_eq!(serde_json::from_value::<UpstreamSettings>(sent.into()).unwrap(), settings);
        }
    }

    #[test]
    fn a_bad_price_names_its_line() {
        for prices in ["\ngpt 1", "a 1 2\ngpt 1,5 2", "a 1 2\ngpt NaN 2", "a 1 2\na 3 4"] {
            let fields = Fields { prices: prices.into(), ..Fields::blank() };
            assert!(fields.settings().unwrap_err().message.contains("line 2"), "{prices}");
        }
    }
}
