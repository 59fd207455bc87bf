//! A row that describes itself, and how rows of one key add up.

use std::cmp::Ordering;
use std::sync::Arc;

use super::Field;

/// For each kind. Further keys are left out, since thousands of summaries are held at once.
const MAX_SUMMARY_ROWS: usize = 1_024;

/// Where the rows of a kind are kept. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Place {
    /// Read when a file is opened, so they must be few. A row states a fact, and says no more if repeated.
    Definitions = 0,
    /// Read when a file is opened, folded by key, and repeated in the trailer. They hold no ids.
    Summary = 1,
    /// Each belongs to an interval, and is read on demand, folded by key over any range of time.
    Intervals = 2,
}

impl Place {
    pub(crate) const ALL: [Self; 3] = [Self::Definitions, Self::Summary, Self::Intervals];
}

/// What a column holds. All but `Sum`, `Last` and `Max` make up a row's key. The numbers are stored.
///
/// A new kind of id must also be renumbered in `merge`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Role {
    Number = 0,
    Text = 1,
    Time = 2,
    Module = 3,
    Location = 4,
    Stack = 5,
    Process = 6,
    Thread = 7,
    Endpoint = 8,
    Sum = 9,
    Last = 10,
    Max = 11,
}

impl Role {
    pub(crate) const ALL: [Self; 12] = {
        use Role::*;
        [Number, Text, Time, Module, Location, Stack, Process, Thread, Endpoint, Sum, Last, Max]
    };

    pub fn is_id(self) -> bool {
        use Role::*;
        matches!(self, Module | Location | Stack | Process | Thread | Endpoint)
    }

    fn is_key(self) -> bool {
        !matches!(self, Self::Sum | Self::Last | Self::Max)
    }
}

/// The columns of a kind, as one release knows them. A merged file may have several for a kind.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Layout {
    pub kind: u32,
    pub place: Place,
    pub roles: Vec<Role>,
}

impl Layout {
    pub fn new(kind: u32, place: Place, roles: Vec<Role>) -> Arc<Self> {
        Arc::new(Self { kind, place, roles })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Value {
    Missing,
    /// One above [`Value::MAX`] is stored as that.
    Number(u64),
    Text(Box<str>),
}

impl Value {
    pub const MAX: u64 = i64::MAX as u64;

    pub fn number(&self) -> Option<u64> {
        if let Self::Number(number) = self { Some(*number) } else { None }
    }
}

/// One row of any kind, known or not.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Extra {
    layout: Arc<Layout>,
    /// One for each role, and of its type.
    values: Box<[Value]>,
}

impl Extra {
    /// A column whose value is absent or of the wrong type is missing.
    pub fn new(layout: &Arc<Layout>, values: impl IntoIterator<Item = Value>) -> Self {
        let mut values = values.into_iter();
        let fitting = |role: &Role| match (*role == Role::Text, values.next()) {
            (true, Some(text @ Value::Text(_))) => text,
            (false, Some(Value::Number(number))) => Value::Number(number.min(Value::MAX)),
            _ => Value::Missing,
        };
        Self { values: layout.roles.iter().map(fitting).collect(), layout: layout.clone() }
    }

    pub fn layout(&self) -> &Arc<Layout> {
        &self.layout
    }

    pub fn columns(&self) -> impl Iterator<Item = (Role, &Value)> {
        self.layout.roles.iter().copied().zip(&self.values)
    }

    pub(crate) fn is_of_summary(&self) -> bool {
        self.layout.place == Place::Summary
    }

    pub(crate) fn value(&self, column: usize) -> &Value {
        &self.values[column]
    }

    /// A column that the row's writer did not have yet, or had in another role, reads as missing.
    pub fn field<F: Field>(&self, column: usize) -> Option<F> {
        let is_there = self.layout.roles.get(column) == Some(&F::ROLE);
        F::from_value(if is_there { &self.values[column] } else { &Value::Missing })
    }

    /// Replaces every number with what `change` makes of it, given its role.
    pub fn map_numbers<E>(mut self, mut change: impl FnMut(Role, u64) -> Result<u64, E>) -> Result<Self, E> {
        for (role, value) in self.layout.roles.iter().zip(&mut self.values) {
            if let Value::Number(number) = value {
                *number = change(*role, *number)?.min(Value::MAX);
            }
        }
        Ok(self)
    }

    /// By layout, and then by key.
    pub(crate) fn order(&self, other: &Self) -> Ordering {
        self.layout.cmp(&other.layout).then_with(|| self.key().cmp(other.key()))
    }

    fn key(&self) -> impl Iterator<Item = &Value> {
        self.columns().filter(|(role, _)| role.is_key()).map(|(_, value)| value)
    }

    /// `later` has the same layout and key. What it lacks stays as it was.
    fn add(&mut self, later: &Self) {
        for (value, (role, later)) in self.values.iter_mut().zip(later.columns()) {
            let Some(new) = later.number() else { continue };
            let old = value.number().unwrap_or(0);
            *value = Value::Number(match role {
                Role::Sum => (old + new).min(Value::MAX),
                Role::Max => old.max(new),
                _ => new,
            });
        }
    }
}

/// Leaves one row for each key, in [`Extra::order`]. Rows of one key must come in order of time.
pub(crate) fn fold(rows: &mut Vec<Extra>) {
    rows.sort_by(Extra::order);
    rows.dedup_by(|later, kept| {
        let is_same = kept.order(later).is_eq();
        if is_same {
            kept.add(later);
        }
        is_same
    });
}

/// The same for one more row of a summary, where `rows` are folded.
pub(super) fn fold_in(rows: &mut Vec<Extra>, row: Extra) {
    match rows.binary_search_by(|kept| kept.order(&row)) {
        Ok(at) => rows[at].add(&row),
        Err(at) if rows.len() < MAX_SUMMARY_ROWS => rows.insert(at, row),
        Err(_) => {}
    }
}
