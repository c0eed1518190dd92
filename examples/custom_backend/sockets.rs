//! The backend: one protocol, and two lists searched in order.
//!
//! ```text
//!   ├── OFFER(bits, length) ─▶│ matched, now or later
//!   │◀─ MORE(offset) ─────────┤ ┐ for each chunk
//!   ├── DATA ────────────────▶│ ┘
//!   │◀─ DONE ─────────────────┤
//! ```
//!
//! A short standard send is one `WHOLE` frame instead, so that it needs no receive to finish.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use pml::backend::{
    Backend, Claim, Description, Envelope, Events, MatchBits, Outcome, Pattern, Posted, RecvOp, SendOp, Token,
};
use pml::raw::Buffer;
use pml::{Activity, Error, Limits, Peer, Result};

use crate::stream::{Header, Stream};

const SHORT: usize = 16 << 10;
const CHUNK: usize = 128 << 10;

const WHOLE: u32 = 0;
const OFFER: u32 = 1;
const MORE: u32 = 2;
const DATA: u32 = 3;
const DONE: u32 = 4;

/// A message that has not met its receive.
struct Arrival {
    envelope: Envelope,
    /// All of it, or else the stream to ask and the sender's token.
    rest: Result<Vec<u8>, (usize, u32)>,
}

pub(crate) struct Sockets {
    listener: UnixListener,
    name: Vec<u8>,
    /// Each peer's address, and the stream that we opened to it.
    peers: HashMap<Peer, (SocketAddr, Option<usize>)>,
    streams: Vec<Stream>,
    scratch: Vec<u8>,
    posted: VecDeque<(Pattern, RecvOp)>,
    unexpected: VecDeque<Arrival>,
    claimed: Vec<Option<Arrival>>,
    sends: HashMap<u32, Buffer>,
    /// By stream and sender's token.
    fetches: HashMap<(usize, u32), (RecvOp, Envelope)>,
    finished: Vec<(Token, Outcome)>,
}

fn failure(error: io::Error) -> Error {
    Error::Fabric(format!("sockets: {error}"))
}

impl Sockets {
    pub(crate) fn open() -> io::Result<Self> {
        let name = format!("pml-example-{:010}", std::process::id()).into_bytes();
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        listener.set_nonblocking(true)?;
        let (peers, streams, posted, unexpected, claimed, sends, fetches, finished) = Default::default();
        let scratch = vec![0; CHUNK];
        Ok(Self {
            listener,
            name,
            peers,
            streams,
            scratch,
            posted,
            unexpected,
            claimed,
            sends,
            fetches,
            finished,
        })
    }

    fn stream_to(&mut self, peer: Peer) -> io::Result<usize> {
        let (address, stream) = self.peers.get_mut(&peer).expect("the core sends only to peers");
        if stream.is_none() {
            self.streams.push(Stream::new(UnixStream::connect_addr(address)?)?);
        }
        Ok(*stream.get_or_insert(self.streams.len() - 1))
    }

    fn say(&mut self, (stream, send): (usize, u32), kind: u32, bits: u64, payload: &[u8]) -> io::Result<()> {
        self.streams[stream].write(Header { kind, send, bits, len: payload.len() }, payload)
    }

    fn find(&self, pattern: Pattern) -> Option<usize> {
        self.unexpected.iter().position(|arrival| pattern.accepts(arrival.envelope.bits()))
    }

    fn deliver(&mut self, Arrival { envelope, rest }: Arrival, op: RecvOp) -> io::Result<()> {
        match rest {
            Ok(whole) => {
                // SAFETY: the receive is unfinished.
                unsafe { op.buffer().unpack(0, &whole) };
                self.finished.push((op.token(), Outcome::Received(envelope)));
                Ok(())
            }
            Err(sender) => self.fetch(sender, op, envelope, 0),
        }
    }

    /// Asks for the next chunk, unless the message is in, or does not fit.
    fn fetch(
        &mut self,
        sender: (usize, u32),
        op: RecvOp,
        envelope: Envelope,
        offset: usize,
    ) -> io::Result<()> {
        if offset < envelope.bytes() && envelope.bytes() <= op.buffer().len() {
            self.fetches.insert(sender, (op, envelope));
            return self.say(sender, MORE, offset as u64, &[]);
        }
        self.finished.push((op.token(), Outcome::Received(envelope)));
        self.say(sender, DONE, 0, &[])
    }

    fn handle(
        &mut self,
        stream: usize,
        Header { kind, send, bits, .. }: Header,
        payload: Vec<u8>,
    ) -> io::Result<()> {
        let (sender, offset, unknown) = ((stream, send), bits as usize, || io::Error::other("a stray frame"));
        match kind {
            WHOLE | OFFER => {
                let len = if kind == WHOLE { payload.len() } else { bytemuck::pod_read_unaligned(&payload) };
                let envelope = Envelope::new(MatchBits::from_wire(bits), len);
                let arrival =
                    Arrival { envelope, rest: if kind == WHOLE { Ok(payload) } else { Err(sender) } };
                let earliest = self.posted.iter().position(|(pattern, _)| pattern.accepts(envelope.bits()));
                match earliest.and_then(|index| self.posted.remove(index)) {
                    Some((_, op)) => self.deliver(arrival, op)?,
                    None => self.unexpected.push_back(arrival),
                }
            }
            MORE => {
                let (buffer, mut chunk) = (*self.sends.get(&send).ok_or_else(unknown)?, vec![0; CHUNK]);
                // SAFETY: the send is unfinished.
                let len = unsafe { buffer.pack(offset, &mut chunk) };
                self.say(sender, DATA, bits, &chunk[..len])?;
            }
            DATA => {
                let (op, envelope) = self.fetches.remove(&sender).ok_or_else(unknown)?;
                // SAFETY: the receive is unfinished.
                let len = unsafe { op.buffer().unpack(offset, &payload) };
                self.fetch(sender, op, envelope, offset + len)?;
            }
            _ => {
                self.sends.remove(&send).ok_or_else(unknown)?;
                self.finished.push((Token::from_index(send as usize), Outcome::Done));
            }
        }
        Ok(())
    }

