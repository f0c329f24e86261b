//! Top-level commands for what people do most, or in a hurry. Each answers in a sentence.

use serde_json::Value;

use crate::{client::unmet, output::cell};

pub struct Shortcut {
    pub name: &'static str,
    pub about: &'static str,
    /// The end of the route that it posts to.
    pub route: &'static str,
    /// The field that it fills in, and with what.
    pub fills: (&'static str, &'static str),
    pub report: fn(&Value) -> String,
}

pub const SHORTCUTS: [Shortcut; 3] = [
    Shortcut {
        name: "approve",
        about: "Approve a change request, or a call that waits for a person",
        route: "/decide",
        fills: ("decision", "approve"),
        report: decided,
    },
    Shortcut {
        name: "reject",
        about: "Reject a change request, or a call that waits for a person",
        route: "/decide",
        fills: ("decision", "reject"),
        report: decided,
    },
    Shortcut {
        name: "suspend",
        about: "Stop an application's calls now",
        route: "{app}/status",
        fills: ("status", "suspended"),
        report: suspended,
    },
];

fn decided(request: &Value) -> String {
    match cell(&request["state"]).as_str() {
        "pending" => format!("Your approval is recorded. It still needs:{}", unmet(request)),
        "published" => "It is approved, and in force.".into(),
        state => format!("It is {state}."),
    }
}

fn suspended(application: &Value) -> String {
    let [name, hold] = ["name", "hold_id"].map(|field| cell(&application[field]));
    let [confirmed, pending] =
        ["acknowledged", "pending"].map(|count| &application["sidecars"][count]);
    let warning = match pending.as_u64() {
        Some(0) => "",
        _ => "\nThose pending may still allow its calls. See which: remit sidecars list",
    };
    format!(
        "{name} is suspended. Sidecars: {confirmed} confirmed, {pending} pending.{warning}\n\
         To resume it: remit holds lift {hold}"
    )
}
