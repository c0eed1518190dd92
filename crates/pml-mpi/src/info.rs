//! Info objects. They work at any time, so they have a table and a lock of their own.

use std::ffi::{c_char, c_int};
use std::os::unix::ffi::OsStringExt;
use std::str::FromStr;
use std::sync::{Mutex, MutexGuard, PoisonError};

use slab::Slab;

use crate::abi::*;
use crate::arguments::{Array, Ref, Text};
use crate::export::export;
use crate::failure::{Failure, Result, ensure, failure};
use crate::lifecycle;
use crate::state::FIRST_HANDLE;

pub(crate) const THREAD_LEVELS: [(c_int, &str); 4] = [
    (THREAD_SINGLE, "MPI_THREAD_SINGLE"),
    (THREAD_FUNNELED, "MPI_THREAD_FUNNELED"),
    (THREAD_SERIALIZED, "MPI_THREAD_SERIALIZED"),
    (THREAD_MULTIPLE, "MPI_THREAD_MULTIPLE"),
];

/// The kinds of memory that the library takes, as every object's info has them.
pub(crate) const MEMORY_KINDS: (&str, &str) = ("mpi_memory_alloc_kinds", "mpi,system");

/// Keys and their values, in the order in which the keys came.
#[derive(Clone, Default)]
pub(crate) struct Info(Vec<(Vec<u8>, Vec<u8>)>);

