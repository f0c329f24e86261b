//! Calls on the 2024 transport, which stay open after their POST until the stream answers them.

use std::{
    collections::VecDeque,
    task::{Context, Poll, Waker},
};

use parking_lot::Mutex;
use remit_policy::refusal::Refusal;

use super::stdio::same;
use crate::ticket::Ticket;

/// A server need not answer a cancelled call, so the oldest make way.
const MOST: usize = 4096;

#[derive(Default)]
pub struct Parked(Mutex<VecDeque<(String, Ticket)>>);

impl Parked {
    pub fn park(&self, id: &str, ticket: Ticket) {
        let mut calls = self.0.lock();
        if calls.len() == MOST {
            calls.pop_front();
        }
        calls.push_back((same(id), ticket));
    }

    pub fn take(&self, id: &str) -> Option<Ticket> {
        let (id, mut calls) = (same(id), self.0.lock());
        let index = calls.iter().position(|(parked, _)| *parked == id)?;
        calls.remove(index).map(|(_, ticket)| ticket)
    }
}

/// For a call that nothing is waiting on, and so nothing would wake.
pub fn uncut(ticket: &Ticket) -> Result<(), Refusal> {
    match ticket.poll_cut(&Context::from_waker(Waker::noop())) {
        Poll::Ready(refusal) => Err(refusal.clone()),
        Poll::Pending => Ok(()),
    }
}
