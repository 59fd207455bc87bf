//! The keys that mean something different on each tab.

use heaplapse_analysis::findings::{Finding, Kind};
use heaplapse_analysis::{Memory, Metric};

use super::{browse, functions, holders};
use crate::data::calltree::{CallTree, Label};
use crate::data::diff::DiffPane;
use crate::data::io::{IoColumn, IoTable, Party};
use crate::data::metrics;
use crate::data::sites::SiteColumn;
use crate::data::sizes::SizesPane;
use crate::data::{Answer, Data, Unanswered};
use crate::keymap::Action;
use crate::state::{Browser, ChosenWorker, List, Order, StacksPane, State, Tab, after};
use crate::view;
use crate::widgets::table::Column;

const NARROWED: &str = "Every tab now shows this alone. Esc widens the scope again.";

pub(super) fn act(state: &mut State, data: &Data, action: Action) -> Answer<()> {
    match state.tab {
        Tab::Timeline => timeline(state, data, action),
        Tab::Stacks => stacks(state, data, action),
        Tab::Sizes => sizes(state, data, action),
        Tab::Io => io(state, data, action),
        Tab::Threads => threads(state, data, action),
        Tab::Diff => diff(state, data, action),
    }
}

/// Tells whether `action` changed the order. The list then starts from its top.
pub(super) fn sort<C: Copy + PartialEq>(
    order: &mut Order<C>,
    list: &mut List,
    columns: &[Column<C>],
    action: Action,
) -> bool {
    *order = match action {
        Action::Sort => {
            Order { by: after(columns.iter().map(|column| column.id), order.by), inverted: false }
        }
        Action::Invert => Order { inverted: !order.inverted, ..*order },
        Action::SortBy(index) => {
            let by = columns.get(index).map_or(order.by, |column| column.id);
            Order { by, inverted: by == order.by && !order.inverted }
        }
        _ => return false,
    };
    *list = List::default();
    true
}

fn pane<T: Copy + PartialEq>(all: &[T], current: T, action: Action) -> Option<T> {
    match action {
        Action::Other => Some(after(all.iter().copied(), current)),
        Action::Pane(index) => all.get(index).copied(),
        _ => None,
    }
}

fn timeline(state: &mut State, data: &Data, action: Action) -> Answer<()> {
    let columns = view::sites::columns(state, data, metrics::Remains::Live, 0);
    if sort(&mut state.sites.order, &mut state.sites.list, &columns, action) {
        state.sites.picked = None;
        return Ok(());
    }
    let table = data.site_table(state)?;
    state.sites.list.index = table.selected_row(state);
    match action {
        _ if state.sites.list.walk(action, table.len()) => {
            state.sites.picked = table.get(state.sites.list.index).map(|(group, _)| group.stacks[0]);
        }
        Action::Enter => {
            let Some((group, _)) = table.selected(state) else { return Ok(()) };
            let metric = match state.sites.order.by {
                SiteColumn::Change if table.change_bytes(state.sites.list.index) > 0 => Metric::ChangeBytes,
                SiteColumn::Live => Metric::LeakedBytes,
                SiteColumn::Lost => Metric::LostBytes,
                SiteColumn::Allocations => Metric::Allocations,
                SiteColumn::Temporary => Metric::Temporary,
                _ => Metric::PeakBytes,
            };
            browse::open_site(state, data, group.stacks[0], metric);
        }
        Action::Next | Action::Previous => {
            let notes = data.notes(state)?;
            let findings: Vec<_> = notes.iter().filter_map(|note| note.finding.as_ref()).collect();
            let Some(shown) = state.sites.finding.checked_rem(findings.len()) else {
                state.message = Some("There are no findings in this scope.".into());
                return Ok(());
            };
            // The first press goes to the finding on show, unless its site is selected already.
            let is_there =
                findings[shown].site.is_none_or(|site| table.row_of(site) == Some(state.sites.list.index));
            let step = if action == Action::Next { 1 } else { findings.len() - 1 };
            show_finding(state, data, (shown + step * usize::from(is_there)) % findings.len())?;
        }
        _ => {}
    }
    Ok(())
}

