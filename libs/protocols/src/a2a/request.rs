//! What a request to an agent asks for.

use std::borrow::Cow;

use http::Method;
use percent_encoding::percent_decode_str;
use remit_policy::{
    call::{Call, Resource},
    refusal::Code,
};
use url::Url;

use super::{CARD_PATHS, Interface, Wire};
use crate::{
    Request,
    json::{self, Result, Scanner},
    request::{invalid, quoted},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Operation {
    #[default]
    Card,
    ExtendedCard,
    Send,
    ListTasks,
    /// Reads, follows or cancels the task that `id` names.
    OnTask,
    /// Concerns the push notifications of the task that `taskId` names.
    OnPush,
}

#[derive(Debug, Default, PartialEq)]
pub struct Ask<'a> {
    pub operation: Operation,
    pub tasks: Vec<Cow<'a, str>>,
    pub contexts: Vec<Cow<'a, str>>,
    tenants: Vec<Cow<'a, str>>,
    push_urls: Vec<String>,
    id: Option<&'a str>,
}

impl<'a> Ask<'a> {
    /// Reads a request to one of the agent's interfaces, or to the upstream's URL itself. It gives
    /// the wire even when the request is refused.
    pub fn read(request: &Request<'a>, interfaces: &[Interface]) -> (Wire<'a>, Result<Self>) {
        let (mut ask, mut wire) = (Self::default(), Wire::Rest);
        let read = ask.route(request, interfaces, &mut wire);
        (wire, read.map(|()| ask))
    }

    /// Notifications leave the agent without passing Remit, so each address needs its own grant.
    pub fn call(&self) -> Call<'a> {
        let pushes = self.push_urls.iter().map(|url| Resource::Route(format!("PUSH {url}").into()));
        Call { uses: [Resource::Agent].into_iter().chain(pushes).collect(), ..Call::default() }
    }

    fn route(&mut self, request: &Request<'a>, known: &[Interface], wire: &mut Wire<'a>) -> Result {
        if request.method != Method::POST && !request.body.is_empty() {
            return Err(invalid(format!("A {} request has no body.", request.method)));
        }
        if request.method == Method::GET && CARD_PATHS.contains(&request.path) {
            return Ok(());
        }
        let own = Interface::default();
        let routed = known.iter().chain([&own]).find_map(|interface| {
            let rest = request.path.strip_prefix(interface.path.trim_end_matches('/'))?;
            if request.method == Method::POST && matches!(rest, "" | "/") {
                return Some((None, None));
            }
            let rest = rest.strip_prefix('/')?;
            let (tenant, rest) = match rest.split_once('/') {
                Some((tenant, rest)) if tenant == interface.tenant => (Some(tenant), rest),
                _ => (None, rest),
            };
            Some((tenant, Some(rest_route(request.method, rest)?)))
        });
        let Some((tenant, route)) = routed else {
            return Err(Code::RouteNotSupported.because(format!(
                "{} {} is not an A2A route of an interface on this agent's card.",
                request.method,
                quoted(request.path)
            )));
        };
        self.tenants.extend(tenant.map(Cow::Borrowed));
        match route {
            Some((operation, task)) => {
                self.operation = operation;
                self.tasks.extend(task.map(|id| percent_decode_str(id).decode_utf8_lossy()));
                if !request.body.is_empty() {
                    json::scan(request.body, |json| self.scan(json, true))?;
                }
            }
            None => self.scan_rpc(request.body, wire)?,
        }
        self.read_query(request)?;
        if let Some(id) = self.id.filter(|_| self.operation == Operation::OnTask) {
            self.tasks.push(json::scan_str(id, Scanner::name)?);
        }
        if matches!(self.operation, Operation::OnTask | Operation::OnPush) && self.tasks.is_empty()
        {
            return Err(invalid("The request names no task."));
        }
        self.check_tenants(known)
    }

    fn scan_rpc(&mut self, body: &'a [u8], wire: &mut Wire<'a>) -> Result {
        *wire = Wire::JsonRpc("null".into());
        let mut method = None;
        json::scan(body, |json| {
            json.fields(&["id", "method", "params", "result", "error"], |json, name| {
                match name {
                    "id" => *wire = Wire::JsonRpc(json.skip()?.into()),
                    "method" => method = Some(json.name()?),
                    "params" => self.scan(json, true)?,
                    _ => return Err(invalid("A request has no `result` or `error`.")),
                }
                Ok(())
            })
        })?;
        self.operation =
            rpc_method(&method.ok_or_else(|| invalid("The request has no `method`."))?)?;
        Ok(())
    }

    /// The versions nest the same few fields in different ways, so each is read wherever it is.
    fn scan(&mut self, json: &mut Scanner<'a>, is_top: bool) -> Result {
        const NAMES: &[&str] = &[
            "id",
            "name",
            "parent",
            "tenant",
            "taskId",
            "contextId",
            "referenceTaskIds",
            "url",
            "message",
            "request",
            "configuration",
            "config",
            "taskPushNotificationConfig",
            "pushNotificationConfig",
            "pushNotification",
        ];
        json.proto_fields(NAMES, |json, name| {
            match name {
                "id" if is_top => self.id = Some(json.skip()?),
                "id" => {}
                "name" | "parent" => {
                    let name = json.string()?;
                    let task = name.strip_prefix("tasks/").and_then(|rest| rest.split('/').next());
                    self.tasks.extend(task.map(|id| id.to_owned().into()));
                }
                "referenceTaskIds" => json.array(|json| self.note("taskId", json.string()?))?,
                "tenant" | "taskId" | "contextId" | "url" => self.note(name, json.string()?)?,
                _ => self.scan(json, false)?,
            }
            Ok(())
        })
    }

    /// Servers fill a request's fields from its query too.
    fn read_query(&mut self, request: &Request<'a>) -> Result {
        for (key, value) in request.parameters() {
            let key = key.rsplit('.').next().unwrap_or_default().replace('_', "");
            let names = ["tenant", "taskId", "contextId", "url", "id"];
            match names.into_iter().find(|name| json::folds_to(&key, name)) {
                Some("id") if self.operation == Operation::OnTask => self.note("taskId", value)?,
                Some("id") | None => {}
                Some(name) => self.note(name, value)?,
            }
        }
        Ok(())
    }

    fn note(&mut self, field: &str, value: Cow<'a, str>) -> Result {
        // To protobuf, an empty string is an absent one.
        if value.is_empty() {
            return Ok(());
        }
        json::check_name(&value)?;
        match field {
            "tenant" => self.tenants.push(value),
            "taskId" => self.tasks.push(value),
            "contextId" => self.contexts.push(value),
            _ => self.push_urls.push(push_url(&value)?),
        }
        Ok(())
    }

    /// Another tenant, or none where the card names one, is another agent.
    fn check_tenants(&self, interfaces: &[Interface]) -> Result {
        let offered = |tenant: &str| match interfaces {
            [] => tenant.is_empty(),
            _ => interfaces.iter().any(|interface| interface.tenant == tenant),
        };
        let unnamed = self.tenants.is_empty().then_some("");
        match self.tenants.iter().map(Cow::as_ref).chain(unnamed).find(|tenant| !offered(tenant)) {
            None => Ok(()),
            Some(tenant) => Err(Code::ApplicationToolNotGranted.because(format!(
                "The tenant {} is not on this agent's card. Send the one that the card names.",
                quoted(tenant)
            ))),
        }
    }
}

