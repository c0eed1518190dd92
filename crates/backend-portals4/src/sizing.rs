//! Dividing an interface's resources so that none can run out.

#![forbid(unsafe_code)]

use pml_core::{Error, Result};
use portals4::{Info, Limits, Portal};

use crate::config::{LongProtocol, Matching, Portals4Config};

/// A credit is worth at least this much overflow space.
const SMALLEST_UNIT: usize = 128;
/// However many peers there are, each may have this much in overflow space.
const SMALLEST_SHARE: usize = 1024;
/// Beyond the space that is promised: one block for the message that pins a block, one to spare.
const SPARE_BLOCKS: usize = 2;
pub(crate) const ACTIVE_BLOCKS: usize = 2;
/// The longest put of an active message, and the least that one of its credits is worth.
const LONGEST_PIECE: usize = 16 << 10;
const SMALLEST_ACTIVE_UNIT: usize = 64;
/// The control entry, the overflow entry that keeps only headers, one for a search, which takes an
/// entry on Sandia's library, and the active blocks.
const STANDING_ENTRIES: usize = 3 + ACTIVE_BLOCKS;
/// A sixteenth of the other entries is for regions, within these bounds.
const FEWEST_REGIONS: usize = 2;
const MOST_REGIONS: usize = 1024;
/// Puts that only return credits need none themselves: each returns a quarter of one of the three
/// kinds, or answers a starved peer, so no more than this can be on their way.
const CREDIT_PUTS: usize = 14;

/// What an instance reserves, for a given number of peers.
#[derive(Clone, Debug)]
pub struct Sizing {
    pub(crate) peers: usize,
    /// Each peer's credits. One is worth an unexpected header and `1 << unit_shift` bytes.
    pub(crate) credits: u32,
    pub(crate) unit_shift: u32,
    pub(crate) control_credits: u32,
    /// Each peer's credits for active messages, of `1 << active_shift` bytes, and their longest put.
    pub(crate) active_credits: u32,
    pub(crate) active_shift: u32,
    pub(crate) active_piece: usize,
    /// A debt of more of them than this is paid unasked.
    pub(crate) actives_worth_a_put: u32,
    pub(crate) regions: usize,
    pub(crate) short_limit: usize,
    pub(crate) long_protocol: LongProtocol,
    pub(crate) eager_limit: usize,
    pub(crate) max_transfer: usize,
    pub(crate) iovecs: usize,
    pub(crate) packs: bool,
    pub(crate) blocks: usize,
    pub(crate) block_size: usize,
    /// Entries for posted receives, for whole long messages, and for staged chunks.
    pub(crate) receive_entries: usize,
    pub(crate) exposure_entries: usize,
    pub(crate) staging_entries: usize,
    /// Whether a send that waits for its receiver asks for an ack. If not, the receiver always speaks.
    pub(crate) acks: bool,
    pub(crate) window: usize,
    /// One peer's part of the window, so that one that is not answering cannot take it all.
    pub(crate) peer_window: usize,
    pub(crate) events: usize,
    pub(crate) first_portal: Portal,
}

impl Sizing {
    /// The limits to ask an interface for: `usual_entries`, unless the configuration has a number.
    pub fn desired_limits(config: &Portals4Config, ranks: usize, usual_entries: usize) -> Limits {
        let peers = config.peers(ranks);
        let headers = config.headers.min(peers * Self::most_credits(config, peers));
        let entries = if config.entries == 0 { usual_entries } else { config.entries };
        Limits { entries, headers, message: config.max_transfer }
    }

    fn share(config: &Portals4Config, peers: usize) -> usize {
        (config.overflow_size / peers).max(SMALLEST_SHARE.min(config.short_limit + 1)).max(SMALLEST_UNIT)
    }

    fn most_credits(config: &Portals4Config, peers: usize) -> usize {
        config.credits.min(Self::share(config, peers) / SMALLEST_UNIT)
    }

