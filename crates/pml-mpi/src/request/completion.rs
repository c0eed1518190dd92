//! Waiting for, testing and looking at one, all, any or some of a list of requests.

use std::ffi::c_int;

use super::{Access, Operation, RequestState, complete_or_peek};
use crate::abi::*;
use crate::arguments::{Array, Ref, Statuses};
use crate::export::export;
use crate::failure::{Result, failure};
use crate::fast_path;
use crate::instance::instance;

#[derive(Clone, Copy, PartialEq)]
enum Blocking {
    /// One turn of progress.
    Test,
    Wait,
}

fn request_states(requests: &[Handle]) -> impl Iterator<Item = Result<RequestState>> {
    requests.iter().map(|&request| Operation::named(request)?.request_state())
}

/// The places of up to `most` requests that have finished, or `None` if none is active.
fn finished(requests: &[Handle], most: usize, blocking: Blocking) -> Result<Option<Vec<usize>>> {
    let instance = instance()?;
    loop {
        let parts =
            requests.iter().map(|&request| Operation::deciding_part(request)).collect::<Result<Vec<_>>>()?;
        let Some(first) = instance.first_finished(&parts, blocking == Blocking::Wait) else {
            return Ok(instance
                .engine(|engine| parts.iter().any(|&part| engine.is_active(part)))
                .then(Vec::new));
        };
        let mut finished = Vec::new();
        for (place, request_state) in (first..).zip(request_states(&requests[first..])) {
            finished.extend((request_state? == RequestState::Finished).then_some(place));
            if finished.len() == most {
                break;
            }
        }
        // A sendrecv may have finished only one of its halves.
        if !finished.is_empty() || blocking == Blocking::Test {
            return Ok(Some(finished));
        }
    }
}

/// Whether none is pending, after a turn of progress if need be.
fn are_over(requests: &[Handle]) -> Result<bool> {
    let look = || {
        request_states(requests).try_fold(true, |over, request_state| {
            request_state.map(|request_state| over && !matches!(request_state, RequestState::Pending(_)))
        })
    };
    if look()? {
        return Ok(true);
    }
    instance()?.progress();
    look()
}

/// Completes, or peeks at, the requests at `places`. If any has failed, each status gets its request's code.
fn complete_or_peek_each(
    requests: &mut [Handle],
    places: impl ExactSizeIterator<Item = usize>,
    statuses: Statuses,
    access: Access,
) -> Result<()> {
    let (count, mut failures) = (places.len(), Vec::new());
    for (index, place) in places.enumerate() {
        let (request, status) = (&mut requests[place], statuses.at(index));
        if !(access == Access::Complete && fast_path::complete_quickly(request, status))
            && let Err(failure) = complete_or_peek(request, status, access)
        {
            failures.push((index, place, failure));
        }
    }
    let Some((_, place, first)) = failures.first() else { return Ok(()) };
    (0..count).for_each(|index| statuses.at(index).update(|status| status.error = SUCCESS));
    failures
        .iter()
        .for_each(|(index, _, failure)| statuses.at(*index).update(|status| status.error = failure.code));
    Err(failure!(ERR_IN_STATUS, "request {place}: {}", first.detail)
        .handled_by(first.handler_owner.unwrap_or_default()))
}

fn test_one(request: &mut Handle, flag: Ref<c_int>, status: Statuses, access: Access) -> Result<()> {
    let over = are_over(&[*request])?;
    flag.set(over)?;
    if over { complete_or_peek(request, status, access) } else { Ok(()) }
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
    fn Wait(request: Ref<Handle>, status: Statuses) first (fast_path::wait(request, status)) {
        request.update(|request| complete_or_peek(request, status, Access::Complete))
    }

    fn Test(request: Ref<Handle>, flag: Ref<c_int>, status: Statuses) {
        request.update(|request| test_one(request, flag, status, Access::Complete))
    }

    fn Request_get_status(request: Handle, flag: Ref<c_int>, status: Statuses) {
        test_one(&mut { request }, flag, status, Access::Peek)
    }

    fn Waitall(count: c_int, requests: Array<Handle>, statuses: Statuses) {
        complete_or_peek_each(requests.write(count)?, 0..count as usize, statuses, Access::Complete)
    }

    fn Testall(count: c_int, requests: Array<Handle>, flag: Ref<c_int>, statuses: Statuses) {
        test_all(requests.write(count)?, flag, statuses, Access::Complete)
    }

    fn Request_get_status_all(count: c_int, requests: Array<Handle>, flag: Ref<c_int>, statuses: Statuses) {
        test_all(&mut requests.read(count)?.to_vec(), flag, statuses, Access::Peek)
    }

    fn Waitany(count: c_int, requests: Array<Handle>, index: Ref<c_int>, status: Statuses) {
        any(requests.write(count)?, (index, None), status, Access::Complete)
    }

    fn Testany(count: c_int, requests: Array<Handle>, index: Ref<c_int>, flag: Ref<c_int>, status: Statuses) {
        any(requests.write(count)?, (index, Some(flag)), status, Access::Complete)
    }

    fn Request_get_status_any(
        count: c_int, requests: Array<Handle>, index: Ref<c_int>, flag: Ref<c_int>, status: Statuses,
    ) {
        any(&mut requests.read(count)?.to_vec(), (index, Some(flag)), status, Access::Peek)
    }

    fn Waitsome(count: c_int, requests: Array<Handle>, done: Ref<c_int>, indices: Array<c_int>, statuses: Statuses) {
        some(requests.write(count)?, (done, indices), statuses, (Blocking::Wait, Access::Complete))
    }

    fn Testsome(count: c_int, requests: Array<Handle>, done: Ref<c_int>, indices: Array<c_int>, statuses: Statuses) {
        some(requests.write(count)?, (done, indices), statuses, (Blocking::Test, Access::Complete))
    }

    fn Request_get_status_some(
        count: c_int, requests: Array<Handle>, done: Ref<c_int>, indices: Array<c_int>, statuses: Statuses,
    ) {
        some(&mut requests.read(count)?.to_vec(), (done, indices), statuses, (Blocking::Test, Access::Peek))
    }
}
