//! The rows that go through the C library. An error there ends the process.

use std::ffi::c_int;
use std::ptr::null_mut;

use libloading::Library;

use crate::abi::{
    ANY_SOURCE, COMM_NULL, COMM_WORLD, Handle, REQUEST_NULL, SUM, Status, THREAD_MULTIPLE, THREAD_SINGLE,
};
use crate::{Result, count, count_parts};

const BYTE: Handle = Handle(0x247);
const INT64: Handle = Handle(0x258);

const TAG: c_int = 7;
const IGNORE: *mut Status = null_mut();

macro_rules! functions {
    ($($name:ident($($argument:ty),*);)*) => {
        #[expect(non_snake_case, reason = "they are the standard's names")]
        struct Mpi {
            $($name: unsafe extern "C" fn($($argument),*) -> c_int,)*
        }

        impl Mpi {
            fn start(path: &str, level: c_int) -> Result<Self> {
                // SAFETY: these are the standard's signatures, and the library stays loaded.
                unsafe {
                    let library = Box::leak(Box::new(Library::new(path)?));
                    let mpi = Self { $($name: *library.get(concat!("MPI_", stringify!($name)).as_bytes())?,)* };
                    (mpi.Init_thread)(0, 0, level, &mut 0);
                    Ok(mpi)
                }
            }
        }
    };
}

functions! {
    Init_thread(usize, usize, c_int, *mut c_int);
    Finalize();
    Send(*const u64, c_int, Handle, c_int, c_int, Handle);
    Ssend(*const u64, c_int, Handle, c_int, c_int, Handle);
    Isend(*const u64, c_int, Handle, c_int, c_int, Handle, *mut Handle);
    Send_init(*const u64, c_int, Handle, c_int, c_int, Handle, *mut Handle);
    Recv(*mut u64, c_int, Handle, c_int, c_int, Handle, *mut Status);
    Irecv(*mut u64, c_int, Handle, c_int, c_int, Handle, *mut Handle);
    Recv_init(*mut u64, c_int, Handle, c_int, c_int, Handle, *mut Handle);
    Sendrecv(*const u64, c_int, Handle, c_int, c_int, *mut u64, c_int, Handle, c_int, c_int, Handle, *mut Status);
    Mprobe(c_int, c_int, Handle, *mut Handle, *mut Status);
    Mrecv(*mut u64, c_int, Handle, *mut Handle, *mut Status);
    Startall(c_int, *mut Handle);
    Wait(*mut Handle, *mut Status);
    Test(*mut Handle, *mut c_int, *mut Status);
    Waitall(c_int, *mut Handle, *mut Status);
    Waitany(c_int, *mut Handle, *mut c_int, *mut Status);
    Request_free(*mut Handle);
    Type_contiguous(c_int, Handle, *mut Handle);
    Type_commit(*mut Handle);
    Allreduce(*const u64, *mut u64, c_int, Handle, Handle, Handle);
    Comm_dup(Handle, *mut Handle);
    Comm_free(*mut Handle);
}

/// Counts a `round` that sends the first of `words` to the second, and checks that it did.
fn count_message(row: &str, words: *mut [u64; 2], mut round: impl FnMut()) {
    count(row, || {
        // SAFETY: no operation is under way between two rounds.
        unsafe {
            (*words)[0] += 1;
            round();
            if (*words)[0] == (*words)[1] { Ok(()) } else { Err("the message has not arrived".into()) }
        }
    });
}

/// # Safety
///
/// `words` must be live.
#[inline(always)]
unsafe fn posted(mpi: &Mpi, words: *mut [u64; 2], (count, of): (c_int, Handle), source: c_int) {
    let mut request = REQUEST_NULL;
    // SAFETY: the caller's promise, and both have finished by the end.
    unsafe {
        (mpi.Irecv)(&raw mut (*words)[1], count, of, source, TAG, COMM_WORLD, &mut request);
        (mpi.Send)(words.cast(), count, of, 0, TAG, COMM_WORLD);
        (mpi.Wait)(&mut request, IGNORE);
    }
}

