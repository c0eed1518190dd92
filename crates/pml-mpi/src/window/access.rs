//! Puts, gets, accumulates and atomics.

use std::ffi::c_int;

use pml::Fabric;
use pml::one_sided::{Atomic, RemoteLayout};
use pml::raw::{Buffer, Engine, Remote, Request};

use super::completion::{Depth, complete};
use super::{Epoch, Hold, Target, Window, accumulators, epochs};
use crate::abi::*;
use crate::arguments::{Input, Memory, Ref};
use crate::comm::Origin;
use crate::datatype::{Basic, Number, Payload, TargetData, Triple};
use crate::export::export;
use crate::failure::{Result, ensure, failure};
use crate::request::{Lifetime, finished_request};
use crate::state::{State, enter};

/// Elements in a window.
#[derive(Clone, Copy)]
struct Location {
    win: Handle,
    rank: c_int,
    displacement: Wide,
    count: Wide,
    of: Handle,
}

#[derive(Clone, Copy)]
enum Action {
    Put(Triple),
    Get(Triple),
    Accumulate { origin: Triple, result: Option<Triple>, op: Handle },
    CompareSwap { new: Memory, expected: Memory, result: Memory },
}

/// Evaluates `$action` with `$word` as the unsigned integer of `$size` bytes.
macro_rules! on_word {
    ($size:expr, $word:ident => $action:expr, $otherwise:expr) => {
        on_word!(@ $size, $word, $action, $otherwise, 1 u8 2 u16 4 u32 8 u64)
    };
    (@ $size:expr, $word:ident, $action:expr, $otherwise:expr, $($bytes:literal $integer:ty)*) => {
        match $size {
            $($bytes => {
                type $word = $integer;
                $action
            })*
            _ => $otherwise,
        }
    };
}

impl Window {
    /// A target that an operation may reach without waiting.
    #[inline(always)]
    fn accessible(&mut self, rank: c_int) -> Option<&mut Target> {
        let target = self.targets.get_mut(rank as usize)?;
        if target.hold != Hold::Granted {
            matches!(self.epoch, Epoch::Fenced | Epoch::InFence).then(|| self.epoch = Epoch::InFence)?;
        }
        Some(target)
    }
}

impl Location {
    /// The elements' memory, if that is one run which is mapped here and may be reached now.
    #[inline(always)]
    fn mapped(self, state: &mut State) -> Option<(*mut u8, usize, &Target)> {
        let (start, len) = state.runs.get(self.of.0)?.span(self.count)?;
        let target =
            state.windows.find(self.win)?.accessible(self.rank).filter(|target| !target.mapped.is_null())?;
        let offset = target.offset(self.displacement, start..start.wrapping_add(len as Wide))?;
        Some((target.mapped.wrapping_offset((offset + start) as isize), len, target))
    }

    /// Does it within the call, if that is a plain copy or one of the processor's atomics.
    #[inline(always)]
    fn try_in_place(self, state: &mut State, action: Action) -> Option<()> {
        let run = |state: &State, triple| {
            Payload::run(state, triple).and_then(|run| Some((run.contiguous()?, run.len())))
        };
        // SAFETY: the program has lent its buffers, and the rest is within the window.
        unsafe {
            match action {
                Action::Put(origin) | Action::Get(origin) => {
                    let (here, len) = run(state, origin)?;
                    let (there, ..) = self.mapped(state).filter(|&(_, its_len, _)| its_len == len)?;
                    if matches!(action, Action::Put(_)) {
                        there.copy_from(here, len)
                    } else {
                        there.copy_to(here, len)
                    }
                }
                Action::Accumulate { origin, result, op } => {
                    let one = |state: &State, triple: Triple| {
                        run(state, triple).filter(|_| (triple.1, triple.2) == (self.count, self.of))
                    };
                    let Some(Basic::Number(Number::Signed(size) | Number::Unsigned(size))) =
                        state.types.get(self.of).ok()?.datatype.typemap.basic
                    else {
                        return None;
                    };
                    let (operand, _) = one(state, origin)?;
                    let result = if let Some(result) = result { Some(one(state, result)?.0) } else { None };
                    let (word, len, target) = self.mapped(state)?;
                    // It must not overtake an earlier one.
                    (len == size && word.addr() & (size - 1) == 0 && target.unfinished.is_empty())
                        .then_some(())?;
                    on_word!(size, Word => {
                        let operand = operand.cast::<Word>().read_unaligned();
                        let what = match op {
                            SUM => Atomic::Add(operand),
                            BAND => Atomic::And(operand),
                            BOR => Atomic::Or(operand),
                            BXOR => Atomic::Xor(operand),
                            REPLACE => Atomic::Swap(operand),
                            _ => return None,
                        };
                        let old = what.apply(word.cast());
                        result.inspect(|result| result.cast::<Word>().write_unaligned(old));
                    }, return None);
                }
                Action::CompareSwap { .. } => return None,
            }
        }
        Some(())
    }

