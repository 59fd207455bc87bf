//! What the screen shows and what keys do while queries have not answered.

use crossterm::event::{Event, KeyCode};
use ratatui::style::Style;

use super::{Viewer, fixtures};
use crate::data::Unanswered;
use crate::data::ask::Query;
use crate::state::Work;
use crate::theme::Ink;
use crate::update::Effect;

/// Its first screen is whole, and no further query runs.
fn stalled() -> Viewer {
    let mut viewer = Viewer::new(fixtures::server(), (80, 24));
    viewer.is_stalled = true;
    viewer
}

impl Viewer {
    fn resume(&mut self) -> &mut Self {
        self.is_stalled = false;
        self.lacks("working")
    }
}

#[test]
fn a_new_scope_shows_no_figure_of_the_old_one() {
    for (tab, figure) in
        [("1", "24.0 MiB"), ("2", "dump_stats"), ("3", "6064"), ("4", "51234"), ("5", "14.2k")]
    {
        let mut viewer = Viewer::new(fixtures::server(), (80, 24));
        viewer.keys(tab).shows(&[figure]).is_stalled = true;
        viewer.keys("/cache").shows(&["filter cache"]).shows(&["/cache/", "working…"]).shows(&["Working…"]);
        viewer.lacks(figure).lacks("44.1").lacks("finding");
        viewer.resume().shows(&["peak 23.5 MiB"]);
    }
}

#[test]
fn the_chart_stays_while_a_range_is_selected_and_the_table_goes() {
    let mut viewer = stalled();
    viewer.keys("vllllllllll").shows(&["0s–2.1s", "working…"]).shows(&["44.1M┤"]).shows(&["━", "▲"]);
    viewer.lacks("Cache::insert").lacks("44.1 MiB");
    viewer.resume().shows(&["1114", "Cache::insert"]);
}

#[test]
fn figures_of_an_earlier_moment_are_grey_until_the_true_ones_replace_them() {
    let mut viewer = stalled();
    viewer.keys("0").shows(&["working…", "at 100ms"]).shows(&["6064", "Cache::insert"]);
    let row = viewer.screen().lines().position(|line| line.contains("6064")).unwrap() as u16;
    let buffer = viewer.draw();
    assert!((0..80).all(|x| Some(buffer[(x, row)].fg) == Style::from(Ink::Rule).fg));
    viewer.resume().shows(&[" 114 ", "Cache::insert"]);
}

#[test]
fn progress_is_shown() {
    let mut viewer = stalled();
    viewer.keys("2").app.state.work = Some(Work { doing: "counting", percent: Some(40), seconds: 3 });
    viewer.shows(&["working… 40%"]).shows(&["Working: counting…"]);
    viewer.app.state.work = Some(Work { doing: "counting", percent: None, seconds: 3 });
    viewer.shows(&["working… 3s"]);
}

#[test]
fn keys_that_need_rows_wait_for_them_in_order() {
    let mut viewer = stalled();
    viewer.keys("5jj").shows(&["Esc takes it back"]);
    viewer.resume().shows(&["▶", "worker"]).lacks("takes it back");
}

#[test]
fn a_key_that_can_act_does_so_at_once_and_the_waiting_ones_are_forgotten() {
    let mut viewer = stalled();
    viewer.keys("5jj?").shows(&["Anywhere"]).keys("q").resume().shows(&["▶ server"]);
    let mut viewer = stalled();
    viewer.keys("/c\nj\x1b").shows(&["/c/"]).lacks("takes it back");
    assert_eq!(viewer.keys("j").send(Event::Key(KeyCode::Char('q').into())), Some(Effect::Quit));
}

#[test]
fn a_site_opens_at_once_and_is_selected_when_its_tree_is_there() {
    let mut viewer = stalled();
    viewer.keys("G\n").shows(&["Working…"]).lacks("GROWTH");
    // It held nothing at the peak, so another metric takes over.
    viewer.resume().shows(&["m allocations"]).shows(&["▶", "json_parse"]);
}

#[test]
fn boxes_open_and_take_typing_before_their_figures() {
    let mut viewer = stalled();
    viewer.keys("twor").shows(&["│  wor"]).shows(&["│", "Working…"]).keys("\n");
    viewer.resume().shows(&["scope", "thread worker"]).is_stalled = true;
    viewer.keys("i").shows(&["Please wait"]).resume().shows(&["--thread worker"]);
}

#[test]
fn a_failed_query_hides_every_figure_and_holds_up_no_key() {
    let mut viewer = stalled();
    let failing = |_: &_, _: &_| Err::<(), _>(Unanswered::Failed("the disk is gone".into()));
    assert!(viewer.app.data.ask(Query::new("failing"), (), failing).is_err());
    viewer.resume().shows(&["no longer be read: the disk is gone"]).lacks("MiB");
    assert_eq!(viewer.keys("2j").send(Event::Key(KeyCode::Char('q').into())), Some(Effect::Quit));
}