/// Selects a finding's site, in a table sorted by what is wrong with it.
pub(crate) fn show_finding(state: &mut State, data: &Data, index: usize) -> Answer<()> {
    let notes = data.notes(state)?;
    let Some(finding) = notes.get(index).and_then(|note| note.finding.as_ref()) else { return Ok(()) };
    super::show(state, Tab::Timeline);
    select_finding(state, finding, index);
    Ok(())
}

/// Selects a finding's site on the Timeline, whichever tab is on show.
pub(crate) fn select_finding(state: &mut State, finding: &Finding, index: usize) {
    state.sites.finding = index;
    if finding.site.is_some() {
        let by = match finding.kind {
            Kind::Growth => SiteColumn::Growth,
            Kind::Leak => SiteColumn::Live,
            Kind::Lost => SiteColumn::Lost,
            Kind::Churn if finding.metric == Metric::Temporary => SiteColumn::Temporary,
            Kind::Churn => SiteColumn::Allocations,
            _ => SiteColumn::Peak,
        };
        (state.sites.order, state.sites.picked) = (Order { by, inverted: false }, finding.site);
        state.sites.list = List::default();
    }
}

fn stacks(state: &mut State, data: &Data, action: Action) -> Answer<()> {
    let panel = &mut state.stacks;
    if let Some(pane) = pane(StacksPane::offered(data.recording.has_scans()), panel.pane, action) {
        (panel.pane, panel.browser.list) = (pane, List::default());
        return Ok(());
    }
    match action {
        _ if panel.pane == StacksPane::Holders => holders::act(state, data, action)?,
        Action::Metric => panel.metric = after(metrics::of_stacks(&data.recording), panel.metric),
        Action::Memory if !panel.metric.is_of_io() => {
            (panel.memory, panel.browser) =
                (after([Memory::Heap, Memory::Mapped], panel.memory), Browser::default())
        }
        Action::Invert if panel.pane != StacksPane::Functions => {
            (panel.bottom_up, panel.browser) = (!panel.bottom_up, Browser::default())
        }
        _ if panel.goal.is_some() => return Err(Unanswered::Pending),
        Action::Next | Action::Previous => browse::to_match(state, data, Some(action == Action::Next))?,
        _ if panel.pane == StacksPane::Functions => functions::act(state, data, action)?,
        _ if panel.pane == StacksPane::Tree => {
            let (tree, rows) = (data.call_tree(state)?, data.tree_rows(state)?);
            browse::in_tree(&mut state.stacks.browser, &tree, &rows, state.stacks.bottom_up, action);
        }
        _ => {
            let tree = data.call_tree(state)?;
            browse::in_flame(&mut state.stacks.browser, &tree, state.stacks.bottom_up, action);
        }
    }
    Ok(())
}

fn sizes(state: &mut State, data: &Data, action: Action) -> Answer<()> {
    if let Some(chosen) = pane(data.sizes_panes(), state.sizes.pane, action) {
        (state.sizes.pane, state.sizes.in_sites) = (chosen, false);
        return Ok(());
    }
    if state.sizes.pane == SizesPane::Lifetimes {
        let rows = data.lifetime_rows(state)?;
        state.sizes.lives.walk(action, rows.len());
        if action == Action::Enter
            && let Some(stack) = rows.get(state.sizes.lives.index).and_then(|row| row.stack)
        {
            browse::open_site(state, data, stack, Metric::Frees);
        }
        return Ok(());
    }
    let sizes = data.sizes(state)?;
    let Some(class) = sizes.classes.get(sizes.selected) else { return Ok(()) };
    if !state.sizes.in_sites && action != Action::Enter {
        let panel = &mut state.sizes;
        panel.buckets.index = sizes.selected;
        if panel.buckets.walk(action, sizes.classes.len()) {
            panel.bucket = Some(sizes.classes[panel.buckets.index].bucket);
            panel.sites = List::default();
        }
        return Ok(());
    }
    let sites = data.sites_of_bucket(state, class.bucket)?;
    if !state.sizes.in_sites {
        state.sizes.in_sites = !sites.is_empty();
    } else if action == Action::Enter
        && let Some(site) = sites.get(state.sizes.sites.index)
    {
        state.sites.picked = Some(site.stack);
        browse::open_site(state, data, site.stack, Metric::Allocations);
    } else {
        state.sizes.sites.walk(action, sites.len());
    }
    Ok(())
}

