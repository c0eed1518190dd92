//! Partitioned sends and receives. Their handles are always the engine's own, so that marking a partition needs no table, and no lock.

use std::ffi::c_int;
use std::ops::Range;

use pml::Tag;
use pml::raw::Request;

use crate::abi::*;
use crate::arguments::{self, Input, List, Memory, Ref};
use crate::datatype::{Payload, product};
use crate::export::export;
use crate::failure::{Result, ensure, failure};
use crate::info;
use crate::instance::{self, either, instance};
use crate::request::{self, Lifetime, Started, failure_of};
use crate::state::{enter, state};

/// The buffer, its partitions, each one's count and its datatype; and the peer's rank, the tag and the communicator.
type Arguments = ((Memory, c_int, Wide, Handle), c_int, c_int, Handle);

fn init(
    ((base, partitions, count, of), rank, tag, comm): Arguments,
    sends: bool,
    hints: Handle,
    new: Ref<Handle>,
) -> Result<()> {
    info::hints(hints)?;
    ensure!(rank != ANY_SOURCE, ERR_RANK, "a partitioned request has no wildcards");
    ensure!(partitions >= 0, ERR_ARG, "the number of partitions {partitions} is negative");
    let (all, partitions) =
        ((base, product(arguments::count(count)?, partitions.into())?, of), partitions as usize);
    new.set(enter::<false, _>(|state, engine| {
        let endpoint = *state.endpoint(comm)?;
        let tag = Tag(tag as u32);
        let Payload { buffer, kept } =
            if sends { Payload::outgoing(state, all) } else { Payload::incoming(state, all) }?;
        // SAFETY: the program lends the buffer as MPI says, and its description is kept until the request is freed.
        let request = unsafe {
            match sends {
                true => engine.psend_init(endpoint.queue, buffer, partitions, endpoint.dest(rank)?, tag),
                false => engine.precv_init(endpoint.queue, buffer, partitions, endpoint.source(rank)?, tag),
            }
        }?;
        let handle =
            Started { request, origin: endpoint.origin, kept: None }.publish(state, Lifetime::Persistent);
        state.partitioned.extend(kept.map(|kept| (handle, kept)));
        Ok(handle)
    })?)
}

/// Gives an error to the handler of the request's communicator.
fn on_request<R>(handle: Handle, action: impl FnOnce(Request) -> pml::Result<R>) -> Result<R> {
    let request =
        request::plain(handle).ok_or_else(|| failure!(ERR_REQUEST, "the request is not partitioned"))?.0;
    action(request).map_err(|error| failure_of(state(|state| state.origin(request)), error))
}

fn mark(handle: Handle, partitions: Range<Wide>) -> Result<()> {
    let instance = instance()?;
    // A negative number becomes no partition's.
    let partitions = partitions.start as usize..partitions.end as usize;
    // The progress thread is soon out of the way, and waiting for it keeps an error with its call.
    if !crate::lifecycle::is_multithreaded() {
        return on_request(handle, |request| instance.engine(|engine| engine.pready(request, partitions)));
    }
    // SAFETY: this library has no request of the safe tiers' that is partitioned.
    on_request(handle, |request| unsafe { either!(instance, pml => pml.pready_raw(request, partitions)) })
}

export! {
    fn Psend_init(
        buf: Input, partitions: c_int, count: MPI_Count, of: MPI_Datatype, dest: c_int, tag: c_int, comm: MPI_Comm, hints: MPI_Info,
        request: Ref<MPI_Request>,
    ) on comm {
        init(((buf, partitions, count, of), dest, tag, comm), true, hints, request)
    }

    fn Precv_init(
        buf: Memory, partitions: c_int, count: MPI_Count, of: MPI_Datatype, source: c_int, tag: c_int, comm: MPI_Comm, hints: MPI_Info,
        request: Ref<MPI_Request>,
    ) on comm {
        init(((buf, partitions, count, of), source, tag, comm), false, hints, request)
    }

    fn Pready(partition: c_int, request: MPI_Request) {
        mark(request, partition.into()..Wide::from(partition) + 1)
    }

    fn Pready_range(first: c_int, last: c_int, request: MPI_Request) {
        mark(request, first.into()..Wide::from(last) + 1)
    }

    fn Pready_list(count: c_int, partitions: List<c_int>, request: MPI_Request) {
        let runs = partitions.read(count)?.chunk_by(|one, next| one.checked_add(1) == Some(*next));
        runs.into_iter().try_for_each(|run| mark(request, run[0].into()..Wide::from(run[0]) + run.len() as Wide))
    }

    fn Parrived(request: MPI_Request, partition: c_int, flag: Ref<c_int>) {
        let look = || {
            let instance = instance::instance()?;
            on_request(request, |request| instance.engine(|engine| engine.parrived(request, partition as usize)))
        };
        if request == REQUEST_NULL || look()? {
            return flag.set(true);
        }
        instance()?.progress();
        flag.set(look()?)
    }
}
