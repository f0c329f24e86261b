//! Bodies are written with `'` for `"`.

use remit_policy::upstream::Protocol::{self, *};

use super::{JSON, named, reading};
use crate::{Reply, filter_models};

const INVALID: &str = "invalid_request";
const CHAT: &str = "POST /v1/chat/completions";

#[track_caller]
fn check(protocol: Protocol, line: &str, body: &str, expected: &str) {
    assert_eq!(named(protocol, line, JSON, &body.replace('\'', "\"")), expected, "{line} {body}");
}

/// Each case is more fields for a call to `m1`, and what they add to it.
#[track_caller]
fn beside_m1(protocol: Protocol, line: &str, cases: &[(&str, &str)]) {
    for (fields, added) in cases {
        let expected = match *added {
            INVALID => INVALID.into(),
            "" => "model m1".into(),
            added => format!("model m1; {added}"),
        };
        check(protocol, line, &format!("{{{fields},'model':'m1'}}"), &expected);
    }
}

#[test]
#[rustfmt::skip]
fn each_route_names_its_model() {
    for (protocol, path) in [
        (OpenAi, "/v1/chat/completions"), (OpenAi, "/chat/completions/"), (OpenAi, "/api/v1/completions"),
        (OpenAi, "/v1/responses"), (OpenAi, "/v1/responses/compact"), (OpenAi, "/v1/responses/input_tokens"),
        (OpenAi, "/v1/embeddings"), (OpenAi, "/v1/moderations"), (OpenAi, "/v1/audio/speech"),
        (OpenAi, "/v1/images/generations"), (OpenAi, "/v1/images/edits"), (Azure, "/openai/v1/responses"),
        (Anthropic, "/v1/messages?beta=true"), (Anthropic, "/v1/messages/count_tokens"),
        (Gemini, "/v1beta/openai/chat/completions"), (Gemini, "/v1beta/cachedContents"),
        (Gemini, "/v1beta/interactions"), (Bedrock, "/openai/v1/chat/completions"),
        (Gemini, "/v1/projects/p/locations/l/publishers/anthropic/models/count-tokens:rawPredict"),
        (Ollama, "/api/chat"), (Ollama, "/api/generate"), (Ollama, "/api/embed"),
        (Ollama, "/api/embeddings"), (Ollama, "/api/show"), (Ollama, "/v1/messages"),
    ] {
        check(protocol, &format!("POST {path}"), "{'model':'m\\u0031'}", "model m1");
        for body in ["{}", "{'model':null}", "{'model':['m1']}", "{'model':''}", "[]", "", "{'extra_body':{'model':'m1'}}"] {
            check(protocol, &format!("POST {path}"), body, INVALID);
        }
    }
    for (protocol, line, body, expected) in [
        (Azure, "POST /openai/deployments/m1/chat/completions?api-version=1", "{'model':'gpt'}", "model m1"),
        (Gemini, "POST /v1beta/models/m1:streamGenerateContent?alt=sse", "{}", "model m1"),
        (Gemini, "POST /v1beta/models/m1%3AcountTokens", "{'model':'models/m2'}", "model m1; model m2"),
        (Gemini, "POST /v1beta/tunedModels/t:generateContent", "{}", "model tunedModels/t"),
        (Gemini, "POST /v1/projects/p/locations/l/publishers/google/models/m1:predict", "{}", "model m1"),
        (Gemini, "POST /v1/projects/p/locations/l/endpoints/7:generateContent", "{}", "model endpoints/7"),
        (Gemini, "POST /v1beta/cachedContents", "{'model':'projects/p/locations/l/publishers/google/models/m1'}", "model m1"),
        (Gemini, "POST /v1beta/interactions", "{'agent':'researcher'}", "model researcher"),
        (Gemini, "GET /v1beta/models/m1", "", "model m1"),
        (Bedrock, "POST /model/arn%3Aaws%3Ab%2Fm1/converse-stream", "{}", "model arn:aws:b/m1"),
        (Bedrock, "POST /model/arn%3Aaws%3Aprompt%2FP/converse", "{}", "model arn:aws:prompt/P; hides model"),
        (Bedrock, "POST /async-invoke", "{'modelId':'m1','modelInput':{}}", "model m1"),
        (Ollama, "POST /api/show", "{'model':'m1','name':'m2'}", "model m1; model m2"),
        (Ollama, "POST /api/chat", "{'model':'m1:120b-Cloud'}", "model m1:120b-Cloud; plugin cloud"),
        (Ollama, "GET /api/version", "", "discovery"),
        (OpenAi, "GET /v1/models/acme/a", "", "model acme/a"),
        (OpenAi, "GET /v1/models", "{}", INVALID),
        (OpenAi, CHAT, "{'model':'m1:online'}", "model m1:online; plugin web_search"),
        (OpenAi, CHAT, "{'model':'acme/a,m2'}", INVALID),
        (OpenAi, CHAT, "{'model':'acme/../m2'}", INVALID),
        (OpenAi, CHAT, "{'model':'m1\\u0000'}", INVALID),
    ] {
        check(protocol, line, body, expected);
    }
}

