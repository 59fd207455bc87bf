//! Tables of extras, and the layouts that they refer to by number.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::catalog::Catalog;
use super::tables::{Packer, Supply, Unpacker, mend, miss, narrow};
use crate::error::{Checked, Fault, ensure};
use crate::extras::{Extra, Layout, Place, Role, Value};

const MAX_COLUMNS: usize = 255;
/// The cells of a text column.
const SAME_TEXT: u64 = 1;
const NEW_TEXT: u64 = 2;

/// An extra, and how far its interval lies after its batch's first. Outside a batch that is 0.
pub(crate) type Placed = (u64, Extra);

/// The layouts that a file has defined so far.
#[derive(Default)]
pub(crate) struct Layouts {
    /// `None` for one with a place or a role from a later release, whose tables are skipped.
    by_number: Vec<Option<Arc<Layout>>>,
    numbers: FxHashMap<Arc<Layout>, usize>,
}

impl Layouts {
    /// For a writer. Tells whether the layout is new, and so has to be written.
    pub(crate) fn admit(&mut self, layout: &Arc<Layout>) -> Checked<bool> {
        let is_new = !self.numbers.contains_key(layout);
        if is_new {
            check(layout)?;
            self.numbers.insert(layout.clone(), self.by_number.len());
            self.by_number.push(Some(layout.clone()));
        }
        Ok(is_new)
    }

    pub(crate) fn put(out: &mut Packer, layouts: &[Arc<Layout>]) {
        let head =
            |layout: &Arc<Layout>| [layout.kind.into(), layout.place as u64, layout.roles.len() as u64];
        out.table_of(layouts.iter().map(head));
        out.table(
            &layouts.iter().flat_map(|layout| &layout.roles).map(|role| [*role as u64]).collect::<Vec<_>>(),
        );
    }

    /// Takes in more layouts, and tells whether any cannot be understood.
    pub(crate) fn get(&mut self, input: &mut Unpacker) -> Checked<bool> {
        let (heads, mut roles) = (input.table()?, Supply::from(input.table()?));
        let mut has_unknown = false;
        for [kind, place, columns] in heads {
            let kind = narrow(kind)?;
            let roles: Vec<[u64; 1]> = (0..columns).map(|_| roles.next()).collect::<Checked<_>>()?;
            let roles: Option<_> =
                roles.iter().map(|&[role]| Role::ALL.get(role as usize).copied()).collect();
            let layout = Place::ALL.get(place as usize).zip(roles);
            let layout = layout.map(|(place, roles)| Layout::new(kind, *place, roles));
            match &layout {
                Some(layout) => check(layout)?,
                None => has_unknown = true,
            }
            self.by_number.push(layout);
        }
        Ok(has_unknown)
    }

    /// Writes a table for each layout. Within one, the rows keep their order.
    pub(crate) fn put_rows<'a>(&self, out: &mut Packer, rows: impl IntoIterator<Item = (u64, &'a Extra)>) {
        let mut rows: Vec<_> =
            rows.into_iter().map(|(at, row)| (self.numbers[row.layout()], at, row)).collect();
        rows.sort_by_key(|(number, ..)| *number);
        let tables = rows.chunk_by(|a, b| a.0 == b.0);
        out.number(tables.clone().count() as u64);
        for table in tables {
            let (number, _, first) = table[0];
            let (mut cells, mut texts) = (Vec::new(), Vec::new());
            if first.layout().place == Place::Intervals {
                let mut last = 0;
                cells.extend(table.iter().map(|&(_, at, _)| [miss(at, std::mem::replace(&mut last, at))]));
            }
            for column in 0..first.layout().roles.len() {
                let (mut last_number, mut last_text) = (0, None);
                cells.extend(table.iter().map(|(.., row)| match row.value(column) {
                    Value::Missing => [0],
                    Value::Number(number) => {
                        [1 + miss(*number, std::mem::replace(&mut last_number, *number))]
                    }
                    Value::Text(text) => {
                        out.weigh(text.len());
                        if last_text.replace(text) == Some(text) {
                            return [SAME_TEXT];
                        }
                        texts.push(text.as_bytes());
                        [NEW_TEXT]
                    }
                }));
            }
            out.number(number as u64);
            out.table(&cells);
            out.blobs(&texts);
        }
    }

    /// Gives the rows of the layouts that are `wanted`. Their ids are yet to be checked.
    pub(crate) fn get_rows(
        &self,
        input: &mut Unpacker,
        wanted: impl Fn(&Layout) -> bool,
    ) -> Checked<Vec<Placed>> {
        let mut rows = Vec::new();
        for _ in 0..input.number()? {
            let layout =
                self.by_number.get(input.number()? as usize).ok_or(Fault("a table has no layout"))?;
            let (mut cells, texts) = (input.columns::<1>()?, input.blobs()?);
            if let Some(layout) = layout.as_ref().filter(|layout| wanted(layout)) {
                let mut numbers = vec![[0]; cells.rows_left];
                cells.fill(&mut numbers)?;
                rows.extend(get_table(layout, numbers.as_flattened(), texts.into(), input)?);
            }
        }
        Ok(rows)
    }
}

