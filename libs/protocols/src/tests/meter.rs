use base64::{Engine, engine::general_purpose::STANDARD};
use proptest::{prelude::*, sample::Index};
use remit_policy::{call::Usage, refusal::Code};

use super::{cut, headers, seeded};
use crate::{Dialect, Dialect::*, Meter, aws_frame};

const PLAIN: &str = "application/json";
const EVENTS: &str = "text/event-stream; charset=utf-8";
const LINES: &str = "application/x-ndjson";
const FRAMES: &str = "application/vnd.amazon.eventstream";
const REPORTED: Usage = Usage { input_tokens: 11, output_tokens: 7, estimated: false };

fn bytes(text: &str) -> Vec<u8> {
    text.replace('\'', "\"").into()
}

fn fed(dialect: Dialect, media: &str, chunks: &[&[u8]]) -> Meter {
    let mut meter = Meter::new(dialect, &headers(&[("content-type", media)]), 400);
    chunks.iter().for_each(|chunk| meter.feed(chunk));
    meter
}

/// Each reports 11 tokens in and 7 out.
#[rustfmt::skip]
fn replies() -> Vec<(Dialect, &'static str, Vec<u8>)> {
    let frames = |payloads: &[&str]| payloads.iter().flat_map(|one| aws_frame(&[("a", "b")], &bytes(one))).collect();
    let metrics = STANDARD.encode(bytes("{'amazon-bedrock-invocationMetrics':{'inputTokenCount':11,'outputTokenCount':7}}"));
    let texts = [
        (OpenAi, PLAIN, "{'usage' : {'prompt_tokens':11,'completion_tokens':7,'cache_read_input_tokens':4,'prompt_tokens_details':{'cached_tokens':4}},'x':'\\\\','y':'\\'usage\\':{}'}"),
        (OpenAi, EVENTS, ": {hb\n\ndata: {'choices':[{'delta':{'content':'語}'}}],'usage':null}\n\ndata: {'usage':{'prompt_tokens':11,'completion_tokens':7}}\n\ndata: [DONE]\n\n"),
        (OpenAi, EVENTS, "data: {'usage'\rdata: :{'prompt_tokens':11,\rdata: 'completion_tokens':7}}"),
        (Responses, EVENTS, "data: {'response':{'usage':null}}\n\nevent: response.completed\ndata: {'response':{'usage':{'input_tokens':11,'output_tokens':7},'tools':[{'usage':{'input_tokens':0}}]}}\n\n"),
        (Anthropic, PLAIN, "{'usage':{'input_tokens':2,'cache_read_input_tokens':5,'cache_creation_input_tokens':4,'output_tokens':7},'content':[{'input':{'usage':{'input_tokens':0}}}]}"),
        (Anthropic, PLAIN, "{'usage':{'input_tokens':5,'output_tokens':4,'iterations':[{'input_tokens':6,'output_tokens':3},{'input_tokens':5,'output_tokens':4}]}}"),
        (Anthropic, EVENTS, "data: {'message':{'usage':{'input_tokens':11,'output_tokens':1}}}\n\ndata: {'usage':{'output_tokens':3}}\n\ndata: {'usage':{'input_tokens':null,'output_tokens':7}}\n\n"),
        (Gemini, EVENTS, "data: {'usageMetadata':{'promptTokenCount':9,'thoughtsTokenCount':50}}\r\n\r\ndata: {'usageMetadata':{'promptTokenCount':9,'toolUsePromptTokenCount':2,'candidatesTokenCount':7}}\r\n\r\ndata: {'a':[{'usageMetadata':{'promptTokenCount':0}}]}\r\n\r\n"),
        (Gemini, PLAIN, "[{'usageMetadata':{'promptTokenCount':11}}\n,\r\n{'usageMetadata':{'promptTokenCount':11,'candidatesTokenCount':4,'thoughtsTokenCount':3}}]"),
        (Interactions, EVENTS, "data: {'interaction':{'usage':{'total_input_tokens':11,'total_output_tokens':4,'total_thought_tokens':3}}}\n\n"),
        (OpenAi, PLAIN, "{'usage':{'prompt_tokens':11,'completion_tokens':2,'total_tokens':18}}"),
        (OpenAi, PLAIN, "{'id':'a',\n 'usage':{'prompt_tokens':11,'completion_tokens':7},'x':'}'}\n"),
        (OpenAi, PLAIN, "{'id':'a','usage':{'prompt_tokens':11,'completion_tokens':7},'a':[{'b':1,'usage':{'prompt_tokens':0}},{'c':2}]}"),
        (OpenAi, PLAIN, "{'usage':{'prompt_tokens':11,'completion_tokens':7},'a':{'b':1,'usage':{'prompt_tokens':0}},'c':{}}"),
        (OpenAi, PLAIN, "{'usage':{'prompt_tokens':11,'completion_tokens':7},'a,\\'usage':{'prompt_tokens':0}}"),
        (Bedrock, PLAIN, "{'usage':{'inputTokens':1,'cacheReadInputTokens':10,'outputTokens':7}}"),
        (Ollama, LINES, "{'message':{'content':'a'},'done':false}\n{'done':true,'context':[1,2],'prompt_eval_count':11,'eval_count':7}\n"),
        (Ollama, PLAIN, "{'message':{'tool_calls':[{'eval_count':0}]},'prompt_eval_count':11,'eval_count':7}"),
    ];
    let mut all = texts.map(|(dialect, media, text)| (dialect, media, bytes(text))).to_vec();
    all.push((Bedrock, FRAMES, frames(&["{'delta':{}}", "{'usage':{'inputTokens':11,'outputTokens':7}}"])));
    all.push((Bedrock, FRAMES, frames(&["{'bytes':'e30='}", &format!("{{'bytes':'{metrics}'}}")])));
    all
}

