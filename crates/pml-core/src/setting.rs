//! Deserializers that check a setting's range as it is read, so that the parser can name the line.

#![forbid(unsafe_code)]

use std::fmt;

use serde::Deserializer;
use serde::de::{self, Unexpected, Visitor};

/// Reads a whole number from `MIN` to `MAX`.
pub fn count<'de, D: Deserializer<'de>, const MIN: usize, const MAX: usize>(
    input: D,
) -> Result<usize, D::Error> {
    input.deserialize_any(Bounded { min: MIN, max: MAX, units: false })
}

/// Reads a size from `MIN` to `MAX` bytes: a number, or text such as `"64 KiB"`. A `k` is 1,024
/// however it is spelled.
pub fn size<'de, D: Deserializer<'de>, const MIN: usize, const MAX: usize>(
    input: D,
) -> Result<usize, D::Error> {
    input.deserialize_any(Bounded { min: MIN, max: MAX, units: true })
}

/// Reads one of `choices` by its name, in any case.
pub fn choice<'de, D: Deserializer<'de>, T: Copy>(input: D, choices: &[(&str, T)]) -> Result<T, D::Error> {
    input.deserialize_str(Choice(choices))
}

struct Choice<'a, T>(&'a [(&'a str, T)]);

impl<T: Copy> Visitor<'_> for Choice<'_, T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<String> = self.0.iter().map(|(name, _)| format!("{name:?}")).collect();
        write!(f, "one of {}", names.join(", "))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        let found = self.0.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
        found.map(|&(_, value)| value).ok_or_else(|| E::invalid_value(Unexpected::Str(text), &self))
    }
}

struct Bounded {
    min: usize,
    max: usize,
    units: bool,
}

impl Bounded {
    fn check<E: de::Error>(&self, value: Option<usize>, found: Unexpected<'_>) -> Result<usize, E> {
        value
            .filter(|value| (self.min..=self.max).contains(value))
            .ok_or_else(|| E::invalid_value(found, self))
    }
}

impl Visitor<'_> for Bounded {
    type Value = usize;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { min, max, units } = self;
        if *units {
            write!(f, "a size from {min} to {max} bytes, as a number or like \"64 KiB\"")
        } else {
            write!(f, "a whole number from {min} to {max}")
        }
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<usize, E> {
        self.check(value.try_into().ok(), Unexpected::Signed(value))
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<usize, E> {
        self.check(value.try_into().ok(), Unexpected::Unsigned(value))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<usize, E> {
        if !self.units {
            return Err(E::invalid_type(Unexpected::Str(text), &self));
        }
        let packed: String = text.split_whitespace().collect();
        // "4.096" is no fraction of a byte: its writer meant thousands.
        let is_fraction =
            packed.contains('.') && !packed.contains(|c: char| "kmgtp".contains(c.to_ascii_lowercase()));
        let bytes = parse_size::Config::new().with_binary().parse_size(packed).ok().filter(|_| !is_fraction);
        self.check(bytes.and_then(|bytes| bytes.try_into().ok()), Unexpected::Str(text))
    }
}

/// Declares an enum whose variants are written as the given words in a configuration file.
#[macro_export]
#[doc(hidden)]
macro_rules! choices {
    ($(#[$doc:meta])* $visibility:vis enum $name:ident { $($(#[$each:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
        #[non_exhaustive]
        $visibility enum $name {
            $($(#[$each])* #[serde(rename = $word)] $variant,)*
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> ::std::result::Result<Self, D::Error> {
                $crate::setting::choice(input, &[$(($word, Self::$variant),)*])
            }
        }
    };
}
