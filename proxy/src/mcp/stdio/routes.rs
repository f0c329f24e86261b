//! Which open reply each of a child's messages belongs on.

use std::collections::VecDeque;

use remit_policy::digest::canonical;
use remit_protocols::{json, mcp::Message};
use tokio::sync::mpsc;
use uuid::Uuid;

/// How many messages wait for a client that has no stream open.
const BACKLOG: usize = 64;

/// A message, and whether it is the answer that the reply was waiting for.
pub type Delivery = (String, bool);

#[derive(Default)]
pub struct Routes {
    /// Oldest first.
    pending: Vec<Pending>,
    listener: Option<mpsc::Sender<Delivery>>,
    backlog: VecDeque<String>,
}

/// A request that the child has yet to answer.
pub struct Pending {
    /// The id and progress token that the child was given, canonical.
    pub id: String,
    token: Option<String>,
    /// What stands in for the client's own id and token, and those.
    aliases: Vec<(String, String)>,
    reply: mpsc::Sender<Delivery>,
    /// Whether its reply is a stream, which can carry other messages too.
    streams: bool,
}

impl Pending {
    /// Also gives the line to write. Clients that share a child choose ids without knowing of each
    /// other, so theirs are replaced.
    pub fn new(
        request: &Message,
        shared: bool,
        streams: bool,
        reply: mpsc::Sender<Delivery>,
    ) -> (Self, String) {
        let (mut edits, mut aliases) = (Vec::new(), Vec::new());
        let [id, token] = [request.id, request.params.progress_token].map(|own| {
            let own = own?;
            if !shared {
                return Some(same(own));
            }
            let alias = format!(r#""remit-{}""#, Uuid::new_v4().simple());
            edits.push((own, alias.clone()));
            aliases.push((alias.clone(), own.to_owned()));
            Some(alias)
        });
        let pending = Self { id: id.unwrap_or_default(), token, aliases, reply, streams };
        (pending, json::splice(request.text, edits))
    }

    pub fn deliver(&self, text: &str, is_answer: bool) -> (mpsc::Sender<Delivery>, Delivery) {
        let restore = |text: String, (alias, own): &(String, String)| text.replace(alias, own);
        (self.reply.clone(), (self.aliases.iter().fold(text.to_owned(), restore), is_answer))
    }
}

/// A server writes an id back in its own spelling.
pub fn same(id: &str) -> String {
    canonical(id).unwrap_or_else(|_| id.to_owned())
}

impl Routes {
    /// Fails if the id is still in flight, when two answers could not be told apart.
    pub fn expect(&mut self, pending: Pending) -> bool {
        let is_new = self.pending.iter().all(|other| other.id != pending.id);
        self.pending.extend(is_new.then_some(pending));
        is_new
    }

    pub fn forget(&mut self, id: &str) -> Option<Pending> {
        let index = self.pending.iter().position(|pending| pending.id == id)?;
        Some(self.pending.remove(index))
    }

    /// Forgets the request that a client calls `own`, and gives the id that the child knows it by.
    /// If two clients of a shared child use that id, there is no telling whose is meant.
    pub fn cancel(&mut self, own: &str) -> Option<String> {
        let own = same(own);
        let mut named = self.pending.iter().filter(|pending| match pending.aliases.first() {
            Some((_, id)) => same(id) == own,
            None => pending.id == own,
        });
        let id = named.next().filter(|_| named.next().is_none())?.id.clone();
        self.forget(&id).map(|_| id)
    }

    /// The request that an unreadable line seems to answer, which would otherwise wait for ever.
    pub fn answered_by(&mut self, line: &str) -> Option<Pending> {
        let line = line.trim().strip_prefix('{').filter(|line| line.contains(r#""jsonrpc""#))?;
        let mut ids =
            line.split(r#""id":"#).skip(1).filter_map(|rest| rest.split([',', '}']).next());
        ids.find_map(|id| self.forget(id.trim()))
    }

    /// Forgets the requests whose replies have been dropped, and gives their ids.
    pub fn abandoned(&mut self) -> Vec<String> {
        self.pending
            .extract_if(.., |pending| pending.reply.is_closed())
            .map(|gone| gone.id)
            .collect()
    }

    pub fn take_pending(&mut self) -> Vec<Pending> {
        std::mem::take(&mut self.pending)
    }

    /// Opens the stream for messages that belong to no request, in place of any earlier one.
    pub fn listen(&mut self) -> mpsc::Receiver<Delivery> {
        let (sender, receiver) = mpsc::channel(BACKLOG);
        for text in self.backlog.drain(..) {
            sender.try_send((text, false)).ok();
        }
        self.listener = Some(sender);
        receiver
    }

    pub fn close(&mut self) {
        *self = Self::default();
    }

    pub fn route(
        &mut self,
        message: &Message,
        shared: bool,
    ) -> Option<(mpsc::Sender<Delivery>, Delivery)> {
        let text = message.text;
        if message.method.is_none() {
            return Some(self.forget(&same(message.id?))?.deliver(text, true));
        }
        let token = message.params.progress_token.filter(|_| message.is("notifications/progress"));
        let token = token.map(same);
        let mut streams = self.pending.iter().rev().filter(|pending| pending.streams);
        let named = streams.clone().find(|pending| {
            (token.is_some() && pending.token == token) || (shared && text.contains(&pending.id))
        });
        // On a shared child, what names a request that has gone is no other client's business.
        let orphaned = shared && text.contains(r#""remit-"#);
        if let Some(pending) = named.or_else(|| streams.next().filter(|_| !orphaned)) {
            return Some(pending.deliver(text, false));
        }
        if let Some(listener) = self.listener.clone().filter(|listener| !listener.is_closed()) {
            return Some((listener, (text.to_owned(), false)));
        }
        if !shared {
            self.backlog.drain(..(self.backlog.len() + 1).saturating_sub(BACKLOG));
            self.backlog.push_back(text.to_owned());
        }
        None
    }
}