fn io(state: &mut State, data: &Data, action: Action) -> Answer<()> {
    let shown = data.io_table(state)?;
    if let Some(table) = pane(data.io_tables(), shown, action) {
        (state.io.table, state.io.list, state.io.opened) = (Some(table), List::default(), None);
    } else if !sort(&mut state.io.order, &mut state.io.list, &view::io::columns(shown), action) {
        let rows = data.io_rows(state)?;
        state.io.list.walk(action, rows.len());
        if action == Action::Enter
            && let Some(row) = rows.get(state.io.list.index)
        {
            open_party(state, data, row.of, shown);
        }
    }
    Ok(())
}

fn open_party(state: &mut State, data: &Data, party: Party, shown: IoTable) {
    match party {
        Party::Thread(id) => {
            state.narrowing = data.narrowed(&state.narrowing, data.recording.thread(id).process, Some(id));
            (state.io.table, state.io.list) = (None, List::default());
        }
        Party::Endpoint(id) => match data.recording.why_no_io_sites() {
            Some(reason) => state.message = Some(format!("No sites: {reason}.")),
            None => {
                state.io.opened = Some((id, shown, std::mem::take(&mut state.io.list)));
                state.io.table = Some(IoTable::Sites);
            }
        },
        Party::Site { stack, .. } => {
            let is_by_calls = matches!(state.io.order.by, IoColumn::ReadCalls | IoColumn::WriteCalls);
            browse::open_site(
                state,
                data,
                stack,
                if is_by_calls { Metric::IoCalls } else { Metric::IoBytes },
            );
        }
    }
}

fn threads(state: &mut State, data: &Data, action: Action) -> Answer<()> {
    if let Some(as_tree) = pane(&[false, true], state.threads.as_tree, action) {
        (state.threads.as_tree, state.threads.list) = (as_tree, List::default());
    } else if data.shows_workers(state)? {
        workers(state, data, action)?;
    } else if !sort(&mut state.threads.order, &mut state.threads.list, &view::threads::COLUMNS, action) {
        let rows = data.thread_rows(state)?;
        state.threads.list.walk(action, rows.len());
        if action == Action::Enter
            && let Some(row) = rows.get(data, state.threads.list.index)
        {
            state.narrowing = data.narrowed(&state.narrowing, row.process, row.thread);
            state.message = Some(NARROWED.into());
        }
    }
    Ok(())
}

fn workers(state: &mut State, data: &Data, action: Action) -> Answer<()> {
    if sort(&mut state.threads.worker_order, &mut state.threads.list, &view::workers::columns(), action) {
        state.threads.worker = ChosenWorker::First;
        return Ok(());
    }
    let workers = data.worker_rows(state)?;
    state.threads.list.index = state.selected_worker(&workers);
    state.threads.list.walk(action, workers.len());
    let Some(worker) = workers.get(state.threads.list.index) else { return Ok(()) };
    state.threads.worker = ChosenWorker::Named(worker.name.clone());
    if action == Action::Enter {
        state.narrowing = data.narrowed_to_worker(&state.narrowing, worker);
        (state.sites.picked, state.threads.list) = (worker.site.map(|site| site.stack), List::default());
        state.message = Some(NARROWED.into());
    }
    Ok(())
}

