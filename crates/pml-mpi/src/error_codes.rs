//! Error classes, codes and strings.
//!
//! A function returns its error's class as the code, so that programs may compare either. The string
//! for that code has the cause, until the thread's next error.

use std::cell::Cell;
use std::ffi::{c_char, c_int};
use std::io::Write;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::abi::*;
use crate::arguments::{Ref, Text};
use crate::export::export;
use crate::failure::{Result, ensure, failure};

/// The class and the string of each code above `MPI_ERR_LASTCODE`. Any thread may use them at any time.
struct Added(Vec<Option<(c_int, Vec<u8>)>>);

fn added() -> MutexGuard<'static, Added> {
    static ADDED: Mutex<Added> = Mutex::new(Added(Vec::new()));
    ADDED.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn last_code() -> c_int {
    added().last_code()
}

/// What the standard calls one of its own.
pub(crate) fn name(code: c_int) -> Option<String> {
    let is_error = |name: &str| name == "SUCCESS" || name.starts_with("ERR_") || name.starts_with("T_ERR_");
    CONSTANTS
        .iter()
        .find(|&&(_, name, value)| value == code.into() && is_error(name))
        .map(|(_, name, _)| format!("MPI_{name}"))
        .or_else(|| {
            crate::comm::EXTRA_CLASSES
                .iter()
                .find(|&&(_, class)| class == code)
                .map(|(name, _)| format!("MPIX_{name}"))
        })
}

impl Added {
    fn last_code(&self) -> c_int {
        ERR_LASTCODE + self.0.len() as c_int
    }

    fn get(&mut self, code: c_int) -> Result<&mut (c_int, Vec<u8>)> {
        let index = usize::try_from(code.saturating_sub(ERR_LASTCODE + 1)).ok();
        index
            .and_then(|index| self.0.get_mut(index)?.as_mut())
            .ok_or_else(|| failure!(ERR_ARG, "{code} is no error code that has been added"))
    }

    /// A code's class and string.
    fn describe(&mut self, code: c_int) -> Result<(c_int, Vec<u8>)> {
        name(code).map_or_else(|| self.get(code).cloned(), |name| Ok((code, name.into())))
    }

    fn add(&mut self, class: c_int) -> c_int {
        self.0.push(Some((class, Vec::new())));
        self.last_code()
    }

    fn remove(&mut self, code: c_int, is_class: bool) -> Result<()> {
        let (class, string) = self.get(code)?;
        ensure!(
            (*class == code) == is_class,
            ERR_ARG,
            "{code} is {}",
            if is_class { "a code, and no class" } else { "a class" }
        );
        ensure!(string.is_empty(), ERR_ARG, "{code} still has its string");
        ensure!(
            self.0.iter().flatten().filter(|(class, _)| *class == code).count() <= 1,
            ERR_ARG,
            "the class {code} still has codes"
        );
        self.0[(code - ERR_LASTCODE - 1) as usize] = None;
        while self.0.pop_if(|last| last.is_none()).is_some() {}
        Ok(())
    }
}

thread_local! {
    /// The code of the thread's last error, and its function and cause, padded with NULs. It has no destructor,
    /// and so still works in an exit handler.
    static LAST: Cell<(c_int, [u8; MAX_ERROR_STRING])> = const { Cell::new((-1, [0; MAX_ERROR_STRING])) };
}

pub(crate) fn remember(code: c_int, function: &str, detail: &str) {
    let mut cause = [0; MAX_ERROR_STRING];
    // An error only says that it has been cut short.
    let _ = write!(&mut cause[..], "{function}: {detail}");
    LAST.set((code, cause));
}

export! {
    fn Error_class(code: c_int, class: Ref<c_int>) {
        class.set(added().describe(code)?.0)
    }

    fn Error_string(code: c_int, string: Ref<c_char>, len: Ref<c_int>) {
        let ((_, mut text), (last, cause)) = (added().describe(code)?, LAST.get());
        if last == code && code < ERR_LASTCODE {
            text.extend(b" in ".iter().chain(cause.iter().take_while(|&&byte| byte != 0)));
        }
        string.set_text(&text, MAX_ERROR_STRING, len)
    }

    fn Add_error_class(class: Ref<c_int>) {
        let added = &mut *added();
        class.set(added.add(added.last_code() + 1))
    }

    fn Add_error_code(class: c_int, code: Ref<c_int>) {
        let added = &mut *added();
        ensure!(added.describe(class)?.0 == class, ERR_ARG, "{class} is a code, and no class");
        code.set(added.add(class))
    }

    fn Add_error_string(code: c_int, string: Text) { added().get(code).map(|(_, text)| *text = string.bytes().into()) }
    fn Remove_error_string(code: c_int) { added().get(code).map(|(_, text)| text.clear()) }
    fn Remove_error_code(code: c_int) { added().remove(code, false) }
    fn Remove_error_class(class: c_int) { added().remove(class, true) }
}
