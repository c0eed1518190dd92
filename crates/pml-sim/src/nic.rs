//! One rank's network interface: matching, an eager protocol and a rendezvous.

use std::collections::{BTreeMap, HashMap, VecDeque};

use matching::{Criteria, NodeId, Posted, Unexpected};
use pml_core::backend::{Buffer, Envelope, MatchBits, Outcome, Pattern, Peer, RecvOp, SendOp, Token};

use crate::network::{Input, Network};

/// A send's number at its sender. No other send ever has it.
type SendId = u64;

pub(crate) enum Packet {
    Message(Message),
    /// A message has been taken in, which makes room in its sender's window.
    Credit,
    /// A synchronous eager message has been matched.
    Matched(SendId),
    /// A rendezvous has been matched, by a receive that has room for this much.
    Get(SendId, usize),
    Data(SendId, Vec<u8>),
    Withdraw(SendId, MatchBits),
    Withdrawn(SendId),
    Active(Vec<u8>),
}

pub(crate) struct Message {
    from: usize,
    id: SendId,
    envelope: Envelope,
    is_synchronous: bool,
    /// `None` in a rendezvous.
    data: Option<Vec<u8>>,
}

/// News for the engine.
pub(crate) enum Report {
    Finished(Token, Outcome),
    Active(Vec<u8>),
    Died(usize),
}

#[derive(Default)]
pub(crate) struct Remote {
    /// What the engine calls it.
    pub(crate) peer: Option<Peer>,
    pub(crate) is_contacted: bool,
    is_abandoned: bool,
    /// Whether it has died before the engine had connected it.
    died_unnamed: bool,
    in_flight: usize,
    /// The sends that wait for room in the window.
    backlog: VecDeque<SendOp>,
    /// The sends that wait for its answer, and the receives that wait for its data.
    sends: BTreeMap<SendId, SendOp>,
    gets: BTreeMap<SendId, (RecvOp, Envelope)>,
}

#[derive(Default)]
pub(crate) struct Nic {
    rank: usize,
    /// By rank.
    pub(crate) remotes: Vec<Remote>,
    /// The rank of each peer that has been connected.
    pub(crate) ranks: Vec<usize>,
    posted: Posted<(), Option<RecvOp>>,
    posted_at: HashMap<Token, NodeId>,
    /// Keys of `messages`, which also has those that have been claimed.
    unexpected: Unexpected<(), usize>,
    messages: HashMap<usize, Message>,
    /// Numbers the sends and the stored messages.
    serial: usize,
    pub(crate) disconnects: Vec<(Token, Vec<usize>)>,
    pub(crate) reports: VecDeque<Report>,
}

fn criteria(pattern: Pattern) -> Criteria<()> {
    Criteria { bits: pattern.bits().get(), ignore: pattern.ignore(), source: None }
}

/// The first `len` bytes of a pending send.
fn read(buffer: Buffer, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len.min(buffer.len())];
    // SAFETY: the engine lends a send's buffer until we report that it has finished.
    unsafe { buffer.pack(0, &mut bytes) };
    bytes
}

impl Nic {
    pub(crate) fn new(rank: usize, ranks: usize) -> Self {
        Self { rank, remotes: (0..ranks).map(|_| Remote::default()).collect(), ..Self::default() }
    }

    pub(crate) fn finish(&self, network: &mut Network, token: Token, outcome: Outcome) {
        network.report(self.rank, Report::Finished(token, outcome));
    }

    /// Takes in some or all of what has arrived, and says whether there was any.
    pub(crate) fn advance(&mut self, network: &mut Network, most: usize) -> bool {
        let any = network.has_input(self.rank);
        for _ in 0..most {
            match network.take_input(self.rank) {
                Some(Input::Packet(from, _)) if self.remotes[from].is_abandoned => {}
                Some(Input::Packet(from, packet)) => self.on_packet(network, from, packet),
                Some(Input::Report(Report::Died(dead))) if self.remotes[dead].peer.is_none() => {
                    self.remotes[dead].died_unnamed = true;
                    self.sever_gets(network, dead);
                }
                Some(Input::Report(report)) => self.reports.push_back(report),
                None => break,
            }
        }
        let is_flushed = |(_, ranks): &mut (Token, Vec<usize>)| {
            ranks.iter().all(|&rank| self.remotes[rank].backlog.is_empty())
        };
        self.reports.extend(
            self.disconnects
                .extract_if(.., is_flushed)
                .map(|(token, _)| Report::Finished(token, Outcome::Done)),
        );
        any
    }