fn diff(state: &mut State, data: &Data, action: Action) -> Answer<()> {
    if let Some(pane) = pane(&DiffPane::ALL, state.diff.pane, action) {
        (state.diff.pane, state.diff.list) = (pane, List::default());
        return Ok(());
    }
    match (state.diff.pane, action) {
        (pane, Action::Metric) => {
            let shown = state.diff.metric.or((pane == DiffPane::Flame).then_some(Metric::PeakBytes));
            // A diff's rows are changes already.
            let offered =
                metrics::offered(data.both_have_scans()).filter(|metric| *metric != Metric::ChangeBytes);
            state.diff.metric = Some(shown.map_or(Metric::PeakBytes, |metric| after(offered, metric)));
            state.diff.list = List::default();
        }
        (DiffPane::Sites, Action::SortBy(column)) => {
            state.diff.metric = metrics::of_changes(data.both_have_scans()).nth(column)
        }
        (DiffPane::Flame, _) => {
            let tree = data.diff_tree(state)?;
            browse::in_flame(&mut state.diff.browser, &tree, false, action);
        }
        (DiffPane::Sites, Action::Enter) => match data.changed_sites(state)?.get(state.diff.list.index) {
            Some(site) if site.gone => state.message = Some("Only the old recording has this site.".into()),
            Some(site) => {
                browse::open_site(state, data, site.stack, state.diff.metric.unwrap_or(Metric::PeakBytes))
            }
            None => {}
        },
        _ => _ = state.diff.list.walk_drawn(action),
    }
    Ok(())
}

/// The line that `e` opens.
pub(super) fn selected_label(state: &State, data: &Data) -> Answer<Option<Label>> {
    let of_site = |stack| data.site_label(&data.recording, stack, false);
    let of_node = |tree: &CallTree, browser: &Browser, bottom_up| {
        tree.lines(browser.selection(tree, bottom_up)).first().map(|(label, _)| (*label).clone())
    };
    Ok(match state.tab {
        Tab::Stacks if state.stacks.goal.is_some() => return Err(Unanswered::Pending),
        Tab::Stacks if state.stacks.pane == StacksPane::Functions => {
            let table = data.functions(state)?;
            table.rows.get(state.stacks.functions.selected_row(&table)).map(|row| row.label.clone())
        }
        Tab::Stacks if state.stacks.pane == StacksPane::Holders => {
            data.holders(state)?.selected_node().and_then(|node| node.stack).map(of_site)
        }
        Tab::Stacks => of_node(&*data.call_tree(state)?, &state.stacks.browser, state.stacks.bottom_up),
        Tab::Io => match data.io_rows(state)?.get(state.io.list.index).map(|row| row.of) {
            Some(Party::Site { stack, .. }) => Some(of_site(stack)),
            _ => None,
        },
        Tab::Sizes if state.sizes.pane == SizesPane::Lifetimes => {
            data.lifetime_rows(state)?.get(state.sizes.lives.index).and_then(|row| row.stack).map(of_site)
        }
        Tab::Sizes => {
            let sizes = data.sizes(state)?;
            let Some(class) = sizes.classes.get(sizes.selected) else { return Ok(None) };
            data.sites_of_bucket(state, class.bucket)?
                .get(state.sizes.sites.index)
                .map(|site| of_site(site.stack))
        }
        Tab::Diff => match state.diff.pane {
            DiffPane::Flame => of_node(&*data.diff_tree(state)?, &state.diff.browser, false),
            DiffPane::Sites => data
                .changed_sites(state)?
                .get(state.diff.list.index)
                .map(|site| data.site_label(data.recording_of(site), site.stack, false)),
            DiffPane::Sizes | DiffPane::Io => None,
        },
        _ => data.site_table(state)?.selected(state).map(|(group, _)| of_site(group.stacks[0])),
    })
}
