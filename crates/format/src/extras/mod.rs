//! Extras: all that a recording says beyond [`Record`](crate::Record), in places that older readers skip.
//!
//! An [`Extra`] is a row of values with a [`Layout`], which is stored too and gives each column's [`Role`].
//! That is all that it takes to check, pack, index and merge a row, so none of that code knows any kind. A
//! [`Kind`] is a struct that stands for the rows of one number: `kinds.rs` has them, and is the one place
//! to add one.

mod coarse;
mod field;
mod kinds;
mod leaks;
mod limits;
mod marks;
mod memory;
mod parts;
mod row;
mod sites;

pub use coarse::{MERGED_PROCESSES, MergedThreads, Stretch, merged_processes};
pub use field::{Field, Last, Max, Sum, Time};
pub use kinds::*;
pub use leaks::{Held, Lost, LostInAll, Scanned};
pub use limits::{LimitUsage, OomKill, ProcessLimit};
pub use marks::{Boundaries, Cut, Mark};
pub use memory::*;
pub use parts::{HighWater, Lives, Part, Parts, Tally};
pub(crate) use row::fold;
pub use row::{Extra, Layout, Place, Role, Value};
pub use sites::*;

/// A struct for the extras of one number. [`extra_kind!`](crate::extra_kind) makes one.
pub trait Kind: Into<Extra> {
    const NUMBER: u32;

    /// `None` for a row of another kind, and for one that lacks a field that is no `Option`.
    fn of(extra: &Extra) -> Option<Self>;
}

/// The extras of a recording that are not tied to an interval.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Extras {
    kinds: std::collections::BTreeMap<u32, Vec<Extra>>,
}

impl Extras {
    pub(crate) fn add(&mut self, extra: Extra) {
        let rows = self.kinds.entry(extra.layout().kind).or_default();
        if extra.is_of_summary() { row::fold_in(rows, extra) } else { rows.push(extra) }
    }

    /// In the order in which they were written. Those of [`Place::Summary`] come once for each key.
    pub fn all<K: Kind>(&self) -> impl Iterator<Item = K> {
        self.kinds.get(&K::NUMBER).into_iter().flatten().filter_map(K::of)
    }

    pub(crate) fn rows(&self) -> impl Iterator<Item = &Extra> {
        self.kinds.values().flatten()
    }
}

/// Defines a [`Kind`](crate::extras::Kind): a struct, its `new`, and the way to and from an
/// [`Extra`](crate::extras::Extra).
///
/// The number and the order of the fields are stored, so they never change. A later field goes last, is an
/// `Option`, and is marked `= None`, which keeps it out of `new`.
#[macro_export]
macro_rules! extra_kind {
    (
        $(#[$meta:meta])*
        $visibility:vis struct $name:ident = $number:literal in $place:ident {
            $($(#[$field_meta:meta])* $field:ident: $type:ty),+ $(,)?
            $(; $($(#[$later_meta:meta])* $later:ident: $later_type:ty = None),+ $(,)?)?
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        $visibility struct $name {
            $($(#[$field_meta])* $visibility $field: $type,)+
            $($($(#[$later_meta])* $visibility $later: $later_type,)+)?
        }

        impl $name {
            #[allow(clippy::too_many_arguments)]
            $visibility fn new($($field: $type),+) -> Self {
                Self { $($field,)+ $($($later: None,)+)? }
            }
        }

        impl From<$name> for $crate::extras::Extra {
            fn from(row: $name) -> Self {
                use std::sync::{Arc, LazyLock};
                use $crate::extras::{Field, Layout, Place};
                static LAYOUT: LazyLock<Arc<Layout>> = LazyLock::new(|| {
                    let roles = vec![$(<$type>::ROLE,)+ $($(<$later_type>::ROLE,)+)?];
                    Layout::new($number, Place::$place, roles)
                });
                Self::new(&LAYOUT, [$(row.$field.into_value(),)+ $($(row.$later.into_value(),)+)?])
            }
        }

        impl $crate::extras::Kind for $name {
            const NUMBER: u32 = $number;

            fn of(extra: &$crate::extras::Extra) -> Option<Self> {
                if extra.layout().kind != Self::NUMBER {
                    return None;
                }
                let mut columns = 0..;
                Some(Self {
                    $($field: extra.field(columns.next()?)?,)+
                    $($($later: extra.field(columns.next()?)?,)+)?
                })
            }
        }
    };
}