    fn on_packet(&mut self, network: &mut Network, from: usize, packet: Packet) {
        let mut answered =
            |id: SendId| self.remotes[from].sends.remove(&id).expect("a send is answered once");
        match packet {
            Packet::Message(message) => self.on_message(network, message),
            Packet::Credit => {
                self.remotes[from].in_flight -= 1;
                if let Some(op) =
                    self.remotes[from].backlog.pop_front().filter(|&op| self.launch(network, op))
                {
                    self.finish(network, op.token(), Outcome::Done);
                }
            }
            Packet::Matched(id) => {
                network.report(self.rank, Report::Finished(answered(id).token(), Outcome::Done))
            }
            Packet::Withdrawn(id) => {
                network.report(self.rank, Report::Finished(answered(id).token(), Outcome::Cancelled))
            }
            Packet::Get(id, room) => {
                let op = answered(id);
                network.transmit(self.rank, from, Packet::Data(id, read(op.buffer(), room)));
                self.finish(network, op.token(), Outcome::Done);
            }
            Packet::Data(id, data) => {
                let Remote { gets, died_unnamed, .. } = &mut self.remotes[from];
                match gets.remove(&id) {
                    Some((op, envelope)) => self.fill(network, op, envelope, &data),
                    None => assert!(*died_unnamed, "we have asked for it"),
                }
            }
            Packet::Withdraw(id, bits) => {
                let is_it = |key: &usize| (self.messages[key].from, self.messages[key].id) == (from, id);
                if let Some(node) =
                    self.unexpected.find(&Criteria { bits: bits.get(), ignore: 0, source: None }, is_it)
                {
                    self.messages.remove(&self.unexpected.remove(node));
                    network.transmit(self.rank, from, Packet::Withdrawn(id));
                }
            }
            Packet::Active(bytes) => self.reports.push_back(Report::Active(bytes)),
        }
    }

    /// Says whether the send has finished.
    pub(crate) fn send(&mut self, network: &mut Network, op: SendOp) -> bool {
        let remote = &mut self.remotes[self.ranks[op.peer().index()]];
        assert!(!remote.is_abandoned, "the core has sent to a peer that it had abandoned");
        remote.is_contacted = true;
        if remote.in_flight == network.conditions.window {
            remote.backlog.push_back(op);
            return false;
        }
        self.launch(network, op)
    }

    fn launch(&mut self, network: &mut Network, op: SendOp) -> bool {
        self.serial += 1;
        let (to, id, len) = (self.ranks[op.peer().index()], self.serial as SendId, op.buffer().len());
        let is_eager = len <= network.conditions.eager_limit && !op.is_throttled();
        let (envelope, data) = (Envelope::new(op.bits(), len), is_eager.then(|| read(op.buffer(), len)));
        let message = Message { from: self.rank, id, envelope, is_synchronous: op.is_synchronous(), data };
        network.transmit(self.rank, to, Packet::Message(message));
        self.remotes[to].in_flight += 1;
        let is_finished = is_eager && !op.is_synchronous();
        self.remotes[to].sends.extend((!is_finished).then_some((id, op)));
        is_finished
    }

    fn on_message(&mut self, network: &mut Network, message: Message) {
        if network.conditions.window != usize::MAX {
            network.transmit(self.rank, message.from, Packet::Credit);
        }
        let bits = message.envelope.bits().get();
        if let Some(op) = self.posted.find((), bits).and_then(|node| self.posted.remove(node)) {
            self.posted_at.remove(&op.token());
            return self.deliver(network, op, message);
        }
        self.serial += 1;
        self.unexpected.push((), bits, self.serial);
        self.messages.insert(self.serial, message);
    }