#[test]
#[rustfmt::skip]
fn an_error_inside_a_successful_reply_is_noticed_wherever_it_is_cut() {
    let exception = aws_frame(&[(":exception-type", "modelStreamErrorException")], b"{}");
    let events = [
        (OpenAi, "data: {'id':'a','error':{'message':'overloaded'}}\n\ndata: [DONE]\n\n", true),
        (OpenAi, "data: {'choices':[{'delta':{'content':'error','error':{}}}],'error':null}\n\n", false),
        (Anthropic, "event: error\ndata: {'type':'error','error':{'type':'overloaded_error'}}\n\n", true),
        (Responses, "data: {'type':'error','code':'server_error'}\n\n", true),
        (Responses, "data: {'type':'response.failed','response':{'error':{'code':'x'}}}\n\n", true),
        (Responses, "data: {'response':{'error': null,'type':'error'},'delta':'error'}\n\n", false),
        (Gemini, "data: {'usageMetadata':{},'error':{'code':503}}\n\n", true),
    ];
    let mut cases = events.map(|(dialect, text, failed)| (dialect, EVENTS, bytes(text), failed)).to_vec();
    cases.extend([(Ollama, LINES, bytes("{'error':'out of memory'}\n"), true), (Bedrock, FRAMES, exception, true)]);
    cases.extend(replies().into_iter().map(|(dialect, media, reply)| (dialect, media, reply, false)));
    for (dialect, media, reply, failed) in cases {
        for at in 0..=reply.len() {
            let meter = fed(dialect, media, &[&reply[..at], &reply[at..]]);
            assert_eq!(meter.saw_error(), failed, "cut at {at} of {}", String::from_utf8_lossy(&reply));
        }
    }
}

#[test]
fn usage_is_read_wherever_the_reply_is_cut() {
    for (dialect, media, reply) in replies() {
        let text = String::from_utf8_lossy(&reply);
        for at in 0..=reply.len() {
            let usage = fed(dialect, media, &[&reply[..at], &reply[at..]]).finish();
            assert_eq!(usage, REPORTED, "cut at {at} of {text}");
        }
        let mut whole = fed(dialect, media, &[]);
        whole.feed_last(&reply);
        assert_eq!(whole.finish(), REPORTED, "{text}");
        assert_eq!(fed(dialect, media, &reply.chunks(1).collect::<Vec<_>>()).finish(), REPORTED);
    }
}

