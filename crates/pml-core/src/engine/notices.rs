//! Notices: the two-word messages that engines send each other, which are credit returns and tallies.
//!
//! They travel on the world's internal context, cost no credits, and wait among the unexpected messages until the
//! engine looks for their subject. It then takes in all that have come, since on a fabric that keeps a list, as UCX
//! does, each lengthens every wildcard's search.

use crate::backend::{Backend, MatchBits, Pattern, RecvOp};
use crate::bits::{MAX_RANK, MAX_TAG};
use crate::engine::Engine;
use crate::engine::communicators::Route;
use crate::engine::requests::Owner;
use crate::slots::{Account, Kind, NO_QUEUE, State};
use crate::{Context, Mode, Peer, Rank, Result, Tag};

pub(super) type Notice = [u64; 2];

/// The numbers are tags.
#[derive(Clone, Copy)]
#[repr(u32)]
pub(super) enum Subject {
    CreditReturn = MAX_TAG,
    Tally = MAX_TAG - 2,
}

impl Subject {
    fn bits(self) -> MatchBits {
        MatchBits::of(Context::WORLD.internal()).with_source(Rank(MAX_RANK)).with_tag(Tag(self as u32))
    }

    /// `None` if the message is no notice.
    pub(super) fn of(bits: MatchBits) -> Option<Self> {
        [Self::CreditReturn, Self::Tally].into_iter().find(|subject| subject.bits() == bits)
    }
}

impl<B: Backend> Engine<B> {
    pub(super) fn send_notice(&mut self, peer: Peer, subject: Subject, words: Notice) -> Result<()> {
        let route = Route { peer, bits: subject.bits(), account: Account::new(peer, true) };
        let mut notice = self.spare_notices.pop().unwrap_or_default();
        *notice = words;
        // SAFETY: the request keeps the notice.
        let unkept = unsafe {
            self.send_internal(route, notice[..].into(), Mode::Standard, Owner::NoticeSend(notice))?
        };
        if let Some(Owner::NoticeSend(notice)) = unkept {
            self.spare_notices.push(notice);
        }
        Ok(())
    }

    /// Starts to receive the notices that have come, and says whether there were any.
    pub(super) fn receive_notices(&mut self, subject: Subject) -> bool {
        let mut any = false;
        while self.ended.is_none() {
            match self.receive_notice(subject) {
                Ok(true) => any = true,
                Ok(false) => break,
                Err(error) => self.fail(error),
            }
        }
        any
    }

    fn receive_notice(&mut self, subject: Subject) -> Result<bool> {
        let Some((_, claim)) = self.backend.claim(Pattern::exactly(subject.bits()))? else {
            return Ok(false);
        };
        let (mut notice, token) = (self.spare_notices.pop().unwrap_or_default(), self.slots.requests.next());
        // SAFETY: the claim is new, and the request keeps the notice.
        unsafe { self.backend.recv_claimed(claim, RecvOp::of_claim((&mut notice[..]).into(), token))? };
        self.slots.requests.take(Kind::Committed, State::Pending, NO_QUEUE, size_of::<Notice>());
        self.extra(token).owner = Owner::NoticeRecv(subject, notice);
        Ok(true)
    }

    /// Follows a notice's receive, which fails if its sender has died.
    pub(super) fn on_notice(&mut self, subject: Subject, notice: Box<Notice>, has_come: bool) {
        if has_come {
            let received = &mut self.slots.requests.bytes_received;
            *received = received.wrapping_sub(size_of::<Notice>() as u64);
            match subject {
                Subject::CreditReturn => self.on_credit_return(*notice),
                Subject::Tally => self.on_tally(*notice),
            }
        }
        self.spare_notices.push(notice);
    }
}
