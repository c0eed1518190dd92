//! Keyvals, and the attributes that a program caches on communicators, datatypes and windows.
//!
//! A callback may make any call, so none runs while the state is lent.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicI32, Ordering};

use crate::abi::*;
use crate::arguments::{AddressOut, Ref};
use crate::export::export;
use crate::failure::{Result, ensure, failure};
use crate::state::{FIRST_HANDLE, State, state};
use crate::{comm, error_codes};

type CopyFunction =
    unsafe extern "C" fn(Handle, c_int, *mut c_void, *mut c_void, *mut *mut c_void, *mut c_int) -> c_int;
type DeleteFunction = unsafe extern "C" fn(Handle, c_int, *mut c_void, *mut c_void) -> c_int;

aliases! {
    CopyFunction: MPI_Comm_copy_attr_function MPI_Type_copy_attr_function MPI_Win_copy_attr_function;
    DeleteFunction: MPI_Comm_delete_attr_function MPI_Type_delete_attr_function MPI_Win_delete_attr_function;
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Communicator,
    Datatype,
    Window,
}

#[derive(Clone, Copy)]
struct Keyval {
    key: c_int,
    kind: Kind,
    /// It may be the constant `MPI_DUP_FN`.
    copy: Option<CopyFunction>,
    delete: Option<DeleteFunction>,
    argument: *mut c_void,
}

/// It has its own copy of its keyval, which the program may free first.
#[derive(Clone, Copy)]
struct Attribute {
    keyval: Keyval,
    value: *mut c_void,
}

pub(crate) struct Attributes {
    keyvals: BTreeMap<c_int, Keyval>,
    /// No key is used twice.
    last_key: c_int,
    /// Each object's, in the order in which they were set.
    of: BTreeMap<(Kind, Handle), Vec<Attribute>>,
}

impl Attributes {
    pub(crate) const NONE: Self =
        Self { keyvals: BTreeMap::new(), last_key: FIRST_HANDLE as c_int, of: BTreeMap::new() };

    fn keyval(&self, kind: Kind, key: c_int) -> Result<Keyval> {
        let found = self.keyvals.get(&key).filter(|keyval| keyval.kind == kind);
        found.copied().ok_or_else(|| {
            failure!(ERR_KEYVAL, "{key} is no key that the program has made for this kind of object")
        })
    }

    fn all(&self, object: (Kind, Handle)) -> &[Attribute] {
        self.of.get(&object).map_or(&[], |attributes| attributes)
    }

    fn remove(&mut self, object: (Kind, Handle), key: c_int) {
        self.of.entry(object).or_default().retain(|attribute| attribute.keyval.key != key);
        if self.all(object).is_empty() {
            self.of.remove(&object);
        }
    }
}

impl State {
    /// An object's attribute with this key, or else the keyval.
    fn attribute(
        &self,
        object @ (kind, handle): (Kind, Handle),
        key: c_int,
    ) -> Result<(Keyval, Option<Attribute>)> {
        match kind {
            Kind::Communicator => self.comms.get(handle).map(drop)?,
            Kind::Datatype => self.types.get(handle).map(drop)?,
            Kind::Window => self.windows.get(handle).map(drop)?,
        }
        match self.attributes.all(object).iter().find(|attribute| attribute.keyval.key == key) {
            Some(&attribute) => Ok((attribute.keyval, Some(attribute))),
            None => Ok((self.attributes.keyval(kind, key)?, None)),
        }
    }
}

impl Attribute {
    /// It stays if its function fails.
    fn delete(self, object: (Kind, Handle)) -> Result<()> {
        let Keyval { key, delete, argument, .. } = self.keyval;
        // SAFETY: the program gave us the function for this.
        let code = delete.map_or(SUCCESS, |delete| unsafe { delete(object.1, key, self.value, argument) });
        ensure!(code == SUCCESS, code, "the delete function of key {key} failed");
        state(|state| state.attributes.remove(object, key));
        Ok(())
    }

    fn copy(self, object: Handle) -> Result<Option<Self>> {
        let Keyval { key, copy, argument, .. } = self.keyval;
        let Some(copy) = copy.filter(|&copy| copy as usize != DUP_FN) else { return Ok(copy.map(|_| self)) };
        let (mut value, mut is_copied) = (std::ptr::null_mut(), 0);
        // SAFETY: as above.
        let code = unsafe { copy(object, key, argument, self.value, &mut value, &mut is_copied) };
        ensure!(code == SUCCESS, code, "the copy function of key {key} failed");
        Ok((is_copied != 0).then_some(Self { value, ..self }))
    }

    fn add_to(self, object: (Kind, Handle)) {
        state(|state| state.attributes.of.entry(object).or_default().push(self));
    }
}

/// For a duplicate.
pub(crate) fn copy_all(kind: Kind, old: Handle, new: Handle) -> Result<()> {
    for attribute in state(|state| state.attributes.all((kind, old)).to_vec()) {
        attribute.copy(old)?.into_iter().for_each(|copy| copy.add_to((kind, new)));
    }
    Ok(())
}

/// Deletes them from the newest, until a function fails.
pub(crate) fn delete_all(kind: Kind, handle: Handle) -> Result<()> {
    while let Some(newest) = state(|state| state.attributes.all((kind, handle)).last().copied()) {
        newest.delete((kind, handle))?;
    }
    Ok(())
}

/// For an object that goes whatever its functions say.
pub(crate) fn discard_all(kind: Kind, handle: Handle) {
    while delete_all(kind, handle).is_err() {
        state(|state| state.attributes.of.get_mut(&(kind, handle)).and_then(Vec::pop));
    }
}

