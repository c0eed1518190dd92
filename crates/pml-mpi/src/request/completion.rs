//! Waiting for, testing and looking at one, all, any or some of a list of requests.

use std::ffi::c_int;

use super::{Operation, Standing, Taking, conclude};
use crate::abi::*;
use crate::arguments::{Array, Ref, Statuses};
use crate::export::export;
use crate::failure::{Result, failure};
use crate::instance::instance;
use crate::short;

#[derive(Clone, Copy, PartialEq)]
enum Patience {
    /// One turn of progress.
    Test,
    Wait,
}

fn standings(requests: &[Handle]) -> impl Iterator<Item = Result<Standing>> {
    requests.iter().map(|&request| Operation::named(request)?.standing())
}

/// The places of up to `most` requests that have finished, or `None` if none is active.
fn finished(requests: &[Handle], most: usize, patience: Patience) -> Result<Option<Vec<usize>>> {
    let instance = instance()?;
    // A call for some must see all that can finish now, or one busy sender could starve the others.
    let mut has_turned = most > 1;
    if has_turned {
        instance.progress();
    }
    loop {
        let (mut finished, mut pending) = (Vec::new(), Vec::new());
        for (place, standing) in standings(requests).enumerate() {
            match standing? {
                Standing::Finished => finished.push(place),
                Standing::Pending(part) => pending.push(part),
                Standing::Inactive => {}
            }
            if finished.len() == most {
                break;
            }
        }
        match patience {
            _ if !finished.is_empty() => return Ok(Some(finished)),
            _ if pending.is_empty() => return Ok(None),
            Patience::Wait => instance.wait_for_any(&pending),
            Patience::Test if std::mem::replace(&mut has_turned, true) => return Ok(Some(finished)),
            Patience::Test => instance.progress(),
        }
    }
}

/// Whether none is pending, after a turn of progress if need be.
fn are_over(requests: &[Handle]) -> Result<bool> {
    let look = || {
        standings(requests).try_fold(true, |over, standing| {
            standing.map(|standing| over && !matches!(standing, Standing::Pending(_)))
        })
    };
    if look()? {
        return Ok(true);
    }
    instance()?.progress();
    look()
}

/// Concludes the requests at `places`. If any has failed, each status gets its request's code.
fn conclude_each(
    requests: &mut [Handle],
    places: impl ExactSizeIterator<Item = usize>,
    statuses: Statuses,
    taking: Taking,
) -> Result<()> {
    let (count, mut failures) = (places.len(), Vec::new());
    for (index, place) in places.enumerate() {
        let (request, status) = (&mut requests[place], statuses.at(index));
        if !(taking == Taking::Complete && short::complete_quickly(request, status))
            && let Err(failure) = conclude(request, status, taking)
        {
            failures.push((index, place, failure));
        }
    }
    let Some((_, place, first)) = failures.first() else { return Ok(()) };
    (0..count).for_each(|index| statuses.at(index).update(|status| status.error = SUCCESS));
    failures
        .iter()
        .for_each(|(index, _, failure)| statuses.at(*index).update(|status| status.error = failure.code));
    Err(failure!(ERR_IN_STATUS, "request {place}: {}", first.detail).blaming(first.blame.unwrap_or_default()))
}

fn test_one(request: &mut Handle, flag: Ref<c_int>, status: Statuses, taking: Taking) -> Result<()> {
    let over = are_over(&[*request])?;
    flag.set(over)?;
    if over { conclude(request, status, taking) } else { Ok(()) }
}

fn test_all(requests: &mut [Handle], flag: Ref<c_int>, statuses: Statuses, taking: Taking) -> Result<()> {
    let over = are_over(requests)?;
    flag.set(over)?;
    conclude_each(requests, 0..if over { requests.len() } else { 0 }, statuses, taking)
}

