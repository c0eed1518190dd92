//! Waiting for, testing and looking at one, all, any or some of a list of requests.

use std::ffi::c_int;

use pml::Fabric;
use pml::raw::{Engine, Request};

use super::{Access, Active, RequestState, complete_or_peek, complete_quickly, handle};
use crate::abi::*;
use crate::arguments::{Array, List, Ref, Statuses};
use crate::export::export;
use crate::failure::{Failure, Result, failure};
use crate::instance::{self, instance};
use crate::state::{State, enter};

#[derive(Clone, Copy, PartialEq)]
enum Blocking {
    /// One turn of progress.
    Test,
    Wait,
}

/// The part of a request that a wait for it must look at next.
#[inline(always)]
fn deciding_part(state: &State, engine: &mut Engine<Fabric>, handle: Handle) -> Result<Request> {
    match handle::plain(handle) {
        Some((request, _)) => Ok(request),
        None if handle == REQUEST_NULL => Ok(Request::NULL),
        None => state.operation(handle).map(|operation| match operation.state(engine) {
            RequestState::Pending(part) => part,
            _ => operation.parts[0],
        }),
    }
}

/// The places of up to `most` requests that have finished, or `None` if none is active.
fn finished(requests: &[Handle], most: usize, blocking: Blocking) -> Result<Option<Vec<usize>>> {
    let (instance, mut parts) = (instance()?, vec![Request::NULL; requests.len()]);
    loop {
        enter::<false, _>(|state, engine| {
            parts.iter_mut().zip(requests).try_for_each(|(part, &handle)| {
                deciding_part(state, engine, handle).map(|found| *part = found)
            })
        })?;
        let first = instance.first_finished(&parts, blocking == Blocking::Wait);
        let finished = enter::<false, _>(|state, engine| {
            let Some(first) = first else {
                return Ok(parts.iter().any(|&part| engine.is_active(part)).then(Vec::new));
            };
            let mut finished = Vec::new();
            for place in first..requests.len() {
                if engine.peek(parts[place]).is_some()
                    && state.operation(requests[place])?.state(engine) == RequestState::Finished
                {
                    finished.push(place);
                    if finished.len() == most {
                        break;
                    }
                }
            }
            Ok(Some(finished))
        })?;
        // A sendrecv may have finished only one of its halves.
        if finished.as_ref().is_none_or(|places| !places.is_empty()) || blocking == Blocking::Test {
            return Ok(finished);
        }
    }
}

/// Whether none is pending, after a turn of progress if need be.
fn are_over(requests: &[Handle]) -> Result<bool> {
    let look = || {
        enter::<false, _>(|state, engine| {
            requests.iter().try_fold(true, |over, &handle| {
                deciding_part(state, engine, handle).map(|part| over && engine.peek(part).is_some())
            })
        })
    };
    if look()? {
        return Ok(true);
    }
    instance()?.progress();
    look()
}

/// The requests of one call that have failed: each one's status's index, its place and its failure.
type Failures = Vec<(usize, usize, Box<Failure>)>;

/// If any of `count` requests has failed, each status gets its request's code.
#[inline(always)]
fn report(failures: Failures, count: usize, statuses: Statuses) -> Result<()> {
    #[cold]
    fn in_statuses(failures: Failures, count: usize, statuses: Statuses) -> Box<Failure> {
        (0..count).for_each(|index| statuses.at(index).update(|status| status.error = SUCCESS));
        for (index, _, failure) in &failures {
            statuses.at(*index).update(|status| status.error = failure.code);
        }
        let (_, place, first) = &failures[0];
        Box::new(Failure {
            handler_owner: first.handler_owner,
            ..*failure!(ERR_IN_STATUS, "request {place}: {}", first.detail)
        })
    }
    if failures.is_empty() { Ok(()) } else { Err(in_statuses(failures, count, statuses)) }
}

/// Completes, or peeks at, the requests at `places`, which have finished.
fn complete_or_peek_each(
    requests: &mut [Handle],
    places: impl ExactSizeIterator<Item = usize>,
    statuses: Statuses,
    access: Access,
) -> Result<()> {
    let count = places.len();
    let failures = places.enumerate().filter_map(|(index, place)| {
        let (request, status) = (&mut requests[place], statuses.at(index));
        let result = match access {
            Access::Complete => wait::<false>(request, status),
            Access::Peek => complete_or_peek(request, status, access),
        };
        result.err().map(|failure| (index, place, failure))
    });
    report(failures.collect(), count, statuses)
}

