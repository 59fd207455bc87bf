//! The types that a kind's fields may have. Each implies its column's role.

use super::{Role, Value};
use crate::{EndpointId, LocationId, ModuleId, ProcessId, StackId, ThreadId};

pub trait Field: Sized {
    const ROLE: Role;

    fn into_value(self) -> Value;
    fn from_value(value: &Value) -> Option<Self>;
}

/// Nanoseconds since the recording began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(pub u64);

/// A change: rows of one key add up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Sum(pub u64);

/// A level: it holds until the next row of its key that has one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Last(pub u64);

/// A high: the largest among the rows of its key stands. As a `bool`, it tells whether any was true.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Max<T = u64>(pub T);

macro_rules! numbers {
    ($($type:ty: $role:ident, |$field:ident| $to:expr, |$number:ident| $from:expr;)*) => {$(
        impl Field for $type {
            const ROLE: Role = Role::$role;

            fn into_value(self) -> Value {
                let $field = self;
                Value::Number($to)
            }

            fn from_value(value: &Value) -> Option<Self> {
                let $number = value.number()?;
                Some($from)
            }
        }
    )*};
}

numbers! {
    u64: Number, |field| field, |number| number;
    bool: Number, |field| field.into(), |number| number != 0;
    Time: Time, |time| time.0, |number| Self(number);
    ModuleId: Module, |id| id.0.into(), |number| Self(number.try_into().ok()?);
    LocationId: Location, |id| id.0.into(), |number| Self(number.try_into().ok()?);
    StackId: Stack, |id| id.0.into(), |number| Self(number.try_into().ok()?);
    ProcessId: Process, |id| id.0.into(), |number| Self(number.try_into().ok()?);
    ThreadId: Thread, |id| id.0.into(), |number| Self(number.try_into().ok()?);
    EndpointId: Endpoint, |id| id.0.into(), |number| Self(number.try_into().ok()?);
    Sum: Sum, |sum| sum.0, |number| Self(number);
    Last: Last, |last| last.0, |number| Self(number);
    Max: Max, |max| max.0, |number| Self(number);
    Max<bool>: Max, |any| any.0.into(), |number| Self(number != 0);
}

impl Field for String {
    const ROLE: Role = Role::Text;

    fn into_value(self) -> Value {
        Value::Text(self.into())
    }

    fn from_value(value: &Value) -> Option<Self> {
        if let Value::Text(text) = value { Some(text.to_string()) } else { None }
    }
}

impl<F: Field> Field for Option<F> {
    const ROLE: Role = F::ROLE;

    fn into_value(self) -> Value {
        self.map_or(Value::Missing, F::into_value)
    }

    fn from_value(value: &Value) -> Option<Self> {
        Some(F::from_value(value))
    }
}

/// An enum that is stored by number and shown by name. A number from a later release reads as `Unknown`.
macro_rules! choices {
    ($(#[$meta:meta])* pub enum $name:ident {
        $($(#[$choice_meta:meta])* $choice:ident = $number:literal $text:literal,)+
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$choice_meta])* $choice,)+
            /// One that a later release added.
            Unknown(u64),
        }

        impl $name {
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$choice => $text,)+
                    Self::Unknown(_) => "unknown",
                }
            }
        }

        impl Field for $name {
            const ROLE: Role = Role::Number;

            fn into_value(self) -> Value {
                Value::Number(match self {
                    $(Self::$choice => $number,)+
                    Self::Unknown(number) => number,
                })
            }

            fn from_value(value: &Value) -> Option<Self> {
                Some(match value.number()? {
                    $($number => Self::$choice,)+
                    number => Self::Unknown(number),
                })
            }
        }
    };
}
pub(super) use choices;