fn any(
    requests: &mut [Handle],
    (index, flag): (Ref<c_int>, Option<Ref<c_int>>),
    status: Statuses,
    taking: Taking,
) -> Result<()> {
    let found = finished(requests, 1, if flag.is_some() { Patience::Test } else { Patience::Wait })?;
    flag.map_or(Ok(()), |flag| flag.set(found.as_ref().is_none_or(|places| !places.is_empty())))?;
    index.set(UNDEFINED)?;
    match found.as_deref() {
        None => conclude(&mut { REQUEST_NULL }, status, taking),
        Some(&[place, ..]) => index.set(place as c_int).and(conclude(&mut requests[place], status, taking)),
        Some([]) => Ok(()),
    }
}

fn some(
    requests: &mut [Handle],
    (count, indices): (Ref<c_int>, Array<c_int>),
    statuses: Statuses,
    (patience, taking): (Patience, Taking),
) -> Result<()> {
    let indices = indices.write(requests.len() as Wide)?;
    let Some(places) = finished(requests, usize::MAX, patience)? else { return count.set(UNDEFINED) };
    count.set(places.len() as c_int)?;
    indices.iter_mut().zip(&places).for_each(|(index, &place)| *index = place as c_int);
    conclude_each(requests, places.into_iter(), statuses, taking)
}

export! {
    fn Wait(request: Ref<Handle>, status: Statuses) first (short::wait(request, status)) {
        request.update(|request| conclude(request, status, Taking::Complete))
    }

    fn Test(request: Ref<Handle>, flag: Ref<c_int>, status: Statuses) {
        request.update(|request| test_one(request, flag, status, Taking::Complete))
    }

    fn Request_get_status(request: Handle, flag: Ref<c_int>, status: Statuses) {
        test_one(&mut { request }, flag, status, Taking::Look)
    }

    fn Waitall(count: c_int, requests: Array<Handle>, statuses: Statuses) {
        conclude_each(requests.write(count)?, 0..count as usize, statuses, Taking::Complete)
    }

    fn Testall(count: c_int, requests: Array<Handle>, flag: Ref<c_int>, statuses: Statuses) {
        test_all(requests.write(count)?, flag, statuses, Taking::Complete)
    }

    fn Request_get_status_all(count: c_int, requests: Array<Handle>, flag: Ref<c_int>, statuses: Statuses) {
        test_all(&mut requests.read(count)?.to_vec(), flag, statuses, Taking::Look)
    }

    fn Waitany(count: c_int, requests: Array<Handle>, index: Ref<c_int>, status: Statuses) {
        any(requests.write(count)?, (index, None), status, Taking::Complete)
    }

    fn Testany(count: c_int, requests: Array<Handle>, index: Ref<c_int>, flag: Ref<c_int>, status: Statuses) {
        any(requests.write(count)?, (index, Some(flag)), status, Taking::Complete)
    }

    fn Request_get_status_any(
        count: c_int, requests: Array<Handle>, index: Ref<c_int>, flag: Ref<c_int>, status: Statuses,
    ) {
        any(&mut requests.read(count)?.to_vec(), (index, Some(flag)), status, Taking::Look)
    }

    fn Waitsome(count: c_int, requests: Array<Handle>, done: Ref<c_int>, indices: Array<c_int>, statuses: Statuses) {
        some(requests.write(count)?, (done, indices), statuses, (Patience::Wait, Taking::Complete))
    }

    fn Testsome(count: c_int, requests: Array<Handle>, done: Ref<c_int>, indices: Array<c_int>, statuses: Statuses) {
        some(requests.write(count)?, (done, indices), statuses, (Patience::Test, Taking::Complete))
    }

    fn Request_get_status_some(
        count: c_int, requests: Array<Handle>, done: Ref<c_int>, indices: Array<c_int>, statuses: Statuses,
    ) {
        some(&mut requests.read(count)?.to_vec(), (done, indices), statuses, (Patience::Test, Taking::Look))
    }
}
