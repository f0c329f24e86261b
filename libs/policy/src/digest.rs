//! SHA-256 digests, and the canonical JSON that they are taken over.

use std::{fmt, str::FromStr};

use jiter::{Jiter, Peek};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use utoipa::ToSchema;

pub const MAX_JSON_DEPTH: usize = 128;

/// Written as lower-case hex in JSON, and as `bytea` in SQL.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(value_type = String)]
pub struct Digest(#[serde(with = "hex")] pub [u8; 32]);

impl Digest {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    /// An id that equal things share.
    pub fn uuid(self) -> uuid::Uuid {
        uuid::Builder::from_custom_bytes(std::array::from_fn(|i| self.0[i])).into_uuid()
    }

    /// The digest of a value's canonical JSON, which neither key order nor spacing changes.
    pub fn of_json(value: &impl Serialize) -> Result<Self, JsonError> {
        let text = serde_json::to_string(value).map_err(JsonError::new)?;
        canonical(&text).map(Self::of)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Digest {
    type Err = hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text).map(Self)
    }
}

mod sql {
    use postgres_types::{
        FromSql, IsNull, ToSql, Type, accepts, private::BytesMut, to_sql_checked,
    };

    use super::Digest;

    type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Sync + Send>>;

    impl ToSql for Digest {
        fn to_sql(&self, ty: &Type, out: &mut BytesMut) -> Result<IsNull> {
            self.0.as_slice().to_sql(ty, out)
        }

        accepts!(BYTEA);
        to_sql_checked!();
    }

    impl FromSql<'_> for Digest {
        fn from_sql(_: &Type, raw: &[u8]) -> Result<Self> {
            Ok(Self(raw.try_into()?))
        }

        accepts!(BYTEA);
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct JsonError(String);

impl JsonError {
    pub(crate) fn new(cause: impl fmt::Display) -> Self {
        Self(cause.to_string())
    }
}

impl From<jiter::JiterError> for JsonError {
    fn from(error: jiter::JiterError) -> Self {
        Self::new(error)
    }
}

/// RFC 8785, except that integers stay as written: as doubles, those above 2^53 would hash alike.
/// A repeated key is an error, since such a text has no single reading.
pub fn canonical(json: &str) -> Result<String, JsonError> {
    let mut reader = Jiter::new(json.as_bytes());
    let mut out = String::with_capacity(json.len());
    let first = reader.peek()?;
    write_value(&mut reader, first, 0, &mut out)?;
    reader.finish()?;
    Ok(out)
}

fn write_value(
    reader: &mut Jiter,
    peek: Peek,
    depth: usize,
    out: &mut String,
) -> Result<(), JsonError> {
    if depth > MAX_JSON_DEPTH {
        return Err(JsonError(format!("nested deeper than {MAX_JSON_DEPTH} levels")));
    }
    match peek {
        Peek::Object => write_object(reader, depth, out)?,
        Peek::Array => {
            out.push('[');
            let mut next = reader.known_array()?;
            while let Some(item) = next {
                write_value(reader, item, depth + 1, out)?;
                next = reader.array_step()?;
                out.extend(next.map(|_| ','));
            }
            out.push(']');
        }
        Peek::String => write_string(reader.known_str()?, out),
        Peek::Null => reader.known_null().map(|()| out.push_str("null"))?,
        Peek::True | Peek::False => out.push_str(&reader.known_bool(peek)?.to_string()),
        _ => write_number(&String::from_utf8_lossy(reader.next_number_bytes()?), out)?,
    }
    Ok(())
}

fn write_object(reader: &mut Jiter, depth: usize, out: &mut String) -> Result<(), JsonError> {
    let mut members = Vec::new();
    let mut next = reader.known_object()?.map(str::to_owned);
    while let Some(key) = next {
        let (peek, mut value) = (reader.peek()?, String::new());
        write_value(reader, peek, depth + 1, &mut value)?;
        members.push((key, value));
        next = reader.next_key()?.map(str::to_owned);
    }
    members.sort_by(|(a, _), (b, _)| a.encode_utf16().cmp(b.encode_utf16()));
    if let Some(pair) = members.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        return Err(JsonError(format!("the key {:?} is repeated", pair[0].0)));
    }
    out.push('{');
    for (index, (key, value)) in members.iter().enumerate() {
        out.extend((index > 0).then_some(','));
        write_string(key, out);
        out.push(':');
        out.push_str(value);
    }
    out.push('}');
    Ok(())
}

fn write_string(text: &str, out: &mut String) {
    out.push_str(&serde_json::Value::from(text).to_string());
}

fn write_number(text: &str, out: &mut String) -> Result<(), JsonError> {
    if text != "-0" && !text.contains(['.', 'e', 'E']) {
        out.push_str(text);
        return Ok(());
    }
    let number = text.parse().ok().filter(|number: &f64| number.is_finite());
    let number = number.ok_or_else(|| JsonError(format!("the number {text} is out of range")))?;
    out.push_str(ryu_js::Buffer::new().format_finite(number));
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn canonical_json_has_one_spelling() {
        for (written, expected) in [
            (
                r#" { "b": [1.0, 1e3, -0, 0.10], "a": "\u00e9\/\n" } "#,
                r#"{"a":"é/\n","b":[1,1000,0,0.1]}"#,
            ),
            (
                "[1e21, 1e-7, 9007199254740993, 123456789012345678901234567890]",
                "[1e+21,1e-7,9007199254740993,123456789012345678901234567890]",
            ),
            // By UTF-16 code unit, which is not the order of UTF-8.
            (r#"{"ﬁ":1,"😀":2}"#, r#"{"😀":2,"ﬁ":1}"#),
        ] {
            assert_eq!(canonical(written).unwrap(), expected);
        }
    }

    #[test]
    fn json_without_one_reading_has_no_canonical_form() {
        let deep = "[".repeat(200) + &"]".repeat(200);
        for bad in
            [r#"{"a":1,"\u0061":2}"#, "1e999", "NaN", "[1,]", "{} {}", r#""\ud800""#, "", &deep]
        {
            assert!(canonical(bad).is_err(), "{bad}");
        }
    }

    fn any_json() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![
            any::<i64>().prop_map(Value::from),
            any::<String>().prop_map(Value::from),
            Just(json!(null))
        ];
        leaf.prop_recursive(3, 24, 4, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
                prop::collection::vec((".{0,3}", inner), 0..4).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn canonical_json_keeps_the_value(value in any_json()) {
            let text = canonical(&format!("{value:#}")).unwrap();
            prop_assert_eq!(&text, &canonical(&value.to_string()).unwrap());
            prop_assert_eq!(serde_json::from_str::<Value>(&text).unwrap(), value);
        }
    }
}