#[inline(always)]
fn try_quickly<const ALONE: bool>(request: &mut Handle, status: Statuses) -> Result<bool> {
    enter::<ALONE, _>(
        #[inline(always)]
        |state, engine| Ok(complete_quickly(state, engine, request, status)),
    )
}

#[inline(always)]
fn wait<const ALONE: bool>(request: &mut Handle, status: Statuses) -> Result<()> {
    if try_quickly::<ALONE>(request, status)? { Ok(()) } else { wait_slow::<ALONE>(request, status) }
}

/// Whatever follows a message's arrival adds to its latency, so a plain request is looked up beforehand.
#[inline(never)]
fn wait_slow<const ALONE: bool>(handle: &mut Handle, status: Statuses) -> Result<()> {
    let Some(active) = Active::behind::<ALONE>(*handle)? else {
        return complete_or_peek(handle, status, Access::Complete);
    };
    active.end(handle, status, instance::wait::<ALONE>(active.request))
}

/// The same for a test.
#[inline(never)]
fn test_slow<const ALONE: bool>(handle: &mut Handle, flag: Ref<c_int>, status: Statuses) -> Result<()> {
    let Some(active) = (if ALONE { Active::behind::<ALONE>(*handle)? } else { None }) else {
        return test_one(handle, flag, status, Access::Complete);
    };
    let result = instance::engine::<ALONE, _>(|engine| Ok(engine.test(active.request).transpose()))?;
    flag.set(result.is_some())?;
    result.map_or(Ok(()), |result| active.end(handle, status, result))
}

#[inline(always)]
fn wait_all<const ALONE: bool>(requests: &mut [Handle], statuses: Statuses) -> Result<()> {
    let completed = complete_leading::<ALONE>(requests, 0, statuses)?;
    if completed == requests.len() { Ok(()) } else { wait_for_rest::<ALONE>(requests, completed, statuses) }
}

/// The standard leaves a status's error alone if all succeed. MPICH sets it, and programs count on that.
#[inline(always)]
fn note_success(status: Statuses) {
    status.update(|status| status.error = SUCCESS);
}

/// Completes the requests from `next` on for as long as that is quick, and gives the place of the first that is left.
#[inline(always)]
fn complete_leading<const ALONE: bool>(
    requests: &mut [Handle],
    mut next: usize,
    statuses: Statuses,
) -> Result<usize> {
    enter::<ALONE, _>(
        #[inline(always)]
        |state, engine| {
            while next < requests.len()
                && complete_quickly(state, engine, &mut requests[next], statuses.at(next))
            {
                note_success(statuses.at(next));
                next += 1;
            }
            Ok(next)
        },
    )
}

#[inline(never)]
fn wait_for_rest<const ALONE: bool>(
    requests: &mut [Handle],
    mut next: usize,
    statuses: Statuses,
) -> Result<()> {
    let mut failures = Failures::new();
    while let Some(request) = requests.get_mut(next) {
        match wait_slow::<ALONE>(request, statuses.at(next)) {
            Ok(()) => note_success(statuses.at(next)),
            Err(failure) => failures.push((next, next, failure)),
        }
        next = complete_leading::<ALONE>(requests, next + 1, statuses)?;
    }
    report(failures, requests.len(), statuses)
}

#[inline(never)]
fn test_one(request: &mut Handle, flag: Ref<c_int>, status: Statuses, access: Access) -> Result<()> {
    let over = are_over(&[*request])?;
    flag.set(over)?;
    match access {
        _ if !over => Ok(()),
        Access::Complete => wait::<false>(request, status),
        Access::Peek => complete_or_peek(request, status, access),
    }
}

fn test_all(requests: &mut [Handle], flag: Ref<c_int>, statuses: Statuses, access: Access) -> Result<()> {
    let over = are_over(requests)?;
    flag.set(over)?;
    complete_or_peek_each(requests, 0..if over { requests.len() } else { 0 }, statuses, access)
}

