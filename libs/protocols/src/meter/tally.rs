//! The counts that providers report, under all their names.

use http::HeaderMap;

use crate::json::{Kind, Result, Scanner, scan_str};

/// Streams report running totals, so a later count replaces an earlier one.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    /// OpenAI's count of input, which already includes cached tokens.
    prompt: Option<u64>,
    /// Some compatible servers count reasoning only here.
    total: u64,
    input: Option<u64>,
    cache_read: u64,
    cache_write: u64,
    tool_input: u64,
    output: Option<u64>,
    /// Gemini counts these apart from the output.
    thoughts: Option<u64>,
    /// Input and output over Anthropic's iterations, some of which its totals leave out.
    iterations: (u64, u64),
}

impl Tally {
    /// Input and output, each if it was reported.
    pub fn totals(&self) -> (Option<u64>, Option<u64>) {
        let extras = [self.cache_read, self.cache_write, self.tool_input];
        let input = self.input.map(|input| extras.into_iter().fold(input, u64::saturating_add));
        let beyond_prompt = self.prompt.map_or(0, |prompt| self.total.saturating_sub(prompt));
        let output = [self.output, self.thoughts].into_iter().flatten().reduce(u64::saturating_add);
        (
            self.prompt.or(input).map(|input| input.max(self.iterations.0)),
            output.map(|output| output.max(self.iterations.1).max(beyond_prompt)),
        )
    }

    /// Takes in an object of counts, unless it is malformed. At the start of a stream, the count of
    /// output is not yet worth anything.
    pub fn read_usage(&mut self, text: &str, is_start: bool) {
        let mut updated = *self;
        if scan_str(text, |json| updated.members(json)).is_ok() {
            *self = Self { output: if is_start { self.output } else { updated.output }, ..updated };
        }
    }

    /// As [`read_usage`](Self::read_usage), where each report stands alone.
    pub fn replace(&mut self, text: &str) {
        let mut fresh = Self::default();
        fresh.read_usage(text, false);
        *self = fresh.reported().unwrap_or(*self);
    }

    pub fn reported(self) -> Option<Self> {
        (self.totals() != (None, None)).then_some(self)
    }

    pub fn read_count(&mut self, name: &str, text: &str) {
        if let Ok(count) = text.trim().parse() {
            self.set(name, count);
        }
    }

    /// Bedrock's `invoke` gives its counts here, whatever the vendor's body looks like.
    pub fn read_headers(&mut self, headers: &HeaderMap) {
        for (header, name) in [
            ("x-amzn-bedrock-input-token-count", "inputTokens"),
            ("x-amzn-bedrock-output-token-count", "outputTokens"),
        ] {
            if let Some(text) = headers.get(header).and_then(|value| value.to_str().ok()) {
                self.read_count(name, text);
            }
        }
    }

    fn members(&mut self, json: &mut Scanner) -> Result {
        json.members(|json, name| match json.kind() {
            Kind::Number => {
                json.count().map(|count| count.into_iter().for_each(|n| self.set(name, n)))
            }
            Kind::Array if name == "iterations" => {
                self.iterations = (0, 0);
                json.array(|json| self.iteration(json))
            }
            _ => Ok(()),
        })
    }

    fn iteration(&mut self, json: &mut Scanner) -> Result {
        let mut one = Self::default();
        one.members(json)?;
        let ((input, output), (inputs, outputs)) = (one.totals(), self.iterations);
        self.iterations = (
            inputs.saturating_add(input.unwrap_or(0)),
            outputs.saturating_add(output.unwrap_or(0)),
        );
        Ok(())
    }

    fn set(&mut self, name: &str, count: u64) {
        match name {
            "prompt_tokens" => self.prompt = Some(count),
            "total_tokens" => self.total = count,
            "input_tokens" | "inputTokens" | "inputTokenCount" | "promptTokenCount"
            | "total_input_tokens" => self.input = Some(count),
            "cache_read_input_tokens" | "cacheReadInputTokens" | "cacheReadInputTokenCount" => {
                self.cache_read = count;
            }
            "cache_creation_input_tokens"
            | "cacheWriteInputTokens"
            | "cacheWriteInputTokenCount" => {
                self.cache_write = count;
            }
            "toolUsePromptTokenCount" | "total_tool_use_tokens" => self.tool_input = count,
            "completion_tokens"
            | "output_tokens"
            | "outputTokens"
            | "outputTokenCount"
            | "candidatesTokenCount"
            | "total_output_tokens" => self.output = Some(count),
            "thoughtsTokenCount" | "total_thought_tokens" => self.thoughts = Some(count),
            _ => {}
        }
    }
}