    #[inline(always)]
    fn access<const ALONE: bool>(self, action: Action) -> Result<()> {
        match enter::<ALONE, _>(
            #[inline(always)]
            |state, _| Ok(self.try_in_place(state, action)),
        )? {
            Some(()) => Ok(()),
            None => self.start(action, None),
        }
    }

    /// Gives it to the layer. The window completes it, unless the program asks for its `request`.
    #[inline(never)]
    fn start(self, action: Action, request: Option<Ref<Handle>>) -> Result<()> {
        let rank = epochs::await_access(self.win, self.rank)?;
        if request.is_some() && super::with_window(self.win, |window, _| Ok(window.is_due_to_serve()))? {
            crate::instance::instance()?.progress();
        }
        let has_too_many = enter::<false, _>(|state, engine| {
            let [sent, fetched] = &mut [Payload::EMPTY, Payload::EMPTY];
            let started = rank
                .map(|rank| self.issue(state, engine, rank, action, [sent, fetched]))
                .transpose()?
                .flatten();
            let mut kept = [sent.kept.take(), fetched.kept.take()];
            if let Some(request) = &request {
                let own = started.map_or_else(|| finished_request(state, engine), Ok)?;
                request.set(state.publish_collective(
                    own,
                    Origin::of_window(self.win),
                    Lifetime::Once,
                    std::mem::take(&mut kept),
                ))?;
            }
            let Some((rank, started)) = rank.zip(started) else { return Ok(false) };
            let is_put = matches!(action, Action::Put(_));
            Ok(state.windows.get_mut(self.win)?.track(
                engine,
                rank,
                started,
                request.is_none().then_some(kept),
                is_put,
            ))
        })?;
        if has_too_many { complete::<false>(self.win, rank, Depth::Local) } else { Ok(()) }
    }

    /// `None` if there is nothing to do. It leaves the buffers' descriptions in `sent` and `fetched`.
    fn issue(
        self,
        state: &mut State,
        engine: &mut Engine<Fabric>,
        rank: usize,
        action: Action,
        [sent, fetched]: [&mut Payload; 2],
    ) -> Result<Option<Request>> {
        let data = TargetData::of(state, self.count, self.of)?;
        let (origin, result) = match action {
            Action::Put(origin) => (Some(origin), None),
            Action::Get(origin) => (None, Some(origin)),
            Action::Accumulate { origin, result, op } => (Some(origin).filter(|_| op != NO_OP), result),
            Action::CompareSwap { new, result, .. } => (Some((new, 1, self.of)), Some((result, 1, self.of))),
        };
        *sent = origin.map_or(Ok(Payload::EMPTY), |origin| Payload::outgoing(state, origin))?;
        *fetched = result.map_or(Ok(Payload::EMPTY), |result| Payload::incoming(state, result))?;

        // As with messages, whoever receives may have room to spare.
        let (len, room) =
            (if result.is_some() { data.len() } else { sent.buffer.len() }, fetched.buffer.len());
        ensure!(
            len <= data.len() && (result.is_none() || room >= len) && [0, len].contains(&sent.buffer.len()),
            ERR_TRUNCATE,
            "the origin has {} bytes to send and room for {room}, but the target has {}",
            sent.buffer.len(),
            data.len()
        );
        if len == 0 {
            return Ok(None);
        }
        if room > len {
            let start = fetched.buffer.contiguous().ok_or_else(|| {
                failure!(ERR_TYPE, "a buffer with gaps has {room} bytes, but the target has {len}")
            })?;
            fetched.buffer = Buffer::new(start, len);
        }
        let basic = |of: Handle| state.types.get(of).map(|entry| entry.datatype.typemap.basic).ok().flatten();
        let is_used = |(_, count, _): &Triple| *count > 0;
        let basic = basic(self.of).filter(|&ours| {
            [origin, result].into_iter().flatten().filter(is_used).all(|(.., of)| basic(of) == Some(ours))
        });
        let (remote, offset) = self.locate(state.windows.get_mut(self.win)?, engine, rank, &data)?;
        let (at, sent, fetched): (RemoteLayout, _, _) =
            (data.layout(offset, len), sent.buffer, fetched.buffer);

        // SAFETY: the program lends its buffers until the operation is complete, and the caller keeps their descriptions.
        Ok(Some(unsafe {
            match action {
                Action::Put(_) => engine.put_at(remote, at, sent)?,
                Action::Get(_) => engine.get_at(remote, at, fetched)?,
                Action::Accumulate { op, .. } => {
                    let basic = basic.ok_or_else(|| {
                        failure!(
                            ERR_TYPE,
                            "an accumulate's datatypes must all be made of one predefined type"
                        )
                    })?;
                    engine.accumulate(remote, at, accumulators::id(basic, op)?, sent, fetched)?
                }
                Action::CompareSwap { new, expected, .. } => {
                    let is_integer = matches!(
                        basic,
                        Some(
                            Basic::Number(Number::Signed(_) | Number::Unsigned(_))
                                | Basic::Logical(_)
                                | Basic::Byte
                        )
                    );
                    let size = if is_integer && self.of.0 < crate::state::FIRST_HANDLE { len } else { 0 };
                    ensure!(
                        expected != Memory::BOTTOM,
                        ERR_BUFFER,
                        "the value to compare with is a null pointer"
                    );
                    on_word!(size, Word => {
                        let [new, expected] = [new, expected].map(|value| value.at(0).cast::<Word>().read_unaligned());
                        engine.atomic(remote, offset as usize, Atomic::CompareSwap { expected, new }, fetched)?
                    }, return Err(failure!(ERR_TYPE, "compare-and-swap needs a predefined integer, logical or byte of up to 64 bits")))
                }
            }
        }))
    }