fn rpc_method(method: &str) -> Result<Operation> {
    Ok(match method {
        "SendMessage" | "SendStreamingMessage" | "message/send" | "message/stream" => {
            Operation::Send
        }
        "ListTasks" | "tasks/list" => Operation::ListTasks,
        "GetTask"
        | "CancelTask"
        | "SubscribeToTask"
        | "tasks/get"
        | "tasks/cancel"
        | "tasks/resubscribe"
        | "tasks/pushNotificationConfig/get"
        | "tasks/pushNotificationConfig/list"
        | "tasks/pushNotificationConfig/delete" => Operation::OnTask,
        "CreateTaskPushNotificationConfig"
        | "GetTaskPushNotificationConfig"
        | "ListTaskPushNotificationConfigs"
        | "DeleteTaskPushNotificationConfig"
        | "tasks/pushNotificationConfig/set" => Operation::OnPush,
        "GetExtendedAgentCard" | "agent/getAuthenticatedExtendedCard" => Operation::ExtendedCard,
        _ => {
            let message = format!("The A2A method {} is not supported.", quoted(method));
            return Err(Code::RouteNotSupported.because(message));
        }
    })
}

/// The operation, and the task that the path names.
fn rest_route<'a>(method: &Method, path: &'a str) -> Option<(Operation, Option<&'a str>)> {
    let path = path.strip_prefix("v1/").unwrap_or(path);
    let segments: Vec<_> = path.split('/').collect();
    Some(match (method.as_str(), &segments[..]) {
        ("POST", ["message:send" | "message:stream"]) => (Operation::Send, None),
        ("GET", ["extendedAgentCard" | "card"]) => (Operation::ExtendedCard, None),
        ("GET", ["tasks"]) => (Operation::ListTasks, None),
        ("GET", ["tasks", id]) => {
            (Operation::OnTask, Some(id.strip_suffix(":subscribe").unwrap_or(id)))
        }
        ("POST", ["tasks", id]) => {
            (Operation::OnTask, Some(id.strip_suffix(":subscribe").or(id.strip_suffix(":cancel"))?))
        }
        ("GET" | "POST", ["tasks", id, "pushNotificationConfigs"])
        | ("GET" | "DELETE", ["tasks", id, "pushNotificationConfigs", _]) => {
            (Operation::OnPush, Some(*id))
        }
        _ => return None,
    })
}

/// The address as grants match it: without a query, which may hold a secret.
fn push_url(text: &str) -> Result<String> {
    let plain = |url: &Url| {
        let address = format!("{}{}", url.origin().ascii_serialization(), url.path());
        let written = text.split(['?', '#']).next().unwrap_or_default();
        (written.trim_end_matches('/') == address.trim_end_matches('/')).then_some(address)
    };
    Url::parse(text).ok().as_ref().and_then(plain).ok_or_else(|| {
        invalid("Write the push URL in its plain form: no user, default port or dot segment.")
    })
}
