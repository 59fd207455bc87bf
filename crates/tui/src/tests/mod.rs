//! Drives the whole viewer without a terminal.

mod behaviour;
mod fixtures;
mod holders;
mod marks;
mod memory;
mod random;
mod screens;
mod waiting;

use crossterm::event::{Event, KeyCode, KeyModifiers, MouseButton, MouseEvent, MouseEventKind};
use heaplapse_analysis::{Progress, Recording};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

use crate::Options;
use crate::app::App;
use crate::theme::Theme;
use crate::update::Effect;

const FULL: Theme = Theme { colour: true, unicode: true };

struct Viewer {
    app: App<'static>,
    size: (u16, u16),
    /// While set, queries run only when a test says so.
    is_stalled: bool,
    effects: Vec<Effect>,
}

impl Viewer {
    fn new(recording: Recording, size: (u16, u16)) -> Self {
        Self::with(recording, Options::default(), FULL, size)
    }

    fn with(recording: Recording, mut options: Options<'static>, theme: Theme, size: (u16, u16)) -> Self {
        // Relative to the crate, since the snapshots show it.
        options.source_dirs = vec!["src/tests/sources".into()];
        let mut viewer =
            Self { app: App::new(recording, options, theme), size, is_stalled: false, effects: Vec::new() };
        viewer.draw();
        viewer
    }

    /// One turn of the loop, with this thread as the worker. Returns the frame, and whether it was whole.
    fn turn(&mut self, answers: bool) -> (Buffer, bool) {
        while let Some(effect) = self.app.apply_input(self.is_stalled) {
            self.effects.push(effect);
        }
        let frame = self.app.draw(Rect::new(0, 0, self.size.0, self.size.1));
        if answers && let Some(question) = frame.open.first() {
            self.app.data.answer(&**question, &Progress::default());
        }
        self.app.state.targets = frame.targets;
        (frame.buffer, frame.open.is_empty())
    }

    fn draw(&mut self) -> Buffer {
        for _ in 0..100 {
            let (buffer, is_whole) = self.turn(!self.is_stalled);
            if is_whole || self.is_stalled {
                return buffer;
            }
        }
        panic!("the frame never became whole");
    }

    /// A wide character's second cell is left out, so that the text lines up as the screen does.
    fn screen(&mut self) -> String {
        let buffer = self.draw();
        let line = |cells: &[ratatui::buffer::Cell]| {
            let (mut line, mut cells) = (String::new(), cells.iter());
            while let Some(cell) = cells.next() {
                line += cell.symbol();
                if crate::text::width(cell.symbol()) == 2 {
                    cells.next();
                }
            }
            line.trim_end().to_owned() + "\n"
        };
        buffer.content.chunks(self.size.0.max(1).into()).map(line).collect()
    }

    fn send(&mut self, event: Event) -> Option<Effect> {
        self.app.queue([event]);
        self.draw();
        self.effects.pop()
    }

    /// A newline is Enter, and `\x1b` is Esc.
    fn keys(&mut self, keys: &str) -> &mut Self {
        for key in keys.chars() {
            let code = match key {
                '\n' => KeyCode::Enter,
                '\x1b' => KeyCode::Esc,
                key => KeyCode::Char(key),
            };
            self.send(Event::Key(code.into()));
        }
        self
    }

    fn mouse(&mut self, kind: MouseEventKind, (column, row): (u16, u16)) -> &mut Self {
        self.send(Event::Mouse(MouseEvent { kind, column, row, modifiers: KeyModifiers::NONE }));
        self
    }

    /// Clicks where `text` first stands.
    #[track_caller]
    fn click(&mut self, text: &str) -> &mut Self {
        let screen = self.screen();
        let found = screen
            .lines()
            .zip(0..)
            .find_map(|(line, row)| Some((crate::text::width(&line[..line.find(text)?]), row)));
        let place = found.unwrap_or_else(|| panic!("no {text:?} on\n{screen}"));
        self.mouse(MouseEventKind::Down(MouseButton::Left), place)
            .mouse(MouseEventKind::Up(MouseButton::Left), place)
    }

    /// Asserts that one line holds all of `parts`.
    #[track_caller]
    fn shows(&mut self, parts: &[&str]) -> &mut Self {
        let screen = self.screen();
        assert!(
            screen.lines().any(|line| parts.iter().all(|part| line.contains(part))),
            "no line has {parts:?} on\n{screen}"
        );
        self
    }

    #[track_caller]
    fn lacks(&mut self, text: &str) -> &mut Self {
        let screen = self.screen();
        assert!(!screen.contains(text), "{text:?} is on\n{screen}");
        self
    }
}
