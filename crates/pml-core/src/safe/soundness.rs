//! What must not compile. Each has a twin that differs in one place and does compile, so that none
//! fails for a reason of no interest.
//!
//! A request that is not in a scope cannot borrow, since it could be forgotten.
//! ```compile_fail,E0597
//! # use pml_core::{backend::Backend, *};
//! # fn f<B: Backend>(world: Comm<B>, shared: Comm<B, Shared>, pml: Pml<B, Shared>) {
//! let mut buffer = [0_u8];
//! std::mem::forget(world.irecv(&mut buffer, 0, 0));
//! # }
//! ```
//! ```
//! # use pml_core::{backend::Backend, *};
//! # fn f<B: Backend>(world: Comm<B>, shared: Comm<B, Shared>, pml: Pml<B, Shared>) {
//! let mut buffer = [0_u8];
//! std::mem::forget(world.irecv(buffer, 0, 0));
//! # }
//! ```
//!
//! A scope's buffer outlives the scope.
//! ```compile_fail,E0597
//! # use pml_core::{backend::Backend, *};
//! # fn f<B: Backend>(world: Comm<B>, shared: Comm<B, Shared>, pml: Pml<B, Shared>) {
//! let mut outer = [0_u8];
//! world.scope(|scope| {
//!     let mut inner = [0_u8];
//!     scope.irecv(&mut inner, 0, 0)?;
//!     Ok(())
//! });
//! # }
//! ```
//! ```
//! # use pml_core::{backend::Backend, *};
//! # fn f<B: Backend>(world: Comm<B>, shared: Comm<B, Shared>, pml: Pml<B, Shared>) {
//! let mut outer = [0_u8];
//! world.scope(|scope| {
//!     let mut inner = [0_u8];
//!     scope.irecv(&mut outer, 0, 0)?;
//!     Ok(())
//! });
//! # }
//! ```
//!
//! It stays borrowed until the scope ends, even if its request is forgotten.
//! ```compile_fail,E0499
//! # use pml_core::{backend::Backend, *};
//! # fn f<B: Backend>(world: Comm<B>, shared: Comm<B, Shared>, pml: Pml<B, Shared>) {
//! let (mut buffer, mut other) = ([0_u8], [0_u8]);
//! world.scope(|scope| {
//!     std::mem::forget(scope.irecv(&mut buffer, 0, 0)?);
//!     buffer.fill(1);
//!     Ok(())
//! });
//! # }
//! ```
//! ```
//! # use pml_core::{backend::Backend, *};
//! # fn f<B: Backend>(world: Comm<B>, shared: Comm<B, Shared>, pml: Pml<B, Shared>) {
//! let (mut buffer, mut other) = ([0_u8], [0_u8]);
//! world.scope(|scope| {
//!     std::mem::forget(scope.irecv(&mut buffer, 0, 0)?);
//!     other.fill(1);
//!     Ok(())
//! });
//! # }
//! ```
//!
//! What a scope sends cannot change.
//! ```compile_fail,E0502
//! # use pml_core::{backend::Backend, *};
//! # fn f<B: Backend>(world: Comm<B>, shared: Comm<B, Shared>, pml: Pml<B, Shared>) {
//! let (mut data, mut other) = ([0_u8], [0_u8]);
//! world.scope(|scope| {
//!     scope.isend(&data, 0, 0)?;
//!     data.fill(1);
//!     Ok(())
//! });
//! # }
//! ```
//! ```
//! # use pml_core::{backend::Backend, *};
//! # fn f<B: Backend>(world: Comm<B>, shared: Comm<B, Shared>, pml: Pml<B, Shared>) {
//! let (mut data, mut other) = ([0_u8], [0_u8]);
//! world.scope(|scope| {
//!     scope.isend(&data, 0, 0)?;
//!     other.fill(1);
//!     Ok(())
//! });
//! # }
//! ```
//!
//! A scoped request does not leave its scope.
//! ```compile_fail,E0521
//! # use pml_core::{backend::Backend, *};
//! # fn f<B: Backend>(world: Comm<B>, shared: Comm<B, Shared>, pml: Pml<B, Shared>) {
//! let mut escaped = None;
//! world.scope(|scope| {
//!     escaped = Some(scope.irecv([0_u8], 0, 0)?);
//!     Ok(())
//! });
//! # }
//! ```
//! ```
//! # use pml_core::{backend::Backend, *};
//! # fn f<B: Backend>(world: Comm<B>, shared: Comm<B, Shared>, pml: Pml<B, Shared>) {
//! let mut escaped = None;
//! world.scope(|scope| {
//!     escaped = Some(scope.irecv([0_u8], 0, 0)?.wait());
//!     Ok(())
//! });
//! # }
//! ```
//!
//! A persistent request is not started while its buffer is being read.
//! ```compile_fail,E0502
//! # use pml_core::{backend::Backend, *};
//! # fn f<B: Backend>(world: Comm<B>, shared: Comm<B, Shared>, pml: Pml<B, Shared>) {
//! let mut request = world.recv_init([0_u8], 0, 0).unwrap();
//! let seen = request.buffer().unwrap();
//! request.start();
//! drop(seen);
//! # }
//! ```
//! ```
//! # use pml_core::{backend::Backend, *};
//! # fn f<B: Backend>(world: Comm<B>, shared: Comm<B, Shared>, pml: Pml<B, Shared>) {
//! let mut request = world.recv_init([0_u8], 0, 0).unwrap();
//! let seen = *request.buffer().unwrap();
//! request.start();
//! drop(seen);
//! # }
//! ```
//!
//! Only types for which any bytes are valid are received.
//! ```compile_fail,E0277
//! # use pml_core::{backend::Backend, *};
//! # fn f<B: Backend>(world: Comm<B>, shared: Comm<B, Shared>, pml: Pml<B, Shared>) {
//! world.recv(&mut [false], 0, 0);
//! # }
//! ```
//! ```
//! # use pml_core::{backend::Backend, *};
//! # fn f<B: Backend>(world: Comm<B>, shared: Comm<B, Shared>, pml: Pml<B, Shared>) {
//! world.recv(&mut [0_u8], 0, 0);
//! # }
//! ```
//!
//! An unshared communicator stays on its thread.
//! ```compile_fail,E0277
//! # use pml_core::{backend::Backend, *};
//! # fn f<B: Backend>(world: Comm<B>, shared: Comm<B, Shared>, pml: Pml<B, Shared>) {
//! std::thread::spawn(move || world.barrier());
//! # }
//! ```
//! ```
//! # use pml_core::{backend::Backend, *};
//! # fn f<B: Backend>(world: Comm<B>, shared: Comm<B, Shared>, pml: Pml<B, Shared>) {
//! std::thread::spawn(move || shared.barrier());
//! # }
//! ```
//!
//! A shared instance's hook must be `Send`.
//! ```compile_fail,E0277
//! # use pml_core::{backend::Backend, *};
//! # fn f<B: Backend>(world: Comm<B>, shared: Comm<B, Shared>, pml: Pml<B, Shared>) {
//! let count = std::rc::Rc::new(0);
//! pml.set_hook(move || Activity::when(*count > 0));
//! # }
//! ```
//! ```
//! # use pml_core::{backend::Backend, *};
//! # fn f<B: Backend>(world: Comm<B>, shared: Comm<B, Shared>, pml: Pml<B, Shared>) {
//! let count = std::sync::Arc::new(0);
//! pml.set_hook(move || Activity::when(*count > 0));
//! # }
//! ```
//!
//! Safe code cannot close a backend, or start an operation on it, and then give it to an engine.
//! ```compile_fail,E0133
//! # use pml_core::backend::*;
//! # fn f<B: Backend>(mut backend: B) {
//! backend.close();
//! # }
//! ```
//! ```
//! # use pml_core::backend::*;
//! # fn f<B: Backend>(mut backend: B) {
//! unsafe { backend.close() };
//! # }
//! ```
//! ```compile_fail,E0133
//! # use pml_core::backend::*;
//! # fn f<B: Backend>(mut backend: B) {
//! backend.disconnect(&[], Token::from_index(0));
//! # }
//! ```
//! ```
//! # use pml_core::backend::*;
//! # fn f<B: Backend>(mut backend: B) {
//! unsafe { backend.disconnect(&[], Token::from_index(0)) };
//! # }
//! ```