fn infos() -> MutexGuard<'static, Slab<Info>> {
    static INFOS: Mutex<Slab<Info>> = Mutex::new(Slab::new());
    INFOS.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Info {
    pub(crate) fn of(pairs: impl IntoIterator<Item = (&'static str, impl Into<Vec<u8>>)>) -> Self {
        Self(pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect())
    }

    pub(crate) fn get(&self, key: impl AsRef<[u8]>) -> Option<&[u8]> {
        self.0.iter().find(|(known, _)| known == key.as_ref()).map(|(_, value)| &value[..])
    }

    /// A hint that makes no sense is no hint.
    pub(crate) fn parse<T: FromStr>(&self, key: &str) -> Option<T> {
        str::from_utf8(self.get(key)?).ok()?.trim().parse().ok()
    }

    pub(crate) fn set(&mut self, key: impl AsRef<[u8]>, value: impl Into<Vec<u8>>) {
        match self.0.iter_mut().find(|(known, _)| known == key.as_ref()) {
            Some((_, old)) => *old = value.into(),
            None => self.0.push((key.as_ref().into(), value.into())),
        }
    }

    pub(crate) fn set_thread_level(&mut self, level: c_int) {
        THREAD_LEVELS
            .iter()
            .filter(|&&(known, _)| known == level)
            .for_each(|&(_, name)| self.set("thread_level", name));
    }

    pub(crate) fn publish(self, handle: Ref<Handle>) -> Result<()> {
        handle.set(Handle(FIRST_HANDLE + infos().insert(self)))
    }

    /// How this process was started, as far as it knows without the launcher.
    fn of_process() -> Self {
        let (mut arguments, system) =
            (std::env::args_os().map(OsStringExt::into_vec), rustix::system::uname());
        let pairs = [
            ("command", arguments.next()),
            ("argv", arguments.reduce(|before, next| [before, next].join(&b' '))),
            ("host", Some(system.nodename().to_bytes().into())),
            ("arch", Some(system.machine().to_bytes().into())),
            ("wdir", std::env::current_dir().ok().map(|folder| folder.into_os_string().into_vec())),
            (MEMORY_KINDS.0, Some(MEMORY_KINDS.1.into())),
        ];
        Self::of(
            pairs
                .into_iter()
                .filter_map(|(key, value)| Some((key, value.filter(|value| value.len() < MAX_INFO_VAL)?))),
        )
    }

    /// `MPI_INFO_ENV`.
    fn environment() -> Self {
        let mut info = Self::of_process();
        lifecycle::started().inspect(|started| info.set("maxprocs", started.size.to_string()));
        lifecycle::world_level().inspect(|&level| info.set_thread_level(level));
        info
    }
}

fn refuse(handle: Handle) -> Box<Failure> {
    match handle {
        INFO_ENV => failure!(ERR_INFO, "MPI_INFO_ENV cannot be changed or freed"),
        _ => failure!(ERR_INFO, "{:#x} is no info object, or one that has been freed", handle.0),
    }
}

fn change<R>(handle: Handle, action: impl FnOnce(&mut Info) -> R) -> Result<R> {
    infos().get_mut(handle.0.wrapping_sub(FIRST_HANDLE)).map(action).ok_or_else(|| refuse(handle))
}

fn read<R>(handle: Handle, question: impl FnOnce(&Info) -> R) -> Result<R> {
    if handle == INFO_ENV {
        Ok(question(&Info::environment()))
    } else {
        change(handle, |info| question(info))
    }
}

/// What a call is given as its hints.
pub(crate) fn hints(handle: Handle) -> Result<Info> {
    if handle == INFO_NULL { Ok(Info::default()) } else { read(handle, Info::clone) }
}

fn checked(key: &Text) -> Result<&[u8]> {
    let len = key.bytes().len();
    ensure!(
        (1..MAX_INFO_KEY).contains(&len),
        ERR_INFO_KEY,
        "a key has {len} bytes, and must have from 1 to {}",
        MAX_INFO_KEY - 1
    );
    Ok(key.bytes())
}

/// Sets the `flag`, and has `give` deal with the key's value if there is one.
fn look_up(info: Handle, key: Text, flag: Ref<c_int>, give: impl FnOnce(&[u8]) -> Result<()>) -> Result<()> {
    let key = checked(&key)?;
    read(info, |info| flag.set(info.get(key).is_some()).and(info.get(key).map_or(Ok(()), give)))?
}

export! {
    fn Info_create(new: Ref<MPI_Info>) {
        Info::default().publish(new)
    }

    fn Info_create_env(_argc: c_int, _argv: *mut *mut c_char, new: Ref<MPI_Info>) {
        Info::of_process().publish(new)
    }

    fn Info_dup(info: MPI_Info, new: Ref<MPI_Info>) {
        read(info, Info::clone)?.publish(new)
    }

    fn Info_free(info: Ref<MPI_Info>) {
        infos().try_remove(info.get().0.wrapping_sub(FIRST_HANDLE)).ok_or_else(|| refuse(info.get()))?;
        info.set(INFO_NULL)
    }

    fn Info_set(info: MPI_Info, key: Text, value: Text) {
        let (key, value) = (checked(&key)?, value.bytes());
        ensure!(value.len() <= MAX_INFO_VAL, ERR_INFO_VALUE, "a value has {} bytes, and the most is {MAX_INFO_VAL}", value.len());
        change(info, |info| info.set(key, value))
    }

    fn Info_delete(info: MPI_Info, key: Text) {
        let key = checked(&key)?;
        let deleted = change(info, |info| info.0.extract_if(.., |(known, _)| known == key).count())?;
        ensure!(deleted > 0, ERR_INFO_NOKEY, "there is no key {}", key.escape_ascii());
        Ok(())
    }

    fn Info_get_string(info: MPI_Info, key: Text, room: Ref<c_int>, value: Array<c_char>, flag: Ref<c_int>) {
        look_up(info, key, flag, |found| value.offer_text(found, room))
    }

    fn Info_get(info: MPI_Info, key: Text, len: c_int, value: Ref<c_char>, flag: Ref<c_int>) {
        ensure!(len >= 0, ERR_ARG, "the length {len} is negative");
        look_up(info, key, flag, |found| Ok(_ = value.put_text(found, len as usize + 1)))
    }

    fn Info_get_valuelen(info: MPI_Info, key: Text, len: Ref<c_int>, flag: Ref<c_int>) {
        look_up(info, key, flag, |found| len.set(found.len() as c_int))
    }

    fn Info_get_nkeys(info: MPI_Info, count: Ref<c_int>) {
        count.set(read(info, |info| info.0.len() as c_int)?)
    }

    fn Info_get_nthkey(info: MPI_Info, place: c_int, key: Ref<c_char>) {
        let found = read(info, |info| info.0.get(place as usize).map(|(found, _)| _ = key.put_text(found, MAX_INFO_KEY)))?;
        found.ok_or_else(|| failure!(ERR_ARG, "there is no key number {place}"))
    }
}
