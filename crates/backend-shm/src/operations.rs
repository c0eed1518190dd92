//! The operations that wait for a neighbour, or for room in its ring. A posted receive is not among them.

#![forbid(unsafe_code)]

use pml_core::backend::{Buffer, Envelope, MatchBits, Outcome, Posted, Token};

use crate::Shm;
use crate::link::LinkId;
use crate::wire::Id;

#[derive(Clone, Copy)]
pub(crate) struct Operation {
    pub(crate) link: LinkId,
    pub(crate) buffer: Buffer,
    pub(crate) role: Role,
}

#[derive(Clone, Copy)]
pub(crate) enum Role {
    Send {
        bits: MatchBits,
        is_announced: bool,
    },
    /// A receive that has matched an announcement.
    Receive(Rendezvous),
    Get {
        filled: usize,
    },
    Put,
    /// An active message or a flush.
    Other,
}

#[derive(Clone, Copy)]
pub(crate) struct Rendezvous {
    pub(crate) envelope: Envelope,
    pub(crate) send: Id,
    /// Of the data in its sender, or zero.
    pub(crate) address: u64,
    /// How many bytes from the start of the buffer are good.
    pub(crate) filled: usize,
}

/// By token.
#[derive(Default)]
pub(crate) struct Operations(Vec<Option<Operation>>);

impl Operations {
    #[inline]
    pub(crate) fn get(&mut self, token: Token) -> Option<&mut Operation> {
        self.0.get_mut(token.index())?.as_mut()
    }

    /// The operation that a frame from `link` names, if there is one and that neighbour has a part in it.
    #[inline]
    pub(crate) fn named(&mut self, link: LinkId, id: Id) -> Option<&mut Operation> {
        self.get(id.token()).filter(|operation| operation.link == link)
    }
}

impl Shm {
    #[inline]
    pub(crate) fn track(&mut self, token: Token, operation: Operation) -> Posted {
        if token.index() >= self.operations.0.len() {
            self.operations.0.resize(token.index() + 1, None);
        }
        self.operations.0[token.index()] = Some(operation);
        self.count(operation, 1);
        Posted::Pending
    }

    #[inline]
    pub(crate) fn untrack(&mut self, token: Token) {
        if let Some(operation) = self.operations.0[token.index()].take() {
            self.count(operation, -1);
        }
    }

    #[inline]
    fn count(&mut self, Operation { link, role, .. }: Operation, change: isize) {
        let count = match role {
            Role::Send { is_announced: true, .. } => &mut self.links[link].announced,
            Role::Get { .. } | Role::Put => &mut self.links[link].transfers,
            _ => return,
        };
        *count = count.wrapping_add_signed(change);
    }

    /// Ends an operation. The next progress reports it.
    pub(crate) fn finish(&mut self, token: Token, outcome: Outcome) {
        self.untrack(token);
        self.deferred.due().finished.push((token, outcome));
    }

    /// Fails all that waits for a neighbour that has gone.
    pub(crate) fn sever(&mut self, link: LinkId) {
        for token in (0..self.operations.0.len()).map(Token::from_index) {
            match self.operations.named(link, Id::of(token)).map(|operation| operation.role) {
                Some(Role::Receive(Rendezvous { envelope, .. })) => {
                    self.finish(token, Outcome::Severed(Some(envelope.bits())))
                }
                Some(_) => self.finish(token, Outcome::Severed(None)),
                None => {}
            }
        }
    }
}