    /// Divides what `provider` granted among the peers of a job of `ranks`.
    pub fn new(config: &Portals4Config, ranks: usize, provider: &Info) -> Result<Self> {
        let (peers, wished, granted) =
            (config.peers(ranks), Self::desired_limits(config, ranks, usize::MAX), provider.limits);
        let refuse = |need: String, keys: &str| {
            let job = format!("{ranks} ranks and {} spare peers", config.spare_peers);
            Err(Error::Config(format!(
                "{job} do not fit Portals ({}): {need}; see {keys} in [portals4]",
                provider.name
            )))
        };

        let headers = wished.headers.min(granted.headers);
        let credits = headers / peers;
        if credits == 0 {
            return refuse(
                format!("they need {peers} unexpected headers, and there are {headers}"),
                "headers and spare_peers",
            );
        }
        let unit_shift =
            (Self::share(config, peers) / credits).min((config.short_limit + 1).next_power_of_two()).ilog2();
        let max_transfer = wished.message.min(granted.message);
        let block_size = config.overflow_block;
        let short_limit = config
            .short_limit
            .min((credits << unit_shift) - 1)
            .min(max_transfer)
            .min(block_size / 2)
            .min(provider.unaided_put);
        let blocks = (peers * (credits << unit_shift)).div_ceil(block_size - short_limit) + SPARE_BLOCKS;

        let entries = wished.entries.min(granted.entries);
        let Some(free) = entries.checked_sub(blocks + STANDING_ENTRIES).filter(|&free| free > FEWEST_REGIONS)
        else {
            let need = format!(
                "they need {} match entries, {blocks} of them for overflow blocks, and there are {entries}",
                blocks + STANDING_ENTRIES + FEWEST_REGIONS + 1
            );
            return refuse(need, "entries, overflow_size and overflow_block");
        };
        let regions = (free / 16).clamp(FEWEST_REGIONS, MOST_REGIONS);
        let free = free - regions;
        let staging_entries = (free / 8).clamp(1, 64);
        let exposure_entries = (free - staging_entries) / 4;
        let receive_entries = match config.matching {
            Matching::Software => 0,
            // Cancelling a receive is an unlink that may race a message.
            Matching::Auto if !provider.unlinks_safely => 0,
            Matching::Auto | Matching::Portals => free - staging_entries - exposure_entries,
        };

        let window = if config.window == 0 { provider.window } else { config.window };
        let control_credits = (credits / 4).clamp(1, 64);
        // They go back in a field of eight bits. Their two blocks take as much again as the overflow.
        let active_credits = credits.min(u8::MAX.into());
        let active_unit = Self::share(config, peers) / ACTIVE_BLOCKS / active_credits;
        let active_shift = active_unit.clamp(SMALLEST_ACTIVE_UNIT, LONGEST_PIECE).ilog2();
        let actives_worth_a_put = active_credits / 4;
        let sure_to_return = (active_credits - actives_worth_a_put) << active_shift;
        // One event for each entry, operation and put to us that can exist at once, and a search.
        let events = entries + window + peers * (control_credits + CREDIT_PUTS + active_credits) + 1;
        Ok(Self {
            peers,
            credits: credits as u32,
            unit_shift,
            control_credits: control_credits as u32,
            active_credits: active_credits as u32,
            active_shift,
            actives_worth_a_put: actives_worth_a_put as u32,
            active_piece: (sure_to_return - 1).min(LONGEST_PIECE).min(max_transfer),
            regions,
            short_limit,
            long_protocol: config.long_protocol,
            eager_limit: config.eager_limit.min(max_transfer),
            max_transfer,
            iovecs: provider.iovecs,
            packs: provider.packs,
            blocks,
            block_size,
            receive_entries,
            exposure_entries,
            staging_entries,
            acks: provider.acks_are_free,
            window,
            peer_window: (window / 4).clamp(1, provider.peer_window),
            events,
            first_portal: Portal(config.first_portal as u32),
        })
    }

    /// Each peer's credits.
    pub fn credits(&self) -> usize {
        self.credits as usize
    }

    /// The unexpected headers that the credits reserve.
    pub fn headers(&self) -> usize {
        self.peers * self.credits()
    }

    /// The slots of the event queue.
    pub fn events(&self) -> usize {
        self.events
    }

    /// The memory that the credits reserve, in overflow blocks.
    pub fn overflow_bytes(&self) -> usize {
        self.blocks * self.block_size
    }

    /// The space for active messages that peers hold credits for.
    pub(crate) fn active_bytes(&self) -> usize {
        (self.peers * self.active_credits as usize) << self.active_shift
    }

    /// The longest message that is one put.
    pub fn short_limit(&self) -> usize {
        self.short_limit
    }

    /// The most that a peer's put may carry.
    pub(crate) fn longest_put(&self) -> usize {
        self.short_limit.max(if self.long_protocol == LongProtocol::Eager { self.eager_limit } else { 0 })
    }

    /// The overflow space that peers hold credits for.
    pub(crate) fn promised_bytes(&self) -> usize {
        self.headers() << self.unit_shift
    }

    /// The lengths at which a send changes its ways.
    pub(crate) fn thresholds(&self) -> Vec<usize> {
        let eager = (self.long_protocol == LongProtocol::Eager).then_some(self.eager_limit);
        [Some(self.short_limit), eager, Some(self.max_transfer)].into_iter().flatten().collect()
    }
}