    pub(crate) fn recv(&mut self, network: &mut Network, pattern: Pattern, op: RecvOp) {
        match self.search(pattern, true) {
            Some((_, key)) => self.recv_claimed(network, key, op),
            None => _ = self.posted_at.insert(op.token(), self.posted.push(criteria(pattern), Some(op))),
        }
    }

    pub(crate) fn search(&mut self, pattern: Pattern, claims: bool) -> Option<(Envelope, usize)> {
        let node = self.unexpected.find(&criteria(pattern), |_| true)?;
        let key = if claims { self.unexpected.remove(node) } else { *self.unexpected.item(node) };
        Some((self.messages[&key].envelope, key))
    }

    pub(crate) fn recv_claimed(&mut self, network: &mut Network, key: usize, op: RecvOp) {
        let message = self.messages.remove(&key).expect("a claim is received once");
        self.deliver(network, op, message);
    }

    fn deliver(&mut self, network: &mut Network, op: RecvOp, message: Message) {
        let Message { from, id, envelope, is_synchronous, data } = message;
        match data {
            Some(data) => {
                is_synchronous.then(|| network.transmit(self.rank, from, Packet::Matched(id)));
                self.fill(network, op, envelope, &data);
            }
            None if self.remotes[from].is_abandoned || self.remotes[from].died_unnamed => {
                self.finish(network, op.token(), Outcome::Severed(Some(envelope.bits())))
            }
            None => {
                self.remotes[from].gets.insert(id, (op, envelope));
                network.transmit(self.rank, from, Packet::Get(id, op.buffer().len()));
            }
        }
    }

    fn fill(&self, network: &mut Network, op: RecvOp, envelope: Envelope, data: &[u8]) {
        // SAFETY: the engine lends a receive's buffer until we report that it has finished.
        unsafe { op.buffer().unpack(0, &data[..data.len().min(op.buffer().len())]) };
        self.finish(network, op.token(), Outcome::Received(envelope));
    }

    pub(crate) fn cancel_recv(&mut self, network: &mut Network, token: Token) {
        if let Some(node) = self.posted_at.remove(&token) {
            self.posted.remove(node);
            self.finish(network, token, Outcome::Cancelled);
        }
    }

    pub(crate) fn withdraw(&mut self, network: &mut Network, token: Token) {
        for (to, remote) in self.remotes.iter_mut().enumerate() {
            if let Some(place) = remote.backlog.iter().position(|op| op.token() == token) {
                remote.backlog.remove(place);
                network.report(self.rank, Report::Finished(token, Outcome::Cancelled));
            } else if let Some((&id, op)) = remote.sends.iter().find(|(_, op)| op.token() == token) {
                network.transmit(self.rank, to, Packet::Withdraw(id, op.bits()));
            }
        }
    }

    pub(crate) fn abandon(&mut self, network: &mut Network, dead: usize) {
        self.advance(network, usize::MAX);
        self.sever_gets(network, dead);
        let peer = self.remotes[dead].peer;
        let remote = std::mem::replace(
            &mut self.remotes[dead],
            Remote { peer, is_abandoned: true, ..Remote::default() },
        );
        for op in remote.backlog.into_iter().chain(remote.sends.into_values()) {
            self.finish(network, op.token(), Outcome::Severed(None));
        }
    }

    fn sever_gets(&mut self, network: &mut Network, dead: usize) {
        for (op, envelope) in std::mem::take(&mut self.remotes[dead].gets).into_values() {
            self.finish(network, op.token(), Outcome::Severed(Some(envelope.bits())));
        }
    }

    /// The unexpected messages, oldest first, and whether each one's data is here.
    pub(crate) fn unexpected(&self) -> impl Iterator<Item = (Envelope, bool)> {
        self.unexpected.iter().map(|key| (self.messages[key].envelope, self.messages[key].data.is_some()))
    }
}