#[test]
#[rustfmt::skip]
fn other_routes_need_a_route_grant_and_some_are_never_open() {
    for (protocol, line, body, expected) in [
        (OpenAi, "GET /v1/responses/r1", "", "route GET /v1/responses/r1"),
        (OpenAi, "GET /v1/chat/completions", "", "route GET /v1/chat/completions"),
        (OpenAi, "POST /v1/files/x/embeddings", "{'model':'m1'}", "route POST /v1/files/x/embeddings; model m1"),
        (OpenAi, "POST /V1/Chat/Completions", "{'model':'m2'}", "route POST /V1/Chat/Completions; model m2"),
        (OpenAi, "POST /v1/engines/m2/completions", "{}", "route POST /v1/engines/m2/completions; model m2"),
        (OpenAi, "POST /v1beta/models/m2:generateContent", "{}", "route POST /v1beta/models/m2:generateContent; model m2:generateContent"),
        (Gemini, "POST /v1beta/models/m2:newVerb", "{}", "route POST /v1beta/models/m2:newVerb; model m2"),
        (Gemini, "POST /upload/v1beta/files", "{}\n{}", "route POST /upload/v1beta/files"),
        (OpenAi, "POST /v1/batches", "{}", "route POST /v1/batches; plugin batches"),
        (OpenAi, "GET /v1/batches", "", "route GET /v1/batches"),
        (OpenAi, "POST /v1/threads/t/messages", "{}", "route POST /v1/threads/t/messages; plugin threads"),
        (Anthropic, "POST /v1/messages/batches/b/cancel", "", "route POST /v1/messages/batches/b/cancel"),
        (Ollama, "POST /api/copy", "{}", "route POST /api/copy; plugin copy"),
        (OpenAi, "POST /v1/realtime/client_secrets", "{'model':'m1'}", "route_not_supported"),
        (OpenAi, "POST /v1/%52ealtime/sessions", "{}", "route_not_supported"),
        (OpenAi, "GET /v1/organization/admin_api_keys", "", "route_not_supported"),
        (Gemini, "POST /v1alpha/auth_tokens", "{}", "route_not_supported"),
        (Bedrock, "POST /model/m1/invoke-with-bidirectional-stream", "", "route_not_supported"),
    ] {
        check(protocol, line, body, expected);
    }
}