    /// The region, and the offset in it that the datatype's displacements count from.
    fn locate(
        self,
        window: &mut Window,
        engine: &mut Engine<Fabric>,
        rank: usize,
        data: &TargetData,
    ) -> Result<(Remote, Wide)> {
        let (displacement, remote) = (self.displacement, window.memory_of(engine, rank)?);
        let target = &window.targets[rank];
        let offset = target.offset(displacement, data.bounds.clone()).map(|offset| target.start + offset);
        remote.zip(offset).ok_or_else(|| match displacement {
            ..0 => failure!(ERR_DISP, "the displacement {displacement} is negative"),
            _ => failure!(
                ERR_RMA_RANGE,
                "{} bytes at displacement {displacement} do not lie within rank {rank}'s window of {}",
                data.len(),
                target.size
            ),
        })
    }
}

/// An operation's two forms, each with its large one. The target's arguments follow the origin's.
macro_rules! operations {
    ($($($plain:ident)|+, $($requested:ident)|+ ($($argument:ident: $type:ty),*) [$($op:ident)?] $action:expr;)*) => {
        export! {$(
            #[critical_path]
            fn $($plain)|+($($argument: $type,)* rank: c_int, displacement: MPI_Aint, count: Int, of: MPI_Datatype, $($op: MPI_Op,)? win: MPI_Win) on win {
                Location { win, rank, displacement, count: count.into(), of }.access::<ALONE>($action)
            }

            fn $($requested)|+(
                $($argument: $type,)* rank: c_int, displacement: MPI_Aint, count: Int, of: MPI_Datatype, $($op: MPI_Op,)? win: MPI_Win,
                request: Ref<MPI_Request>,
            ) on win {
                Location { win, rank, displacement, count: count.into(), of }.start($action, Some(request))
            }
        )*}
    };
}

operations! {
    Put | Put_c, Rput | Rput_c (origin: Input, origin_count: Int, origin_type: MPI_Datatype) []
        Action::Put((origin, origin_count.into(), origin_type));

    Get | Get_c, Rget | Rget_c (origin: Memory, origin_count: Int, origin_type: MPI_Datatype) []
        Action::Get((origin, origin_count.into(), origin_type));

    Accumulate | Accumulate_c, Raccumulate | Raccumulate_c (origin: Input, origin_count: Int, origin_type: MPI_Datatype) [op]
        Action::Accumulate { origin: (origin, origin_count.into(), origin_type), result: None, op };

    Get_accumulate | Get_accumulate_c, Rget_accumulate | Rget_accumulate_c (
        origin: Input, origin_count: Int, origin_type: MPI_Datatype, result: Memory, result_count: Int, result_type: MPI_Datatype
    ) [op] Action::Accumulate {
        origin: (origin, origin_count.into(), origin_type), result: Some((result, result_count.into(), result_type)), op,
    };
}

export! {
    #[critical_path]
    fn Fetch_and_op(origin: Input, result: Memory, of: MPI_Datatype, rank: c_int, displacement: MPI_Aint, op: MPI_Op, win: MPI_Win) on win {
        let action = Action::Accumulate { origin: (origin, 1, of), result: Some((result, 1, of)), op };
        Location { win, rank, displacement, count: 1, of }.access::<ALONE>(action)
    }

    fn Compare_and_swap(
        new: Input, expected: Input, result: Memory, of: MPI_Datatype, rank: c_int, displacement: MPI_Aint, win: MPI_Win,
    ) on win {
        Location { win, rank, displacement, count: 1, of }.start(Action::CompareSwap { new, expected, result }, None)
    }
}
