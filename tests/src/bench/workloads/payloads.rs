//! The content of requests: text as agents really send it, with escapes and other alphabets.

use serde_json::{Value, json};

const SENTENCES: [&str; 6] = [
    "Please check why invoice 2291 was charged twice, and tell me when the refund will arrive. ",
    "The customer wrote: \"I returned the parcel on Monday.\"\nThe carrier's scan confirms it.\n\n",
    "Here is the record:\n```json\n{\"order\": \"A-1187\", \"total\": 249.9, \"paid\": true}\n```\n",
    "Der Kunde in Zürich wünscht eine Gutschrift über 120 €; the Tokyo office replied 確認しました。 ",
    "I compared both statements line by line and found that the second charge is only a reservation. ",
    "Next steps:\n\t1. Release the reservation.\n\t2. Send the confirmation by email. ",
];

/// About `bytes` long.
pub fn prose(bytes: usize, seed: usize) -> String {
    let mut text = String::new();
    for sentence in SENTENCES.iter().cycle().skip(seed % SENTENCES.len()) {
        if text.len() >= bytes {
            break;
        }
        text += sentence;
    }
    text
}

/// Turns that start and end with the user's, at least `bytes` long in all.
pub fn conversation(bytes: usize, turn: impl Fn(&str, String) -> Value) -> Vec<Value> {
    let (mut turns, mut length) = (Vec::new(), 0);
    while length < bytes || turns.len() % 2 == 0 {
        let (role, size) = if turns.len() % 2 == 0 { ("user", 160) } else { ("assistant", 420) };
        let next = turn(role, prose(size, turns.len()));
        length += next.to_string().len();
        turns.push(next);
    }
    turns
}

/// Thirty definitions, with their parameters under `schema_field`.
pub fn functions(schema_field: &str) -> Vec<Value> {
    let define = |index: usize| {
        let schema = json!({
            "type": "object",
            "properties": {
                "account": {"type": "string", "description": "The account's number", "pattern": "^[A-Z]-\\d+$"},
                "amount": {"type": "number", "description": "In the account's currency", "minimum": 0},
                "currency": {"type": "string", "enum": ["EUR", "USD", "JPY"]},
                "note": {"type": "string", "description": prose(60, index)},
            },
            "required": ["account", "amount"],
        });
        json!({"name": format!("tool_{index}"), "description": prose(150, index), schema_field: schema})
    };
    (0..30).map(define).collect()
}

/// A data URL of `bytes`.
pub fn image(bytes: usize) -> String {
    let alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    format!("data:image/png;base64,{}", alphabet.repeat(bytes / alphabet.len()))
}

pub fn card(url: &str) -> Value {
    json!({
        "name": "Collections", "description": "Chases late invoices", "version": "1",
        "protocolVersion": "0.3.0", "url": url, "preferredTransport": "JSONRPC",
        "capabilities": {"streaming": true}, "skills": [],
        "defaultInputModes": ["text/plain"], "defaultOutputModes": ["text/plain"],
    })
}
