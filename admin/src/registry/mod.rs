//! Routes for the registry and its governance.

mod access;
mod applications;
mod attestations;
mod changes;
mod deployments;
mod holds;
mod oversight;
mod upstreams;

use axum::http::StatusCode;
use remit_control::changes::Reviewed;

pub use self::oversight::csv_file;
use crate::{Routes, extract::Json, problem::StatusReply};

pub fn routes() -> Routes {
    access::routes()
        .merge(applications::routes())
        .merge(attestations::routes())
        .merge(changes::routes())
        .merge(deployments::routes())
        .merge(holds::routes())
        .merge(oversight::routes())
        .merge(upstreams::routes())
}

/// 202 while part of an edit waits for approval.
fn reviewed<T>(edit: Reviewed<T>) -> StatusReply<Reviewed<T>> {
    Ok((if edit.approval_id.is_some() { StatusCode::ACCEPTED } else { StatusCode::OK }, Json(edit)))
}
