//! Mapped regions of ours, and unpacked keys to our peers'.
//!
//! A key on the wire is the region's address and length, and then UCP's packed key.

use std::ptr::null_mut;

use pml_core::backend::{Key, Registration};
use pml_core::{Error, Result};
use slab::Slab;
use ucx_sys::*;

use crate::library::{Owned, check};

/// A handle of `ucp_mem_map`'s. It must be dropped before its context.
struct Mapping {
    ucp: &'static Ucp,
    context: ucp_context_h,
    handle: ucp_mem_h,
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: both handles are live, and this is the mapping's one owner.
        unsafe { self.ucp.ucp_mem_unmap(self.context, self.handle) };
    }
}

struct Remote {
    address: u64,
    key: Owned<ucp_rkey>,
    /// Where the key has mapped it here, if it is shared memory. Otherwise null.
    mapped: *mut [u8],
}

/// A place in a peer's region.
pub(crate) enum Place {
    /// UCX 1.22 would copy a long transfer through the kernel even so, at half the speed.
    Mapped(*mut u8),
    Keyed(u64, ucp_rkey_h),
}

/// It must be dropped before its worker.
#[derive(Default)]
pub(crate) struct Memory {
    remotes: Slab<Remote>,
    mappings: Slab<Mapping>,
}

impl Memory {
    /// Memory that UCP allocates is shared memory, which peers on this host copy to and from directly.
    ///
    /// # Safety
    ///
    /// `context` must be live, and any memory that is given must last until it is unmapped.
    pub(crate) unsafe fn map(
        &mut self,
        ucp: &'static Ucp,
        context: ucp_context_h,
        start: Option<*mut u8>,
        len: usize,
    ) -> Result<Registration> {
        let host = rustix::system::sysinfo();
        // UCP would find out by filling a file in /dev/shm, which outlives a process that is killed for it.
        if start.is_none() && len as u64 > host.totalram * u64::from(host.mem_unit) {
            return Err(Error::OutOfMemory(len));
        }
        // UCP's handle for no memory is a dummy, whose address cannot be asked for.
        let given = start.filter(|_| len > 0);
        let parameters = ucp_mem_map_params_t {
            field_mask: (UCP_MEM_MAP_PARAM_FIELD_ADDRESS
                | UCP_MEM_MAP_PARAM_FIELD_LENGTH
                | UCP_MEM_MAP_PARAM_FIELD_FLAGS)
                .into(),
            address: given.unwrap_or(null_mut()).cast(),
            length: len.max(1),
            flags: if given.is_none() { UCP_MEM_MAP_ALLOCATE } else { 0 },
            ..Default::default()
        };
        let mut mapped =
            ucp_mem_attr_t { field_mask: UCP_MEM_ATTR_FIELD_ADDRESS.into(), ..Default::default() };
        let (mut handle, mut packed, mut packed_len) = (null_mut(), null_mut(), 0);
        // SAFETY: the caller's promise. The packed key is `packed_len` bytes until it is released.
        unsafe {
            match ucp.ucp_mem_map(context, &parameters, &mut handle) {
                UCS_ERR_NO_MEMORY => return Err(Error::OutOfMemory(len)),
                status => check(ucp, "register memory", status)?,
            }
            let mapping = Mapping { ucp, context, handle };
            check(ucp, "describe a region", ucp.ucp_mem_query(handle, &mut mapped))?;
            check(ucp, "pack a key", ucp.ucp_rkey_pack(context, handle, &mut packed, &mut packed_len))?;
            let start = given.unwrap_or(mapped.address.cast());
            let key = [
                bytemuck::bytes_of(&[start as u64, len as u64]),
                std::slice::from_raw_parts(packed.cast(), packed_len),
            ]
            .concat();
            ucp.ucp_rkey_buffer_release(packed);
            let mut registration = Registration::new(Key(self.mappings.insert(mapping) as u64), start, key);
            registration.is_mappable = given.is_none();
            Ok(registration)
        }
    }

    pub(crate) fn unmap(&mut self, Key(region): Key) {
        self.mappings.remove(region as usize);
    }

    /// # Safety
    ///
    /// `endpoint` must be live, and `key` must be what `map` gave its peer for a region that still is.
    pub(crate) unsafe fn unpack(&mut self, ucp: &Ucp, endpoint: ucp_ep_h, key: &[u8]) -> Result<Key> {
        let (range, packed) =
            key.split_first_chunk::<16>().ok_or(Error::Descriptor("its key is not UCX's"))?;
        // SAFETY: the caller's promise.
        let unpacked = Owned::new(ucp, "unpack a key", ucp.ucp_rkey_destroy, |unpacked| unsafe {
            ucp.ucp_ep_rkey_unpack(endpoint, packed.as_ptr().cast(), unpacked)
        })?;
        let ([address, len], mut mapped): ([u64; 2], _) = (bytemuck::cast(*range), null_mut());
        // SAFETY: the key is live, and the address is its region's.
        let is_mapped = unsafe { ucp.ucp_rkey_ptr(unpacked.0, address, &mut mapped) } == UCS_OK;
        let mapped = std::ptr::slice_from_raw_parts_mut(
            if is_mapped { mapped.cast() } else { null_mut() },
            len as usize,
        );
        Ok(Key(self.remotes.insert(Remote { address, key: unpacked, mapped }) as u64))
    }

    pub(crate) fn forget(&mut self, Key(key): Key) {
        self.remotes.remove(key as usize);
    }

    pub(crate) fn locate(&self, key: Key, offset: usize) -> Place {
        self.mapped(key).map_or_else(
            || {
                let (address, key) = self.keyed(key, offset);
                Place::Keyed(address, key)
            },
            |memory| Place::Mapped(memory.cast::<u8>().wrapping_add(offset)),
        )
    }

    #[inline]
    pub(crate) fn mapped(&self, Key(key): Key) -> Option<*mut [u8]> {
        Some(self.remotes[key as usize].mapped).filter(|memory| !memory.is_null())
    }

    pub(crate) fn keyed(&self, Key(key): Key, offset: usize) -> (u64, ucp_rkey_h) {
        let Remote { address, key, .. } = &self.remotes[key as usize];
        (address + offset as u64, key.0)
    }
}
