//! Calls to A2A upstreams.

use bytes::Bytes;
use http::Request;
use remit_policy::refusal::{Code, Refusal};

use crate::{caller::Caller, relay::Reply};

pub async fn serve(_: &Caller, _: &str, _: Request<Bytes>) -> Result<Reply, Refusal> {
    Err(Code::RouteNotSupported.because("This sidecar does not speak A2A."))
}