fn any(
    requests: &mut [Handle],
    (index, flag): (Ref<c_int>, Option<Ref<c_int>>),
    status: Statuses,
    access: Access,
) -> Result<()> {
    let found = finished(requests, 1, if flag.is_some() { Blocking::Test } else { Blocking::Wait })?;
    flag.map_or(Ok(()), |flag| flag.set(found.as_ref().is_none_or(|places| !places.is_empty())))?;
    index.set(UNDEFINED)?;
    match found.as_deref() {
        None => complete_or_peek(&mut { REQUEST_NULL }, status, access),
        Some(&[place, ..]) => {
            index.set(place as c_int).and(complete_or_peek(&mut requests[place], status, access))
        }
        Some([]) => Ok(()),
    }
}

fn some(
    requests: &mut [Handle],
    (count, indices): (Ref<c_int>, Array<c_int>),
    statuses: Statuses,
    (blocking, access): (Blocking, Access),
) -> Result<()> {
    let indices = indices.write(requests.len() as Wide)?;
    let Some(places) = finished(requests, usize::MAX, blocking)? else { return count.set(UNDEFINED) };
    count.set(places.len() as c_int)?;
    indices.iter_mut().zip(&places).for_each(|(index, &place)| *index = place as c_int);
    complete_or_peek_each(requests, places.into_iter(), statuses, access)
}

export! {
    #[critical_path]
    fn Wait(request: Ref<MPI_Request>, status: Statuses) {
        request.update(#[inline(always)] |request| wait::<ALONE>(request, status))
    }

    #[critical_path]
    fn Test(request: Ref<MPI_Request>, flag: Ref<c_int>, status: Statuses) {
        request.update(#[inline(always)] |request| match try_quickly::<ALONE>(request, status)? {
            true => flag.set(true),
            false => test_slow::<ALONE>(request, flag, status),
        })
    }

    fn Request_get_status(request: MPI_Request, flag: Ref<c_int>, status: Statuses) {
        test_one(&mut { request }, flag, status, Access::Peek)
    }

    #[critical_path]
    fn Waitall(count: c_int, requests: Array<MPI_Request>, statuses: Statuses) {
        wait_all::<ALONE>(requests.write(count)?, statuses)
    }

    fn Testall(count: c_int, requests: Array<MPI_Request>, flag: Ref<c_int>, statuses: Statuses) {
        test_all(requests.write(count)?, flag, statuses, Access::Complete)
    }

    fn Request_get_status_all(count: c_int, requests: List<MPI_Request>, flag: Ref<c_int>, statuses: Statuses) {
        test_all(&mut requests.read(count)?.to_vec(), flag, statuses, Access::Peek)
    }

    fn Waitany(count: c_int, requests: Array<MPI_Request>, index: Ref<c_int>, status: Statuses) {
        any(requests.write(count)?, (index, None), status, Access::Complete)
    }

    fn Testany(count: c_int, requests: Array<MPI_Request>, index: Ref<c_int>, flag: Ref<c_int>, status: Statuses) {
        any(requests.write(count)?, (index, Some(flag)), status, Access::Complete)
    }

    fn Request_get_status_any(
        count: c_int, requests: List<MPI_Request>, index: Ref<c_int>, flag: Ref<c_int>, status: Statuses,
    ) {
        any(&mut requests.read(count)?.to_vec(), (index, Some(flag)), status, Access::Peek)
    }

    fn Waitsome(count: c_int, requests: Array<MPI_Request>, done: Ref<c_int>, indices: Array<c_int>, statuses: Statuses) {
        some(requests.write(count)?, (done, indices), statuses, (Blocking::Wait, Access::Complete))
    }

    fn Testsome(count: c_int, requests: Array<MPI_Request>, done: Ref<c_int>, indices: Array<c_int>, statuses: Statuses) {
        some(requests.write(count)?, (done, indices), statuses, (Blocking::Test, Access::Complete))
    }

    fn Request_get_status_some(
        count: c_int, requests: List<MPI_Request>, done: Ref<c_int>, indices: Array<c_int>, statuses: Statuses,
    ) {
        some(&mut requests.read(count)?.to_vec(), (done, indices), statuses, (Blocking::Test, Access::Peek))
    }
}
