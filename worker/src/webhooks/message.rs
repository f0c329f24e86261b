//! An event as a body: JSON for a program, or a message for Slack.

use remit_control::webhooks::{Format, events::EventType, queue::Letter};
use remit_policy::evaluation::FailureCode;
use serde_json::{Value, json};
use url::Url;

/// Slack takes 3,000 characters in a section, and escaping makes as many as five of one.
const MAX_SLACK_CHARS: usize = 590;

pub fn body(letter: &Letter, public_url: Option<&Url>) -> Value {
    let Letter { event, created_at, data, .. } = letter;
    let summary = summary(*event, data);
    let base = public_url.map(|url| url.as_str().trim_end_matches('/'));
    let url = base.zip(page(*event, data)).map(|(base, page)| format!("{base}/console/{page}"));
    if letter.format == Format::Slack {
        return slack(&summary, data, url);
    }
    let mut data = data.clone();
    (data["summary"], data["url"]) = (json!(summary), json!(url));
    json!({"type": event, "timestamp": created_at, "data": data})
}

/// One sentence for a person.
fn summary(event: EventType, data: &Value) -> String {
    let field = |name: &str| data[name].as_str().unwrap_or_default();
    let place = data["environment"].as_str().map(|name| format!(" in {name}")).unwrap_or_default();
    let target = &data["target"];
    let subject = [&data["application"], &data["upstream"], &target["upstream"], &target["tool"]];
    let subject = subject.into_iter().find_map(Value::as_str);
    let release = format!("{} {}", subject.unwrap_or("the project"), field("version"));
    let (release, actor) = (release.trim_end().to_owned() + &place, field("actor"));
    match event {
        EventType::ApprovalWaiting if field("kind") == "call" => {
            format!("A call to {} by {release} waits for approval.", field("tool"))
        }
        EventType::ApprovalWaiting => {
            let kind = field("kind").trim_start_matches("application_").replace('_', " ");
            format!("The {kind} that {actor} asked for waits for approval: {release}.")
        }
        EventType::GateSettled if data["failures"] == json!([FailureCode::GateRunCancelled]) => {
            format!("The gate of {release} was cancelled.")
        }
        EventType::GateSettled => format!("The gate of {release} has {}.", field("status")),
        EventType::ReleaseDrifted => {
            format!("{} is no longer what {release} was approved with.", field("upstream"))
        }
        EventType::CertificationDue => format!("{release} is due for recertification."),
        EventType::CertificationLapsed => format!("The certification of {release} has lapsed."),
        EventType::CertificationSuspended => {
            format!("{release} is suspended, because its certification has lapsed.")
        }
        EventType::HoldPlaced => format!("{actor} suspended {release}."),
        EventType::HoldLifted => format!("{actor} lifted a hold on {release}."),
        EventType::DatabaseRestored => {
            "The database was restored from a backup, so later changes are lost.".into()
        }
        EventType::Test => format!("{actor} tested the webhook {}.", field("webhook")),
    }
}

/// Where in the console to act on it.
fn page(event: EventType, data: &Value) -> Option<String> {
    let (id, application) = (data["id"].as_str(), data["application"].as_str());
    Some(match (event, data["approval_id"].as_str()) {
        (_, Some(request)) => format!("changes/{request}"),
        (EventType::ApprovalWaiting, _) => format!("changes/{}", id?),
        (EventType::HoldPlaced | EventType::HoldLifted, _) => format!("holds/{}", id?),
        (EventType::ReleaseDrifted, _) => format!("applications/{}/drift", application?),
        (EventType::DatabaseRestored, _) => "administration/audit".into(),
        _ => format!("applications/{}", application?),
    })
}

/// People's words go only where Slack reads no markup, so they can neither mention nor link.
fn slack(summary: &str, data: &Value, url: Option<String>) -> Value {
    let plain = |text: &str| json!({"type": "plain_text", "text": escaped(text), "emoji": false});
    let failures = data["failures"].as_array().into_iter().flatten();
    let details = [&data["reason"], &data["note"], &data["rule"]].into_iter().chain(failures);
    let details: Vec<_> = details.filter_map(Value::as_str).collect();
    let mut blocks: Vec<_> = [summary, details.join("\n").trim()]
        .into_iter()
        .filter(|text| !text.is_empty())
        .map(|text| json!({"type": "section", "text": plain(text)}))
        .collect();
    let link = url.map(|url| json!({"type": "mrkdwn", "text": format!("<{url}|Open in Remit>")}));
    let project = plain(&format!("Project {}", data["project"].as_str().unwrap_or_default()));
    let context: Vec<_> = [project].into_iter().chain(link).collect();
    blocks.push(json!({"type": "context", "elements": context}));
    json!({"text": escaped(summary), "mrkdwn": false, "unfurl_links": false, "blocks": blocks})
}

fn escaped(text: &str) -> String {
    let mut kept: String = text.chars().take(MAX_SLACK_CHARS).collect();
    if kept.len() < text.len() {
        kept.push('…');
    }
    kept.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_text_fits_a_section_of_slack() {
        assert!(escaped(&"&".repeat(4000)).chars().count() <= 3000);
    }

    #[test]
    fn a_gate_that_was_cancelled_is_not_said_to_have_failed() {
        for (failure, end) in
            [("gate_run_cancelled", "was cancelled"), ("gate_regression", "has failed")]
        {
            let data = json!({"application": "billing", "status": "failed", "failures": [failure]});
            assert_eq!(
                summary(EventType::GateSettled, &data),
                format!("The gate of billing {end}.")
            );
        }
    }

    #[test]
    fn a_hold_names_what_it_stops() {
        for (target, expected) in [
            (json!("project"), "sam suspended the project in prod."),
            (json!({"upstream": "erp"}), "sam suspended erp in prod."),
            (json!({"tool": "erp.pay*"}), "sam suspended erp.pay* in prod."),
        ] {
            let data = json!({"actor": "sam", "environment": "prod", "target": target});
            assert_eq!(summary(EventType::HoldPlaced, &data), expected);
        }
    }
}
