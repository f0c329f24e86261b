use http::HeaderMap;
use remit_policy::{
    call::Resource,
    refusal::{Code, Refusal},
};
use serde_json::{Value, json};

use super::*;
use crate::{Request, mcp::Edit};

fn card(fields: Value, base: &str) -> Card {
    Card::read(&fields.to_string(), &base.parse().unwrap()).unwrap()
}

fn published(fields: Value, base: &str) -> Value {
    serde_json::from_str(&card(fields, base).published("http://sidecar/peer")).unwrap()
}

#[test]
fn a_card_leads_to_the_sidecar_and_nowhere_else() {
    let interface = |url, binding| json!({"url": url, "protocol_binding": binding});
    let shown = published(
        json!({
            "name": "peer",
            "supported_interfaces": [
                interface("https://a.test/x/rpc", "JSONRPC"),
                interface("https://a.test/x", "HTTP+JSON"),
                interface("https://a.test/x/grpc", "GRPC"),
                interface("https://a.test/xy", "JSONRPC"),
                interface("https://b.test/x/rpc", "JSONRPC"),
            ],
            "securitySchemes": {"sso": {}},
            "signatures": [{}],
            "skills": [{"id": "s", "securityRequirements": [{}]}],
        }),
        "https://a.test/x/",
    );
    let expected = json!({
        "name": "peer",
        "supportedInterfaces": [
            {"url": "http://sidecar/peer/rpc", "protocolBinding": "JSONRPC"},
            {"url": "http://sidecar/peer", "protocolBinding": "HTTP+JSON"},
        ],
        "securitySchemes": {"remit": {"httpAuthSecurityScheme": {"scheme": "bearer"}}},
        "securityRequirements": [{"schemes": {"remit": {"list": []}}}],
        "skills": [{"id": "s"}],
    });
    assert_eq!(shown, expected);
}

#[test]
fn an_older_card_prefers_the_first_interface_that_is_left() {
    let fields = json!({
        "url": "https://public.test/grpc",
        "preferredTransport": "GRPC",
        "additionalInterfaces": [{"url": "https://public.test/rpc", "transport": "JSONRPC"}],
    });
    let shown = published(fields, "http://internal.test:8080");
    assert_eq!(shown["url"], "http://sidecar/peer/rpc");
    assert_eq!(shown["preferredTransport"], "JSONRPC");
    assert_eq!(shown["security"], json!([{"remit": []}]));
    assert!(!shown.to_string().contains(".test"));
}

