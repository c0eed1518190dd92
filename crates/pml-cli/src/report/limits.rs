//! How much a report may hold. `docs/commands.md` states these limits.
//!
//! A few bytes of JSON can ask for a large struct, and a few more for a column of every row. So each step is
//! sized before it is taken.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

pub(super) const NOT_RESULTS: &str = "it is not the JSON of `pml bench`";

pub(super) const MOST_SERIES: usize = 512;
pub(super) const MOST_CELLS: usize = 100_000;
pub(super) const LONGEST_NAME: usize = 512;
pub(super) const LARGEST_TABLE: usize = 8_000_000;
const MOST_BYTES: usize = 16 << 20;
const MOST_NUMBERS: usize = 1_000_000;
const MOST_OTHER_VALUES: usize = 200_000;

/// What the files of one report have taken so far.
#[derive(Default)]
pub(super) struct Intake {
    bytes: usize,
    numbers: usize,
    others: usize,
}

impl Intake {
    /// A file's JSON, without a byte-order mark, if it is small enough to parse.
    pub(super) fn read(&mut self, path: &Path) -> Result<String> {
        let mut bytes = Vec::new();
        self.bytes += File::open(path)?.take((MOST_BYTES - self.bytes + 1) as u64).read_to_end(&mut bytes)?;
        ensure!(
            self.bytes <= MOST_BYTES,
            "a report's files may have at most {} MiB in all",
            MOST_BYTES >> 20
        );
        let text = String::from_utf8(bytes)?.trim_start_matches('\u{feff}').to_owned();
        let counted = self.deserialize(&mut serde_json::Deserializer::from_str(&text));
        ensure!(
            self.is_within_limits(),
            "a report's files may have at most {MOST_NUMBERS} numbers and {MOST_OTHER_VALUES} other values in all"
        );
        counted.context(NOT_RESULTS).map(|()| text)
    }

    fn is_within_limits(&self) -> bool {
        self.numbers <= MOST_NUMBERS && self.others <= MOST_OTHER_VALUES
    }

    fn count<E: de::Error>(&mut self, is_number: bool) -> Result<(), E> {
        *(if is_number { &mut self.numbers } else { &mut self.others }) += 1;
        if self.is_within_limits() { Ok(()) } else { Err(E::custom("too many values")) }
    }
}

impl<'de> DeserializeSeed<'de> for &mut Intake {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($visit:ident($($type:ty)?) $is_number:literal)*) => {$(
        fn $visit<E: de::Error>(self $(, _: $type)?) -> Result<(), E> {
            self.count($is_number)
        }
    )*};
}

impl<'de> Visitor<'de> for &mut Intake {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    scalars! {
        visit_i64(i64) true visit_u64(u64) true visit_f64(f64) true
        visit_bool(bool) false visit_str(&str) false visit_unit() false
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(&mut *self)?.is_some() {}
        self.count(false)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        while fields.next_key::<IgnoredAny>()?.is_some() {
            fields.next_value_seed(&mut *self)?;
        }
        self.count(false)
    }
}
