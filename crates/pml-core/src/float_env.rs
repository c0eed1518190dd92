//! Keeping other libraries' arithmetic out of the program's floating-point environment.

use std::ffi::c_int;

/// Room for a `fenv_t` of any architecture.
type Environment = [u64; 8];

#[link(name = "m")]
unsafe extern "C" {
    fn feholdexcept(saved: *mut Environment) -> c_int;
    fn fesetenv(saved: *const Environment) -> c_int;
    safe fn fegetexcept() -> c_int;
}

/// Whether this thread traps on any floating-point exception, as with gfortran's `-ffpe-trap`.
pub fn has_traps() -> bool {
    fegetexcept() > 0
}

/// Runs `action` with no traps, and then restores this thread's traps, flags and modes.
pub fn shielded<R>(action: impl FnOnce() -> R) -> R {
    struct Saved(Environment);
    impl Drop for Saved {
        fn drop(&mut self) {
            // SAFETY: it is the environment that the thread had.
            unsafe { fesetenv(&self.0) };
        }
    }
    let mut saved = Saved(Environment::default());
    // SAFETY: there is room for it.
    unsafe { feholdexcept(&mut saved.0) };
    action()
}