#[test]
fn an_extended_card_is_pinned_but_not_published() {
    let text = Card::with_extended(r#"{"name":"a"} "#, r#"{"result":{"name":"secret"}}"#).unwrap();
    let card = Card::read(&text, &"http://a.test".parse().unwrap()).unwrap();
    assert_eq!(card.published(""), r#"{"name":"a"}"#);
    assert_eq!(card.extended.unwrap().json, r#"{"name":"secret"}"#);
}

/// The operation, the tasks and contexts, and what is used besides the agent.
fn read(line: &str, body: &str, tenant: &str) -> Result<String, Code> {
    let (method, target) = line.split_once(' ').unwrap();
    let (path, query) = target.split_once('?').map_or((target, None), |(p, q)| (p, Some(q)));
    let (method, headers) = (&method.parse().unwrap(), &HeaderMap::new());
    let request = Request { method, path, query, headers, body: body.as_bytes() };
    let interface = Interface { path: "/a2a/".into(), tenant: tenant.into(), ..Default::default() };
    let ask = Ask::read(&request, &[interface]).1.map_err(|refusal| refusal.code)?;
    let call = ask.call();
    let routes: Vec<_> = call.uses.iter().filter_map(Resource::name).collect();
    let names = [ask.tasks.join(","), ask.contexts.join(","), routes.join(",")];
    Ok(format!("{:?} {}", ask.operation, names.join("|")))
}

#[test]
fn both_versions_of_json_rpc_name_their_tasks_and_push_urls() {
    let hook = json!({"url": "https://h.test/in?token=1", "id": "c"});
    let pushed = "PUSH https://h.test/in";
    for (method, params, expected) in [
        (
            "SendMessage",
            json!({"message": {"task_id": "t", "contextId": "c", "referenceTaskIds": ["r"]}}),
            "Send r,t|c|".to_owned(),
        ),
        ("message/send", json!({"message": {"parts": [{"url": "x"}]}}), "Send ||".into()),
        (
            "SendMessage",
            json!({"configuration": {"task_push_notification_config": hook}}),
            format!("Send ||{pushed}"),
        ),
        (
            "message/stream",
            json!({"configuration": {"pushNotificationConfig": hook}}),
            format!("Send ||{pushed}"),
        ),
        ("GetTask", json!({"id": "t"}), "OnTask t||".into()),
        (
            "tasks/pushNotificationConfig/get",
            json!({"id": "t", "taskId": "u"}),
            "OnTask u,t||".into(),
        ),
        ("GetTaskPushNotificationConfig", json!({"id": "c", "taskId": "t"}), "OnPush t||".into()),
        (
            "CreateTaskPushNotificationConfig",
            json!({"taskId": "t", "url": hook["url"]}),
            format!("OnPush t||{pushed}"),
        ),
    ] {
        let body = json!({"id": 1, "method": method, "params": params}).to_string();
        assert_eq!(read("POST /a2a", &body, ""), Ok(expected));
    }
}

#[test]
fn rest_routes_name_their_tasks() {
    for (line, body, expected) in [
        ("GET /.well-known/agent.json", "", Ok("Card ||")),
        ("POST /a2a/message:send", "{}", Ok("Send ||")),
        ("POST /v1/message:stream", r#"{"request":{"taskId":"t"}}"#, Ok("Send t||")),
        ("GET /a2a/tasks?context_id=c", "", Ok("ListTasks |c|")),
        ("GET /a2a/tasks/t%201?id=u", "", Ok("OnTask t 1,u||")),
        ("POST /a2a/v1/tasks/t:cancel", r#"{"name":"tasks/u"}"#, Ok("OnTask t,u||")),
        ("DELETE /a2a/tasks/t/pushNotificationConfigs/c", "", Ok("OnPush t||")),
        ("POST /admin", "{}", Err(Code::RouteNotSupported)),
        ("POST /a2a/other/message:send", "{}", Err(Code::RouteNotSupported)),
        ("GET /a2a/tasks", "{}", Err(Code::InvalidRequest)),
        ("POST /message:send", r#"{"message":{"TaskId":"t"}}"#, Err(Code::InvalidRequest)),
        (
            "POST /tasks/t/pushNotificationConfigs",
            r#"{"url":"https://h.test\\@other.test/"}"#,
            Err(Code::InvalidRequest),
        ),
        ("POST /", r#"{"method":"GetTask","params":{}}"#, Err(Code::InvalidRequest)),
        ("POST /", r#"{"method":"QuerySkill"}"#, Err(Code::RouteNotSupported)),
    ] {
        assert_eq!(read(line, body, ""), expected.map(str::to_owned), "{line}");
    }
}

#[test]
fn only_the_tenant_on_the_card_is_reached() {
    let refused = Err(Code::ApplicationToolNotGranted);
    assert!(read("POST /a2a/acme/message:send", "{}", "acme").is_ok());
    assert!(read("POST /a2a/message:send", r#"{"tenant":"acme"}"#, "acme").is_ok());
    assert_eq!(read("POST /a2a/message:send", "{}", "acme"), refused);
    assert_eq!(read("POST /a2a/acme/message:send", r#"{"tenant":"b"}"#, "acme"), refused);
    assert_eq!(read("GET /a2a/tasks?tenant=b", "", ""), refused);
}

#[derive(Default)]
struct Heard(Vec<String>);

impl Guard for Heard {
    fn owns_task(&mut self, id: &str) -> bool {
        id == "mine"
    }
    fn started_task(&mut self, id: &str) {
        self.0.push(format!("task {id}"));
    }
    fn started_context(&mut self, id: &str) {
        self.0.push(format!("context {id}"));
    }
    fn publish(&mut self, _: &str) -> Result<String, Refusal> {
        Ok("{}".into())
    }
    fn failed(&mut self) {}
}

#[test]
fn a_reply_binds_the_task_that_it_starts_and_lists_no_others() {
    for (is_rest, reply) in [
        (false, r#"{"id":"1","result":{"id":"t","contextId":"c","kind":"task"}}"#),
        (false, r#"{"id":"1","result":{"task":{"id":"t","contextId":"c"}}}"#),
        (true, r#"{"status_update":{"task_id":"t","context_id":"c"}}"#),
    ] {
        let mut heard = Heard::default();
        assert_eq!(review(Operation::Send, is_rest, reply.as_bytes(), &mut heard), Ok(Edit::Keep));
        assert_eq!(heard.0, ["task t", "context c"]);
    }
    let list = br#"{"result":{"tasks":[{"id":"other"},{"id":"mine"}],"nextPageToken":"n"}}"#;
    let shown = r#"{"result":{"tasks":[{"id":"mine"}],"nextPageToken":"n"}}"#;
    let edit = review(Operation::ListTasks, false, list, &mut Heard::default());
    assert_eq!(edit, Ok(Edit::Replace(shown.into())));
}