#[test]
fn usage_is_read_after_an_event_of_any_size_and_a_stream_of_any_length() {
    let image = "A".repeat(3 << 20);
    let usage = "'usage':{'input_tokens':11,'output_tokens':7}";
    let event = bytes(&format!("data: {{'response':{{'output':['{image}'],{usage}}}}}\n\n"));
    assert_eq!(
        fed(Responses, EVENTS, &event.chunks(16_384).collect::<Vec<_>>()).finish(),
        REPORTED
    );

    let count = |n| {
        format!(
            "data: {{'usageMetadata':{{'promptTokenCount':11,'candidatesTokenCount':{n}}}}}\n\n"
        )
    };
    let stream = bytes(&(7..500).rev().map(count).collect::<String>());
    assert_eq!(fed(Gemini, EVENTS, &[&stream]).finish(), REPORTED);
}

#[test]
fn what_is_not_reported_is_estimated_and_marked() {
    let estimate =
        |input_tokens, output_tokens| Usage { input_tokens, output_tokens, estimated: true };
    let words = bytes(&"data: {'choices':[{'delta':{'content':'word'}}]}\n\n: hb\n\n".repeat(5));
    assert_eq!(fed(OpenAi, EVENTS, &[&words, b"data: [DONE]\n\n"]).finish(), estimate(100, 5));
    let start = bytes("data: {'message':{'usage':{'input_tokens':11,'output_tokens':1}}}\n\n");
    assert_eq!(fed(Anthropic, EVENTS, &[&start, &words]).finish(), estimate(11, 6));
    assert_eq!(fed(OpenAi, "audio/mpeg", &[&words]).finish(), estimate(100, 0));
    assert_eq!(
        fed(OpenAi, PLAIN, &[&bytes("{'usage':{'prompt_tokens':-1}}")]).finish(),
        estimate(100, 8)
    );

    let embedding = fed(OpenAi, PLAIN, &[&bytes("{'usage':{'prompt_tokens':11}}")]).finish();
    assert_eq!(embedding, Usage { output_tokens: 0, ..REPORTED });
    let counts =
        [("x-amzn-bedrock-input-token-count", "11"), ("x-amzn-bedrock-output-token-count", "7")];
    assert_eq!(Meter::new(Bedrock, &headers(&counts), 0).finish(), REPORTED);
}

#[test]
fn a_stream_is_interrupted_only_between_events() {
    let refusal = Code::ApplicationSuspended.because("Stopped.");
    let ending = |dialect, media, sent: &[u8]| {
        let ending = fed(dialect, media, &[sent]).interruption(&refusal);
        ending.map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    };
    for (dialect, media, start) in [
        (OpenAi, EVENTS, "data: {\"error\":{"),
        (Gemini, EVENTS, "data: {\"error\":{"),
        (Anthropic, EVENTS, "event: error\ndata: {"),
        (Responses, EVENTS, "event: error\ndata: {"),
        (Ollama, LINES, "{"),
    ] {
        let ending_after = |sent| ending(dialect, media, sent);
        let text = ending_after(b"data: {}\n\n").unwrap();
        assert!(text.starts_with(start) && text.contains("application_suspended"), "{text}");
        assert_eq!(ending_after(b"data: {}"), None);
    }
    assert_eq!(ending(OpenAi, EVENTS, b"data: {}\n"), None);
    assert_eq!(ending(OpenAi, PLAIN, b""), None);
    let frame = aws_frame(&[], b"{}");
    assert!(ending(Bedrock, FRAMES, &frame).unwrap().contains("validationException"));
    assert_eq!(ending(Bedrock, FRAMES, &frame[..5]), None);
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn any_chunking_of_a_whole_or_broken_reply_gives_the_same_usage(
        (dialect, media, reply) in prop::sample::select(replies()),
        end: Option<Index>,
        cuts in prop::collection::vec(any::<Index>(), 0..20),
    ) {
        let reply = &reply[..end.map_or(reply.len(), |end| end.index(reply.len()))];
        let whole = fed(dialect, media, &[reply]).finish();
        prop_assert_eq!(fed(dialect, media, &cut(reply, &cuts)).finish(), whole);
    }
}