    fn poll(&mut self) -> io::Result<bool> {
        while let Ok((socket, _)) = self.listener.accept() {
            self.streams.push(Stream::new(socket)?);
        }
        let mut moved = false;
        for stream in 0..self.streams.len() {
            moved |= self.streams[stream].flush()? | self.streams[stream].fill(&mut self.scratch)?;
            while let Some((header, payload)) = self.streams[stream].next_frame() {
                self.handle(stream, header, payload)?;
            }
        }
        Ok(moved)
    }
}

// SAFETY: buffers are reached only through `pack` and `unpack`, inside our own calls, and are
// forgotten before their operations are reported. A message that fits is unpacked from end to end.
unsafe impl Backend for Sockets {
    fn description(&self) -> Description {
        let mut description = Description::new("sockets", "sockets-1");
        description.thresholds = vec![SHORT, CHUNK];
        description
    }

    fn limits(&self) -> Limits {
        Limits::default()
    }

    fn address(&self) -> Vec<u8> {
        self.name.clone()
    }

    unsafe fn connect(&mut self, peers: &[(Peer, &[u8])]) -> Result<()> {
        if peers.iter().any(|(_, name)| name.len() != self.name.len()) {
            return Err(Error::Address("it has the wrong length".into()));
        }
        let parse = |&(peer, name): &(Peer, &[u8])| Ok((peer, (SocketAddr::from_abstract_name(name)?, None)));
        let parsed: io::Result<Vec<_>> = peers.iter().map(parse).collect();
        self.peers.extend(parsed.map_err(|error| Error::Address(error.to_string()))?);
        Ok(())
    }

    unsafe fn disconnect(&mut self, peers: &[Peer], _: Token) -> Result<Posted> {
        self.peers.retain(|peer, _| !peers.contains(peer));
        while !self.streams.iter().all(Stream::is_flushed) {
            self.poll().map_err(failure)?;
        }
        Ok(Posted::Done)
    }

    unsafe fn send(&mut self, op: SendOp) -> Result<Posted> {
        let (buffer, bits) = (op.buffer(), op.bits().get());
        let receiver = (self.stream_to(op.peer()).map_err(failure)?, op.token().index() as u32);
        if buffer.len() <= SHORT && !op.is_synchronous() {
            let mut whole = vec![0; buffer.len()];
            // SAFETY: the send is unfinished.
            unsafe { buffer.pack(0, &mut whole) };
            return self.say(receiver, WHOLE, bits, &whole).map(|()| Posted::Done).map_err(failure);
        }
        self.say(receiver, OFFER, bits, &buffer.len().to_ne_bytes()).map_err(failure)?;
        self.sends.insert(receiver.1, buffer);
        Ok(Posted::Pending)
    }

    unsafe fn recv(&mut self, pattern: Pattern, op: RecvOp) -> Result<()> {
        match self.find(pattern).and_then(|index| self.unexpected.remove(index)) {
            Some(arrival) => self.deliver(arrival, op).map_err(failure)?,
            None => self.posted.push_back((pattern, op)),
        }
        Ok(())
    }

    fn probe(&mut self, pattern: Pattern) -> Result<Option<Envelope>> {
        Ok(self.find(pattern).map(|index| self.unexpected[index].envelope))
    }

    fn claim(&mut self, pattern: Pattern) -> Result<Option<(Envelope, Claim)>> {
        let Some(arrival) = self.find(pattern).and_then(|index| self.unexpected.remove(index)) else {
            return Ok(None);
        };
        let envelope = arrival.envelope;
        self.claimed.push(Some(arrival));
        Ok(Some((envelope, Claim(self.claimed.len() - 1))))
    }

    unsafe fn recv_claimed(&mut self, Claim(index): Claim, op: RecvOp) -> Result<()> {
        let arrival = self.claimed[index].take().expect("a claim is used once");
        while self.claimed.pop_if(|last| last.is_none()).is_some() {}
        self.deliver(arrival, op).map_err(failure)
    }

    fn cancel_recv(&mut self, token: Token) -> Result<()> {
        if let Some(index) = self.posted.iter().position(|(_, op)| op.token() == token) {
            self.posted.remove(index);
            self.finished.push((token, Outcome::Cancelled));
        }
        Ok(())
    }

    fn progress(&mut self, events: &mut Events<'_>) -> Result<Activity> {
        let busy = self.poll().map_err(failure)? || !self.finished.is_empty();
        self.finished.drain(..).for_each(|(token, outcome)| events.finish(token, outcome));
        Ok(Activity::when(busy))
    }

    unsafe fn close(&mut self) {
        self.streams.clear();
    }
}