#[test]
#[rustfmt::skip]
fn a_second_model_is_found() {
    beside_m1(OpenAi, CHAT, &[
        ("'moderation':{'model':'m2'}", "model m2"),
        ("'moderation':'low'", ""),
        ("'svg':{'model':'m2'}", "model m2"),
        ("'models':['m2','m1','m3']", "model m2; model m3"),
        ("'fallbacks':['m2',{'model':'m3','system':'a'}]", "model m2; model m3; says 'a'"),
        ("'fallbacks':'default'", INVALID),
        ("'fallbacks':[{'m1':['m2']}]", INVALID),
        ("'extra_body':{'model':'m2'}", "model m2"),
        ("'api_base':'http://elsewhere.test'", INVALID),
        ("'Model':'m2'", INVALID),
        ("'tools':[{'type':'image_generation','model':'m2','svg':{'model':'m3'}}]", "model m2; model m3; plugin image_generation"),
        ("'tools':[{'type':'advisor_20260301','name':'advisor','model':'m2'}]", "model m2; plugin advisor_20260301"),
        ("'metadata':{'model':'m2','Tools':1}", ""),
    ]);
    let batch = "POST /v1/messages/batches";
    check(Anthropic, batch, "{'requests':[{'params':{'model':'m1'}},{'params':{'model':'m2','system':'a'}}]}", "model m1; model m2; says 'a'");
    check(Anthropic, batch, "{'requests':[{'params':{'model':'m1'}},{'params':{}}]}", INVALID);
    check(Anthropic, batch, "{'requests':[]}", INVALID);
    beside_m1(Gemini, "POST /v1beta/models/m1:batchGenerateContent", &[
        ("'requests':[{'model':'models/m2'}]", "model m2"),
        ("'batch':{'input_config':{'requests':{'requests':[{'request':{'model':'m2'}}]}}}", "model m2"),
        ("'batch':{'inputConfig':{'fileName':'files/f'}}", "plugin batches; hides fileName"),
        ("'generate_content_request':{'model':'models/m2'}", "model m2"),
        ("'generationConfig':{'routing_config':{'manualMode':{'model_name':'m2'}}}", "model m2"),
        ("'generationConfig':{'routingConfig':{'autoMode':{}}}", INVALID),
    ]);
    let header = [("x-ms-oai-image-generation-deployment", "m2")];
    assert_eq!(named(Azure, "POST /openai/responses", &header, r#"{"model":"m1"}"#), "model m1; model m2");
    let many: Vec<_> = (0..200).map(|n| format!("'m{n}'")).collect();
    beside_m1(OpenAi, CHAT, &[(&format!("'models':[{}]", many.join(",")), INVALID)]);
}

#[test]
#[rustfmt::skip]
fn hosted_tools_and_functions_are_found_wherever_they_are() {
    beside_m1(OpenAi, "POST /v1/responses", &[
        ("'tools':[{'type':'function','function':{'name':'f','parameters':{'Type':1}}}]", "offers {'type':'function','function':{'name':'f','parameters':{'Type':1}}}"),
        ("'functions':[{'name':'f'}]", "offers {'name':'f'}"),
        ("'tools':[{'type':'namespace','name':'n','tools':[{'name':'f'},{'type':'file_search'}]}]", "plugin file_search; offers {'name':'f'}"),
        ("'tools':[{'type':'not_invented_yet'}]", "plugin not_invented_yet"),
        ("'tools':[{'type':'web_search','function':{'name':'f'}}]", "plugin web_search; offers {'type':'web_search','function':{'name':'f'}}"),
        ("'tools':[{'type':'bash_20250124','name':'bash'}]", "offers {'type':'bash_20250124','name':'bash'}"),
        ("'tools':[{'type':'shell','environment':{'type':'local'}}]", "offers {'type':'shell','environment':{'type':'local'}}"),
        ("'tools':[{'type':'shell','environment':{'type':'container_auto'},'execution':'client'}]", "plugin shell"),
        ("'tools':[{'type':'tool_search','environment':{'type':'local'}}]", "plugin tool_search"),
        ("'tools':[{'type':'mcp','server_url':'https://u:p@A.test/x/../mcp?token=t'}]", "plugin mcp:https://a.test/mcp"),
        ("'tools':[{'type':'mcp','connector_id':'connector_gmail'}]", "plugin mcp:connector_gmail"),
        ("'tools':[{'type':'mcp','server_url':'https://a.test\\\\@b.test/'}]", INVALID),
        ("'tools':[{'type':'mcp'}]", "plugin mcp"),
        ("'tools':[{'googleSearch':{}}]", "plugin googleSearch"),
        ("'tools':{'type':'web_search'}", INVALID),
        ("'tools':['web_search']", INVALID),
        ("'tools':[{'TYPE':'web_search'}]", INVALID),
        ("'tools':[{'tools':[]}]", INVALID),
        ("'tools':null", ""),
        ("'web_search_options':{}", "plugin web_search"),
        ("'multi_agent':{}", "plugin multi_agent"),
        ("'plugins':[{'id':'web'}]", "plugin web"),
        ("'data_sources':[{'type':'azure_search'}]", "plugin azure_search"),
        ("'input':[{'type':'additional_tools','role':'developer','tools':[{'type':'web_search'}]}]", "plugin web_search"),
        ("'input':[{'type':'configuration_update','tools':{'add':[{'type':'a'}],'replace':[{'type':'b'}]}}]", "plugin a; plugin b"),
        ("'input':[{'type':'mcp_list_tools','id':'i','tools':[{'name':'f'}]}]", "offers {'name':'f'}"),
        ("'mcp_servers':[{'type':'url','url':'https://a.test/mcp'}]", "plugin mcp:https://a.test/mcp"),
        ("'container':{'skills':[{'skill_id':'pdf'}]}", "plugin skill:pdf"),
        ("'messages':[{'role':'user','content':[{'type':'tool_addition','tool':{'definition':{'type':'web_fetch_1'}}}]}]", "plugin web_fetch_1"),
        ("'messages':[{'role':'assistant','content':[{'tool_changes':[{'tool':{'definition':{'name':'f'}}}]}]}]", "offers {'name':'f'}"),
        ("'messages':[{'role':'assistant','content':[{'type':'tool_use','input':{'tool':1,'Role':2}}]}]", ""),
    ]);
    beside_m1(Bedrock, "POST /model/m1/converse", &[
        ("'toolConfig':{'tools':[{'toolSpec':{'name':'f'}},{'cachePoint':{}},{'systemTool':{'name':'s'}}]}", "plugin s; offers {'toolSpec':{'name':'f'}}"),
        ("'additionalModelRequestFields':{'tools':[{'type':'web_search_1'}]}", "plugin web_search_1"),
    ]);
    beside_m1(Gemini, "POST /v1beta/models/m1:generateContent", &[
        ("'tools':[{'function_declarations':[{'name':'f'}],'google_search':{},'urlContext':{},'retrieval':null}]", "plugin googleSearch; plugin urlContext; offers {'name':'f'}"),
        ("'tools':{'functionDeclarations':{'name':'f'}}", "offers {'name':'f'}"),
        ("'tools':[{'functionDeclarations':[],'function_declarations':[]}]", INVALID),
        ("'tools':[{'mcpServers':[{'streamableHttpTransport':{'url':'https://a.test'}}]}]", "plugin mcp:https://a.test/"),
    ]);
    beside_m1(Gemini, "POST /v1beta/interactions", &[("'tools':[{'type':'google_search'}]", "plugin google_search")]);
}

#[test]
#[rustfmt::skip]
fn instructions_are_found_wherever_they_are() {
    beside_m1(OpenAi, CHAT, &[
        ("'messages':[{'role':'user','content':'u'},{'content':'a','role':'system'},{'role':'developer','content':'b'}]", "says 'a'; says 'b'"),
        ("'messages':[{'role':'System','content':'a'}]", "says 'a'"),
        ("'messages':[{'Role':'system','content':'a'}]", INVALID),
        ("'messages':{'role':'system'}", INVALID),
        ("'messages':[{'role':'system','content':[{'type':'text','text':'a','cache_control':{}},{'text':'b'}]}]", "says 'a'+'b'"),
        ("'messages':[{'role':'system','content':[{'type':'image_url','image_url':{}}]}]", "says ; hides system"),
        ("'system':[{'text':'a'},{'cachePoint':{}},{'guardContent':{'text':{'text':'b'}}}]", "says 'a'+'b'"),
        ("'instructions':'a','input':[{'role':'developer','content':[{'type':'input_text','text':'b'}]}]", "says 'a'; says 'b'"),
        ("'context_management':{'edits':[{'instructions':'a'}]}", "says 'a'"),
        ("'input':['text',[1,2]],'prompt':'text','template':'','context':[]", ""),
        ("'prompt':{'id':'p1'}", "plugin prompt:p1; hides prompt"),
        ("'previous_response_id':'r'", "hides previous_response_id"),
        ("'input':[{'id':'i'}]", "hides item_reference"),
        ("'thread':{'type':'continue','previous_message_id':'m'}", "hides thread"),
        ("'template':'{{ .Prompt }}'", "hides template"),
    ]);
    beside_m1(Gemini, "POST /v1beta/models/m1:generateContent", &[
        ("'system_instruction':{'role':'user','parts':[{'text':'a'}]}", "says 'a'"),
        ("'systemInstruction':{'parts':[{'fileData':{}}]}", "says ; hides system"),
        ("'systemInstruction':{},'system_instruction':{}", INVALID),
        ("'contents':[{'parts':[{'text':'u'}]},{'role':'system','parts':[{'text':'a'}]}]", "says 'a'"),
        ("'cached_content':'c'", "hides cachedContent"),
    ]);
}

#[test]
#[rustfmt::skip]
fn the_cap_on_output_covers_every_choice_and_item() {
    for (protocol, line, body, cap) in [
        (OpenAi, CHAT, "", None),
        (OpenAi, CHAT, "'max_tokens':5,'max_completion_tokens':9.0,'n':3,", Some(27)),
        (OpenAi, CHAT, "'max_tokens':5,'fallbacks':[{'model':'m2','max_tokens':8}],", Some(8)),
        (OpenAi, "POST /v1/completions", "'max_tokens':5,'prompt':['a','b'],", Some(10)),
        (OpenAi, "POST /v1/embeddings", "", Some(0)),
        (OpenAi, "POST /v1/not-invented-yet", "'max_tokens':5,", Some(5)),
        (Ollama, "POST /api/chat", "'options':{'num_predict':-1},", None),
        (Bedrock, "POST /model/m/converse", "'inferenceConfig':{'maxTokens':7},", Some(7)),
        (Gemini, "POST /v1/models/m:generateContent", "'generationConfig':{'max_output_tokens':4,'candidateCount':2},", Some(8)),
        (Anthropic, "POST /v1/messages/batches", "'requests':[{'params':{'model':'m','max_tokens':2}},{'params':{'model':'m','max_tokens':3}}],", Some(5)),
    ] {
        let body = format!("{{{body}'model':'m'}}").replace('\'', "\"");
        assert_eq!(reading(protocol, line, JSON, &body, |read| read.max_output_tokens), Ok(cap), "{body}");
    }
}

#[test]
#[rustfmt::skip]
fn a_receipt_for_later_work_is_not_taken_for_its_usage() {
    for (protocol, line, body, is_deferred) in [
        (Anthropic, "POST /v1/messages/batches", "'requests':[{'params':{'model':'m','max_tokens':2}}],", true),
        (OpenAi, "POST /v1/responses", "'background':true,'stream':true,", true),
        (OpenAi, "POST /v1/responses", "'background':false,", false),
        (OpenAi, "POST /v1/images/generations", "'background':'opaque',", false),
        (Gemini, "POST /v1beta/interactions", "'background':true,", true),
        (Gemini, "POST /v1beta/models/m:batchGenerateContent", "", true),
        (Gemini, "POST /v1beta/models/m:predictLongRunning", "", true),
        (Bedrock, "POST /async-invoke", "'modelId':'m',", true),
    ] {
        let body = format!("{{{body}'model':'m'}}").replace('\'', "\"");
        let deferred = reading(protocol, line, JSON, &body, |read| read.reply == Reply::Opaque && read.max_output_tokens != Some(0));
        assert_eq!(deferred, Ok(is_deferred), "{line} {body}");
    }
}

#[test]
fn a_false_media_type_cannot_choose_another_parser() {
    let sent_as = |media, body| named(OpenAi, CHAT, &[("content-type", media)], body);
    let (form, plain) = ("application/x-www-form-urlencoded", r#"{"model":"m1"}"#);
    assert_eq!([sent_as(form, plain), sent_as("text/plain", plain)], ["model m1"; 2]);
    assert_eq!(sent_as(form, r#"{"model":"m1","x":"&%6dodel=m2&"}"#), "unsupported_media_type");
    assert_eq!(sent_as("multipart/form-data; boundary=b", plain), "unsupported_media_type");
    assert_eq!(sent_as("application/x-protobuf", plain), "unsupported_media_type");
}

#[test]
#[rustfmt::skip]
fn a_list_keeps_the_callable_models_and_every_other_byte() {
    let filtered = |protocol, line, body: &str| {
        let Ok(Reply::ModelList(list)) = reading(protocol, line, &[], "", |read| read.reply) else { panic!() };
        let kept = filter_models(list, body.replace('\'', "\"").as_bytes(), |call| {
            call.uses.iter().all(|used| used.name().is_some_and(|name| name.starts_with("m1")))
        });
        kept.map_or_else(|refusal| refusal.code.to_string(), |kept| String::from_utf8(kept).unwrap().replace('"', "'"))
    };
    let openai = |body| filtered(OpenAi, "GET /v1/models", body);
    assert_eq!(openai("{ 'data': [{'name':'m1','id':'m2'}, {'id':'m1','x':1.0}, {'id':'m1:online'}, 7], 'n':1e0 }"), "{ 'data': [{'id':'m1','x':1.0}], 'n':1e0 }");
    assert_eq!(openai("{'models':[{'name':'m2'}],'data':[{'id':'m2'}]}"), "{'models':[],'data':[]}");
    assert_eq!(openai("[{'id':'m2'},{'id':'m1'}]"), "[{'id':'m1'}]");
    assert_eq!(openai("<html>"), "upstream_failed");
    assert_eq!(filtered(Gemini, "GET /v1beta/models", "{'models':[{'name':'models/m1'},{'name':'models/m2'}]}"), "{'models':[{'name':'models/m1'}]}");
    assert_eq!(filtered(Ollama, "GET /api/tags", "{'models':[{'model':'m1:8b'},{'model':'m1:cloud'}]}"), "{'models':[{'model':'m1:8b'}]}");
}

#[test]
fn a_list_of_tools_that_was_read_before_is_taken_only_for_the_same_bytes_and_place() {
    let text = "x".repeat(300);
    let function = format!("{{'type':'function','name':'f','description':'{text}'}}");
    let tools = |rest: &str| format!("'tools':[{function}{rest}]");
    let (offers, searches) =
        (format!("offers {function}"), format!("plugin web_search; offers {function}"));
    for _ in 0..2 {
        beside_m1(
            OpenAi,
            CHAT,
            &[
                (&tools(""), &offers),
                (&format!("'n':1,{}", tools("")), &offers),
                (&tools(",{'type':'web_search'}"), &searches),
                (&tools(",{'name':'g','name':'h'}"), INVALID),
                (&format!("{0},{0}", tools("")), INVALID),
            ],
        );
    }
    let deepest =
        format!("'tools':[{{'name':'f','a':'{text}','b':{}{}}}]", "[".repeat(125), "]".repeat(125));
    let read = |body: String| named(OpenAi, CHAT, JSON, &body.replace('\'', "\""));
    assert!(read(format!("{{'model':'m1',{deepest}}}")).starts_with("model m1; offers"));
    assert_eq!(read(format!("{{'model':'m1','extra_body':{{{deepest}}}}}")), INVALID);
}
