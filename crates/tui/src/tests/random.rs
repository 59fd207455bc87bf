//! Random keys, clicks, sizes and delays, on recordings of every kind.

use std::time::Duration;

use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers, MouseButton, MouseEvent, MouseEventKind};
use heaplapse_analysis::Recording;
use heaplapse_format::Mode;
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use ratatui::style::Color;

use super::{Viewer, fixtures};
use crate::Options;
use crate::theme::Theme;

const STEPS: usize = 150;

struct Dice(TestRng);

impl Dice {
    fn below(&mut self, limit: u16) -> u16 {
        (self.0.next_u32() % u32::from(limit.max(1))) as u16
    }

    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[usize::from(self.below(items.len() as u16))]
    }

    fn event(&mut self, (width, height): (u16, u16)) -> Event {
        use KeyCode::*;
        use MouseEventKind::{Down as Press, Drag, ScrollDown, ScrollUp, Up as Release};
        let letters: Vec<_> = "123456hjklhjklgGHL,.0$pvbB+-=[] ooommMIfnNswet/x!i?q(é".chars().collect();
        let left = MouseButton::Left;
        match self.below(10) {
            0..6 => Event::Key(Char(self.pick(&letters)).into()),
            6..8 => {
                let code = self.pick(&[
                    Enter, Enter, Enter, Esc, Esc, Tab, BackTab, Up, Down, Left, Right, PageUp, PageDown,
                    Backspace,
                ]);
                Event::Key(KeyEvent::new(code, KeyModifiers::NONE))
            }
            _ => Event::Mouse(MouseEvent {
                kind: self.pick(&[Press(left), Press(left), Drag(left), Release(left), ScrollUp, ScrollDown]),
                column: self.below(width + 2),
                row: self.below(height + 2),
                modifiers: KeyModifiers::NONE,
            }),
        }
    }
}

/// `HEAPLAPSE_TEST_SEEDS=1000` makes a longer run of it.
#[test]
fn nothing_panics_and_nothing_raw_reaches_the_screen() {
    let recordings: [fn() -> Recording; 8] = [
        fixtures::server,
        fixtures::older_server,
        fixtures::job,
        fixtures::hostile,
        fixtures::unseen,
        fixtures::empty,
        || fixtures::server_in(Mode::Sizes, 9).build(),
        || fixtures::server_in(Mode::Counts, 9).build(),
    ];
    let seeds = std::env::var("HEAPLAPSE_TEST_SEEDS").map_or(16, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut dice = Dice(TestRng::from_seed(RngAlgorithm::ChaCha, &[u64::to_le_bytes(seed); 4].concat()));
        let theme = Theme { colour: dice.below(3) > 0, unicode: dice.below(3) > 0 };
        let options =
            Options { base: (dice.below(3) > 0).then(dice.pick(&recordings)), ..Options::default() };
        let mut viewer =
            Viewer::with(recordings[seed as usize % recordings.len()](), options, theme, (80, 24));
        for _ in 0..STEPS {
            match dice.below(40) {
                0 => viewer.size = (dice.below(60), dice.below(16)),
                1..5 => viewer.size = (50 + dice.below(90), 14 + dice.below(32)),
                5..9 => viewer.app.state.clock.advance(Duration::from_millis(dice.below(2000).into())),
                _ => {}
            }
            // Several events may come between two frames, and before any of their answers.
            let events: Vec<_> = (0..=dice.below(2)).map(|_| dice.event(viewer.size)).collect();
            viewer.app.queue(events);
            viewer.is_stalled = dice.below(3) > 0;
            let (buffer, _) =
                if viewer.is_stalled { viewer.turn(dice.below(4) > 0) } else { (viewer.draw(), true) };
            // Nothing may wait unless a query is on its way.
            assert!(viewer.is_stalled || !viewer.app.state.keys_wait);
            for cell in buffer.content {
                assert!(!cell.symbol().contains(heaplapse_text::is_hidden), "{cell:?}");
                assert!(theme.unicode || cell.symbol().is_ascii(), "{cell:?}");
                assert!(theme.colour || (cell.fg, cell.bg) == (Color::Reset, Color::Reset), "{cell:?}");
            }
        }
    }
}