fn create(
    kind: Kind,
    (copy, delete): (Option<CopyFunction>, Option<DeleteFunction>),
    argument: *mut c_void,
) -> Result<c_int> {
    crate::instance::instance()?;
    state(|State { attributes, .. }| {
        let key = attributes
            .last_key
            .checked_add(1)
            .ok_or_else(|| failure!(ERR_OTHER, "there are no keys left"))?;
        attributes.last_key = key;
        attributes.keyvals.insert(key, Keyval { key, kind, copy, delete, argument });
        Ok(key)
    })
}

/// As on MPICH, a key that an attribute still has may be freed again.
fn free(kind: Kind, key: Ref<c_int>) -> Result<()> {
    state(|State { attributes, .. }| match attributes.keyval(kind, key.get()) {
        Ok(keyval) => Ok(_ = attributes.keyvals.remove(&keyval.key)),
        Err(_)
            if attributes
                .of
                .values()
                .flatten()
                .any(|Attribute { keyval, .. }| (keyval.kind, keyval.key) == (kind, key.get())) =>
        {
            Ok(())
        }
        Err(failure) => Err(failure),
    })?;
    key.set(KEYVAL_INVALID)
}

fn delete(object: (Kind, Handle), key: c_int) -> Result<Keyval> {
    let (keyval, old) = state(|state| state.attribute(object, key))?;
    old.map_or(Ok(()), |old| old.delete(object)).map(|()| keyval)
}

fn set(object: (Kind, Handle), key: c_int, value: *mut c_void) -> Result<()> {
    delete(object, key).map(|keyval| Attribute { keyval, value }.add_to(object))
}

fn get(object: (Kind, Handle), key: c_int) -> Result<Option<*mut c_void>> {
    Ok(state(|state| state.attribute(object, key))?.1.map(|attribute| attribute.value))
}

/// The program is given the address of a predefined attribute's value.
fn predefined(of: Handle, key: c_int) -> Result<Option<*mut c_void>> {
    static VALUES: [AtomicI32; 7] = [const { AtomicI32::new(0) }; 7];
    comm::endpoint(of)?;
    let found = match key {
        TAG_UB => comm::max_tag() as c_int,
        IO => ANY_SOURCE,
        HOST => PROC_NULL,
        WTIME_IS_GLOBAL => 0,
        LASTUSEDCODE => error_codes::last_code(),
        // A library that cannot spawn need not set the other two.
        _ => return Ok(None),
    };
    let place = &VALUES[(key - TAG_UB) as usize];
    place.store(found, Ordering::Relaxed);
    Ok(Some(place.as_ptr().cast()))
}

fn give(found: Option<*mut c_void>, value: AddressOut, flag: Ref<c_int>) -> Result<()> {
    found.map_or(Ok(()), |found| value.set(found)).and(flag.set(found.is_some()))
}

export! {
    fn Comm_create_keyval = Keyval_create(
        copy: Option<MPI_Comm_copy_attr_function>, delete: Option<MPI_Comm_delete_attr_function>, key: Ref<c_int>,
        argument: *mut c_void,
    ) {
        key.set(create(Kind::Communicator, (copy, delete), argument)?)
    }

    fn Comm_free_keyval = Keyval_free(key: Ref<c_int>) {
        free(Kind::Communicator, key)
    }

    fn Comm_set_attr = Attr_put(comm: MPI_Comm, key: c_int, value: *mut c_void) on comm {
        set((Kind::Communicator, comm), key, value)
    }

    fn Comm_get_attr = Attr_get(comm: MPI_Comm, key: c_int, value: AddressOut, flag: Ref<c_int>) on comm {
        let is_predefined = (TAG_UB..=UNIVERSE_SIZE).contains(&key);
        give(if is_predefined { predefined(comm, key)? } else { get((Kind::Communicator, comm), key)? }, value, flag)
    }

    fn Comm_delete_attr = Attr_delete(comm: MPI_Comm, key: c_int) on comm {
        delete((Kind::Communicator, comm), key).map(drop)
    }

    fn Type_create_keyval(
        copy: Option<MPI_Type_copy_attr_function>, delete: Option<MPI_Type_delete_attr_function>, key: Ref<c_int>,
        argument: *mut c_void,
    ) {
        key.set(create(Kind::Datatype, (copy, delete), argument)?)
    }

    fn Type_free_keyval(key: Ref<c_int>) {
        free(Kind::Datatype, key)
    }

    fn Type_set_attr(of: MPI_Datatype, key: c_int, value: *mut c_void) {
        set((Kind::Datatype, of), key, value)
    }

    fn Type_get_attr(of: MPI_Datatype, key: c_int, value: AddressOut, flag: Ref<c_int>) {
        give(get((Kind::Datatype, of), key)?, value, flag)
    }

    fn Type_delete_attr(of: MPI_Datatype, key: c_int) {
        delete((Kind::Datatype, of), key).map(drop)
    }

    fn Win_create_keyval(
        copy: Option<MPI_Win_copy_attr_function>, delete: Option<MPI_Win_delete_attr_function>, key: Ref<c_int>,
        argument: *mut c_void,
    ) {
        key.set(create(Kind::Window, (copy, delete), argument)?)
    }

    fn Win_free_keyval(key: Ref<c_int>) {
        free(Kind::Window, key)
    }

    fn Win_set_attr(win: MPI_Win, key: c_int, value: *mut c_void) on win {
        set((Kind::Window, win), key, value)
    }

    fn Win_get_attr(win: MPI_Win, key: c_int, value: AddressOut, flag: Ref<c_int>) on win {
        let predefined = state(|state| state.windows.get(win).map(|window| window.predefined(key)))?;
        give(if predefined.is_some() { predefined } else { get((Kind::Window, win), key)? }, value, flag)
    }

    fn Win_delete_attr(win: MPI_Win, key: c_int) on win {
        delete((Kind::Window, win), key).map(drop)
    }
}
