//! The Standard Webhooks scheme.

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use remit_control::secret::Secret;
use sha2::Sha256;

/// The value of `webhook-signature`: one signature for each secret.
pub fn of(secrets: &[Secret], id: &str, timestamp: i64, body: &str) -> Result<String> {
    let sign = |secret: &Secret| {
        let key = BASE64_STANDARD.decode(secret.expose().trim_start_matches("whsec_"))?;
        let mac = Hmac::<Sha256>::new_from_slice(&key)?;
        let tag = mac.chain_update(format!("{id}.{timestamp}.{body}")).finalize().into_bytes();
        Ok(format!("v1,{}", BASE64_STANDARD.encode(tag)))
    };
    Ok(secrets.iter().map(sign).collect::<Result<Vec<_>>>()?.join(" "))
}