fn check(layout: &Layout) -> Checked<()> {
    ensure((1..=MAX_COLUMNS).contains(&layout.roles.len()), "a table has an absurd number of columns")?;
    let has_ids = layout.roles.iter().any(|role| role.is_id());
    ensure(!(layout.place == Place::Summary && has_ids), "a summary refers to definitions")
}

/// `input` is only there to be charged for repeated texts.
fn get_table(
    layout: &Arc<Layout>,
    cells: &[u64],
    mut texts: Supply<&[u8]>,
    input: &mut Unpacker,
) -> Checked<Vec<Placed>> {
    let has_positions = layout.place == Place::Intervals;
    let width = layout.roles.len() + usize::from(has_positions);
    let count = cells.len() / width;
    ensure(count > 0 && count * width == cells.len(), "a table does not fit its layout")?;
    let (positions, cells) = cells.split_at(if has_positions { count } else { 0 });
    let mut columns = Vec::new();
    for cells in layout.roles.iter().zip(cells.chunks(count)) {
        columns.push(match cells {
            (Role::Text, cells) => get_texts(cells, &mut texts, input)?.into_iter(),
            (_, cells) => get_numbers(cells).into_iter(),
        });
    }
    let mut at = 0;
    let row = |row: usize| {
        at = mend(positions.get(row).copied().unwrap_or(0), at);
        (at, Extra::new(layout, columns.iter_mut().filter_map(Iterator::next)))
    };
    Ok((0..count).map(row).collect())
}

fn get_numbers(cells: &[u64]) -> Vec<Value> {
    let mut last = 0;
    let value = |cell: &u64| {
        let Some(miss) = cell.checked_sub(1) else { return Value::Missing };
        last = mend(miss, last);
        Value::Number(last)
    };
    cells.iter().map(value).collect()
}

fn get_texts(cells: &[u64], texts: &mut Supply<&[u8]>, input: &mut Unpacker) -> Checked<Vec<Value>> {
    let mut last = String::new();
    let value = |cell: &u64| {
        match *cell {
            0 => return Ok(Value::Missing),
            SAME_TEXT => {}
            _ => last = texts.text()?,
        }
        input.weigh(last.len()).map(|()| Value::Text(last.as_str().into()))
    };
    cells.iter().map(value).collect()
}

/// The extras that are tied to no interval, with the layouts that come into use, of any place.
#[derive(Default)]
pub(crate) struct Stated {
    pub(crate) layouts: Vec<Arc<Layout>>,
    pub(crate) rows: Vec<Extra>,
    /// For a reader: whether there is a layout whose rows it has to skip.
    pub(crate) has_unknown: bool,
}

impl Stated {
    pub(crate) fn len(&self) -> usize {
        self.layouts.len() + self.rows.len()
    }

    /// Writes nothing if there is nothing, so it has to come last.
    pub(crate) fn put(&self, out: &mut Packer, all: &Layouts) {
        if self.len() > 0 {
            Layouts::put(out, &self.layouts);
            all.put_rows(out, self.rows.iter().map(|row| (0, row)));
        }
    }

    pub(crate) fn get(input: &mut Unpacker, all: &mut Layouts) -> Checked<Self> {
        if input.rest().is_empty() {
            return Ok(Self::default());
        }
        let has_unknown = all.get(input)?;
        let rows = all.get_rows(input, |layout| layout.place != Place::Intervals)?;
        Ok(Self { layouts: Vec::new(), rows: rows.into_iter().map(|(_, row)| row).collect(), has_unknown })
    }
}

/// The rows of intervals of one kind, or of all.
pub(crate) fn get_series(input: &mut Unpacker, kind: Option<u32>, catalog: &Catalog) -> Checked<Vec<Placed>> {
    let wanted =
        |layout: &Layout| layout.place == Place::Intervals && kind.is_none_or(|kind| kind == layout.kind);
    let rows = catalog.layouts.get_rows(input, wanted)?;
    rows.iter().try_for_each(|(_, row)| catalog.check_extra(row)).map(|()| rows)
}