pub(crate) fn play(path: &str) -> Result {
    let (mpi, mut words, mut requests) = (Mpi::start(path, THREAD_SINGLE)?, [0; 2], [REQUEST_NULL; 2]);
    let (words, requests) = (&raw mut words, requests.as_mut_ptr());
    // SAFETY: every round completes what it starts, on memory that outlives it.
    unsafe {
        let (sent, received) = (&raw const (*words)[0], &raw mut (*words)[1]);
        let irecv = || (mpi.Irecv)(received, 8, BYTE, 0, TAG, COMM_WORLD, requests);
        let isend = || (mpi.Isend)(sent, 8, BYTE, 0, TAG, COMM_WORLD, requests.add(1));
        count_message("C: Irecv, Send, Wait", words, || posted(&mpi, words, (8, BYTE), 0));
        count_message("C: the same from any source", words, || posted(&mpi, words, (8, BYTE), ANY_SOURCE));
        let mut derived = BYTE;
        (mpi.Type_contiguous)(8, BYTE, &mut derived);
        (mpi.Type_commit)(&mut derived);
        count_message("C: the same with a derived datatype", words, || posted(&mpi, words, (1, derived), 0));
        count_message("C: Irecv, Isend, Waitall", words, || {
            irecv();
            isend();
            (mpi.Waitall)(2, requests, IGNORE);
        });
        count_message("C: Test in place of Wait", words, || {
            let mut is_done = 0;
            irecv();
            (mpi.Send)(sent, 8, BYTE, 0, TAG, COMM_WORLD);
            while is_done == 0 {
                (mpi.Test)(requests, &mut is_done, IGNORE);
            }
        });
        count_message("C: unexpected", words, || {
            isend();
            (mpi.Recv)(received, 8, BYTE, 0, TAG, COMM_WORLD, IGNORE);
            (mpi.Wait)(requests.add(1), IGNORE);
        });
        count_message("C: Sendrecv", words, || {
            (mpi.Sendrecv)(sent, 8, BYTE, 0, TAG, received, 8, BYTE, 0, TAG, COMM_WORLD, IGNORE);
        });
        count_message("C: Ssend", words, || {
            irecv();
            (mpi.Ssend)(sent, 8, BYTE, 0, TAG, COMM_WORLD);
            (mpi.Wait)(requests, IGNORE);
        });
        count_message("C: Mprobe, Mrecv", words, || {
            let mut message = REQUEST_NULL;
            isend();
            (mpi.Mprobe)(0, TAG, COMM_WORLD, &mut message, IGNORE);
            (mpi.Mrecv)(received, 8, BYTE, &mut message, IGNORE);
            (mpi.Wait)(requests.add(1), IGNORE);
        });
        (mpi.Recv_init)(received, 8, BYTE, 0, TAG, COMM_WORLD, requests);
        (mpi.Send_init)(sent, 8, BYTE, 0, TAG, COMM_WORLD, requests.add(1));
        count_message("C: persistent", words, || {
            (mpi.Startall)(2, requests);
            (mpi.Waitall)(2, requests, IGNORE);
        });
        (mpi.Request_free)(requests);
        (mpi.Request_free)(requests.add(1));

        count_message("C: Allreduce on one rank", words, || {
            _ = (mpi.Allreduce)(sent, received, 1, INT64, SUM, COMM_WORLD)
        });
        free_communicators(&mpi, "C: Comm_dup, Comm_free");
        wait_for_any(&mpi);
        let mut others = [COMM_NULL; 1000];
        others.iter_mut().for_each(|other| _ = (mpi.Comm_dup)(COMM_WORLD, other));
        others.iter_mut().step_by(2).for_each(|other| _ = (mpi.Comm_free)(other));
        free_communicators(&mpi, "C: the same after 1,000 others and 2,000 requests");
        (mpi.Finalize)();
    }
    Ok(())
}

fn free_communicators(mpi: &Mpi, row: &str) {
    count_parts(row, 200, 1, || {
        let mut comm = COMM_NULL;
        // SAFETY: the handle is ours.
        unsafe {
            (mpi.Comm_dup)(COMM_WORLD, &mut comm);
            (mpi.Comm_free)(&mut comm);
        }
        Ok(())
    });
}

/// The request that finishes is the last, so each call looks at them all.
fn wait_for_any(mpi: &Mpi) {
    const PENDING: c_int = 2000;
    let mut requests = [REQUEST_NULL; PENDING as usize];
    // SAFETY: the messages are empty, and every request is completed.
    unsafe {
        let irecv =
            |tag: c_int, request: &mut Handle| (mpi.Irecv)(null_mut(), 0, BYTE, 0, tag, COMM_WORLD, request);
        let send = |tag: c_int| (mpi.Send)(null_mut(), 0, BYTE, 0, tag, COMM_WORLD);
        (0..).zip(&mut requests).for_each(|(tag, request)| _ = irecv(tag, request));
        count_parts("C: Waitany, for each pending request", 100, PENDING as u32, || {
            let mut place = 0;
            send(PENDING - 1);
            (mpi.Waitany)(PENDING, requests.as_mut_ptr(), &mut place, IGNORE);
            irecv(place, &mut requests[place as usize]);
            Ok(())
        });
        (0..PENDING).for_each(|tag| _ = send(tag));
        (mpi.Waitall)(PENDING, requests.as_mut_ptr(), IGNORE);
    }
}

pub(crate) fn play_with_threads(path: &str) -> Result {
    let (mpi, mut words) = (Mpi::start(path, THREAD_MULTIPLE)?, [0; 2]);
    let words = &raw mut words;
    // SAFETY: the words outlive the rounds.
    unsafe {
        count_message("C: MPI_THREAD_MULTIPLE, one thread", words, || posted(&mpi, words, (8, BYTE), 0));
        (mpi.Finalize)();
    }
    Ok(())
}
