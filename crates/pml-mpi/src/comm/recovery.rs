//! Recovery, under the names of the ULFM proposal.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};

use pml::Fabric;
use pml::raw::{Engine, Queue};

use super::{Communicator, comm, publish};
use crate::abi::*;
use crate::arguments::{Argument, Ref, Statuses};
use crate::errhandler::guard;
use crate::failure::{Result, ensure};
use crate::instance::{either, instance};
use crate::request::{Lifetime, Started};
use crate::state::{enter, state};
use crate::{group, header};

pub(crate) const ERR_REVOKED: c_int = 103;

/// The `MPIX_` classes. A death has the standard's own, and no call gives the second: a wildcard's request ends with the first.
pub(crate) const EXTRA_CLASSES: [(&str, c_int); 3] =
    [("ERR_PROC_FAILED", ERR_PROC_ABORTED), ("ERR_PROC_FAILED_PENDING", 102), ("ERR_REVOKED", ERR_REVOKED)];

/// Whether the program has included `mpi-ext.h`.
static IS_WRITTEN_FOR_ULFM: AtomicBool = AtomicBool::new(false);

/// That header calls it before `main`.
#[unsafe(no_mangle)]
extern "C" fn pml_mpi_expects_ulfm() {
    IS_WRITTEN_FOR_ULFM.store(true, Ordering::Relaxed);
}

pub(crate) fn is_written_for_ulfm() -> bool {
    IS_WRITTEN_FOR_ULFM.load(Ordering::Relaxed)
}

/// Follows a communicator's making. ULFM's programs count on a wildcard failing at any death, and others on its going on.
pub(super) fn suit_wildcards(comm: &Communicator, engine: &mut Engine<Fabric>) -> Result<()> {
    if is_written_for_ulfm() {
        engine.acknowledge_failures(comm.team.queue, 0)?;
    }
    Ok(())
}

fn on_queue<R>(of: Handle, action: impl FnOnce(&mut Engine<Fabric>, Queue) -> pml::Result<R>) -> Result<R> {
    enter::<false, _>(|state, engine| Ok(action(engine, state.endpoint(of)?.queue)?))
}

/// The group of the dead: all, or those that have been acknowledged.
fn give_failed(of: Handle, only_acknowledged: bool, new: Ref<Handle>) -> Result<()> {
    let (old, session) = state(|state| state.comms.get(of).map(|entry| (entry.comm.clone(), entry.session)))?;
    let (dead, count) = on_queue(of, |engine, queue| {
        let count = if only_acknowledged { engine.acknowledge_failures(queue, 0)? } else { usize::MAX };
        Ok((engine.dead_ranks(queue)?, count))
    })?;
    group::publish(
        dead.into_iter().take(count).map(|rank| old.peers()[rank.0 as usize]).collect(),
        session,
        new,
    )
}

fn start_agreement(of: Handle, flags: Ref<c_int>) -> Result<Started> {
    enter::<false, _>(|state, engine| {
        let endpoint = state.endpoint(of)?;
        ensure!(
            endpoint.rank.is_some(),
            ERR_UNSUPPORTED_OPERATION,
            "fabric-pml lacks agreements on intercommunicators"
        );
        // SAFETY: the program lends it until the request has finished.
        let request = unsafe { engine.iagree(endpoint.queue, flags.as_ptr().cast()) }?;
        Ok(Started { request, origin: endpoint.origin, kept: None })
    })
}

/// Exports each function as `MPIX_Name` and `PMPIX_Name`. Its first argument is its communicator.
macro_rules! extensions {
    ($(fn $name:ident($comm:ident: MPI_Comm $(, $argument:ident: $type:ty)*) $body:block)*) => {$(
        const _: () = {
            header::declare!("X_" $name, "c_int", stringify!($comm: MPI_Comm $(, $argument: $type)*));
            #[unsafe(export_name = concat!("MPIX_", stringify!($name)))]
            extern "C" fn plain($comm: MPI_Comm $(, $argument: $type)*) -> c_int {
                entry($comm $(, $argument)*)
            }
            #[unsafe(export_name = concat!("PMPIX_", stringify!($name)))]
            extern "C" fn profiled($comm: MPI_Comm $(, $argument: $type)*) -> c_int {
                entry($comm $(, $argument)*)
            }
            fn entry($comm: MPI_Comm $(, $argument: $type)*) -> c_int {
                guard(concat!("MPIX_", stringify!($name)), $comm, || {
                    $($argument.check(stringify!($argument))?;)*
                    $body
                })
            }
        };
    )*};
}

extensions! {
    fn Comm_revoke(of: MPI_Comm) {
        on_queue(of, Engine::revoke)
    }

    fn Comm_is_revoked(of: MPI_Comm, flag: Ref<c_int>) {
        instance()?.progress();
        flag.set(on_queue(of, Engine::is_revoked)?)
    }

    fn Comm_shrink(parent: MPI_Comm, new: Ref<MPI_Comm>) {
        let old = comm(parent)?;
        let inner = either!(map &old.inner, inner => inner.shrink()?);
        let first_group = old.border().map(|border| group::ranks(&old.peers()[..border as usize]));
        let living = either!(&inner, inner => inner.peers());
        let border = first_group.map(|first| living.iter().take_while(|peer| first.contains_key(peer)).count() as u32);
        ensure!(border.is_none_or(|border| (1..living.len() as u32).contains(&border)), ERR_PROC_ABORTED, "the whole remote group has died");
        publish(Some(Communicator::new(inner, border)), parent, new)
    }

    fn Comm_agree(of: MPI_Comm, flags: Ref<c_int>) {
        start_agreement(of, flags)?.wait::<false>(Statuses::IGNORED)
    }

    fn Comm_iagree(of: MPI_Comm, flags: Ref<c_int>, request: Ref<MPI_Request>) {
        let started = start_agreement(of, flags)?;
        request.set(state(|state| started.publish(state, Lifetime::Once)))
    }

    fn Comm_get_failed(of: MPI_Comm, new: Ref<MPI_Group>) {
        instance()?.progress();
        give_failed(of, false, new)
    }

    fn Comm_ack_failed(of: MPI_Comm, most: c_int, acknowledged: Ref<c_int>) {
        ensure!(most >= 0, ERR_ARG, "the number {most} is negative");
        acknowledged.set(on_queue(of, |engine, queue| engine.acknowledge_failures(queue, most as usize))? as c_int)
    }

    fn Comm_failure_ack(of: MPI_Comm) {
        on_queue(of, |engine, queue| engine.acknowledge_failures(queue, usize::MAX)).map(drop)
    }

    fn Comm_failure_get_acked(of: MPI_Comm, new: Ref<MPI_Group>) {
        give_failed(of, true, new)
    }
}
