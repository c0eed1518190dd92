//! What has been released. Add to these files, and never change a line of them: that would break a user.
//!
//! The modules are a program that names the whole API, so the test is that they compile. The command's
//! tests open `bench-1.json`.

#![allow(dead_code, reason = "to older compilers, `const _` is no use")]

mod backend;
mod collectives;
mod raw;
mod regions;
mod runtime;
mod safe;

/// Each item has this type.
macro_rules! has {
    ($($item:expr => $type:ty;)*) => { $(#[allow(clippy::type_complexity)] const _: $type = $item;)* };
}

/// Each type has these public fields.
macro_rules! fields {
    ($($type:ty { $($field:tt: $kind:ty),* })*) => {
        $($(const _: fn($type) -> $kind = |value| value.$field;)*)*
    };
}

/// Gives these methods a body.
macro_rules! required {
    ($($($word:ident)+ ($($arguments:tt)*) $(-> $output:ty)?;)*) => {
        $($($word)+ ($($arguments)*) $(-> $output)? { unreachable!() })*
    };
}

use {fields, has, required};

type Data = Vec<u8>;

#[test]
fn a_configuration_with_every_key_opens_whole() {
    fn assert_within(stored: &toml::Value, read: &toml::Value) {
        match stored.as_table() {
            Some(table) => table.iter().for_each(|(key, value)| assert_within(value, &read[key])),
            None => assert_eq!(stored, read),
        }
    }
    let text = include_str!("config-0.1.toml");
    let read = text.parse::<pml::Config>().unwrap().to_string();
    assert_within(&toml::from_str(text).unwrap(), &toml::from_str(&read).unwrap());
}

#[test]
fn so_does_one_with_every_later_key() {
    let text = include_str!("config-0.1-cluster.toml");
    let read = text.parse::<pml::Config>().unwrap().to_string();
    let [stored, read] = [text, &read].map(|text| toml::from_str::<toml::Table>(text).unwrap());
    for (name, value) in &stored {
        match value.as_table() {
            Some(table) => table.iter().for_each(|(key, value)| assert_eq!(*value, read[name][key])),
            None => assert_eq!(*value, read[name]),
        }
    }
}
