//! A stream of JSON messages, each reviewed whole before any of it passes.

use remit_policy::refusal::{Code, Refusal};

use crate::{
    json::Result,
    sse::{Event, Splitter},
};

/// The most that one message from an upstream may hold.
pub const MAX_MESSAGE_BYTES: usize = 128 << 20;

/// What becomes of a message on its way to the client.
#[derive(Debug, PartialEq, Eq)]
pub enum Edit {
    Keep,
    Replace(String),
    Drop,
}

pub struct Events(Splitter);

impl Default for Events {
    fn default() -> Self {
        Self(Splitter::new(MAX_MESSAGE_BYTES))
    }
}

impl Events {
    /// Appends the events that this chunk completes. `review` gets each one's name and data.
    pub fn feed(
        &mut self,
        chunk: &[u8],
        out: &mut Vec<u8>,
        mut review: impl FnMut(Option<&[u8]>, &[u8]) -> Result<Edit>,
    ) -> Result {
        self.0.feed(chunk, |event| pass(event, out, &mut review))
    }

    /// Some clients act on an unfinished last event, so it is reviewed too.
    pub fn finish(
        &mut self,
        out: &mut Vec<u8>,
        review: impl FnMut(Option<&[u8]>, &[u8]) -> Result<Edit>,
    ) -> Result {
        pass(Event { raw: self.0.pending() }, out, review)
    }
}

fn pass(
    event: Event,
    out: &mut Vec<u8>,
    mut review: impl FnMut(Option<&[u8]>, &[u8]) -> Result<Edit>,
) -> Result {
    let Some(data) = event.data() else {
        out.extend_from_slice(event.raw);
        return Ok(());
    };
    match review(event.name(), &data)? {
        Edit::Keep => out.extend_from_slice(event.raw),
        Edit::Replace(data) => out.extend(event.with_data(data.as_bytes())),
        Edit::Drop => {}
    }
    Ok(())
}

/// Blames the upstream for what the scanner would blame on a caller.
pub fn unreadable(cause: Refusal) -> Refusal {
    match cause.code {
        Code::InvalidRequest => Code::UpstreamFailed
            .because(format!("The upstream's reply cannot be checked. {}", cause.message)),
        _ => cause,
    }
}

/// Text such as `ping` or `Accepted` holds no message, however leniently a client reads it.
pub(crate) fn is_noise(bytes: &[u8]) -> bool {
    !bytes.contains(&b'{')
}
