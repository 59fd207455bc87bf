//! The loop: draw, sleep until there is input, an answer or something due, and apply all of it.

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use heaplapse_analysis::Recording;

use crate::Options;
use crate::app::App;
use crate::editor::Editor;
use crate::input::Input;
use crate::terminal::Screen;
use crate::theme::Theme;
use crate::update::Effect;
use crate::worker::Worker;

/// After a key, a frame waits this long for its answers, so that quick ones show no gap first.
const PATIENCE: Duration = Duration::from_millis(15);
const PROGRESS_EVERY: Duration = Duration::from_millis(100);
const REPLAY_FRAME: Duration = Duration::from_millis(40);
const FOLLOW_EVERY: Duration = Duration::from_millis(500);
/// Following waits this many times as long as it last took, to leave the machine to the recorded program.
const FOLLOW_RESTS: u32 = 10;

struct Loop<'a> {
    app: App<'a>,
    worker: Worker,
    screen: Screen,
    /// Whether the screen may be behind the state.
    is_stale: bool,
    /// When a frame is to be shown even with gaps. Without a key, the last whole one stays until the next.
    show_by: Option<Instant>,
    replayed: Instant,
    /// When the follower was last called, until the screen has caught up with that.
    followed: Option<Instant>,
    follow_at: Instant,
}

pub(crate) fn run(recording: Recording, options: Options) -> io::Result<()> {
    let theme = Theme::from_environment(|name| std::env::var(name).ok());
    let (mut input, screen) = (Input::open()?, Screen::open()?);
    let now = Instant::now();
    let mut viewer = Loop {
        app: App::new(recording, options, theme),
        worker: Worker::default(),
        screen,
        is_stale: true,
        show_by: Some(now + PROGRESS_EVERY),
        replayed: now,
        followed: None,
        follow_at: now + FOLLOW_EVERY,
    };
    loop {
        if viewer.is_stale && viewer.step()? == Some(Effect::Quit) {
            return Ok(());
        }
        let timeout = viewer.due().map(|due| due.saturating_duration_since(Instant::now()));
        let batch = input.wait(timeout, viewer.worker.end_signals())?;
        if batch.hung_up {
            return Ok(());
        }
        if let Some(query) = batch.answered {
            viewer.worker.collect(query);
        }
        if batch.disturbed {
            viewer.screen.wipe()?;
        }
        if batch.disturbed || !batch.events.is_empty() {
            let soon = Instant::now() + PATIENCE;
            viewer.show_by = Some(viewer.show_by.map_or(soon, |by| by.min(soon)));
            viewer.is_stale = true;
            viewer.app.queue(batch.events);
        }
        viewer.keep_time();
    }
}

impl Loop<'_> {
    /// Applies the input that can be, draws a frame, and shows it if it is whole or due.
    fn step(&mut self) -> io::Result<Option<Effect>> {
        let is_due = self.show_by.is_some_and(|by| by <= Instant::now());
        while let Some(effect) = self.app.apply_input(is_due) {
            match effect {
                Effect::Quit => return Ok(Some(effect)),
                Effect::Redraw => self.screen.wipe()?,
                Effect::Edit(path, line) => self.edit(&path, line)?,
            }
        }
        self.app.state.work = self.worker.work();
        let frame = self.app.draw(self.screen.area()?);
        self.worker.turn_to(&frame.open, &self.app.data)?;
        self.is_stale = !frame.open.is_empty();
        if is_due || !self.is_stale {
            self.screen.show(&frame.buffer)?;
            self.app.state.targets = frame.targets;
            self.show_by = self.is_stale.then(|| Instant::now() + PROGRESS_EVERY);
        }
        Ok(None)
    }

    /// A replay and the follower go on only from a whole frame, so that neither outruns the queries.
    fn is_at_rest(&self) -> bool {
        !self.is_stale && self.worker.is_idle()
    }

    fn due(&mut self) -> Option<Instant> {
        if !self.is_at_rest() {
            return self.show_by;
        }
        if let Some(followed) = self.followed.take() {
            self.follow_at = Instant::now() + FOLLOW_EVERY.max(followed.elapsed() * FOLLOW_RESTS);
        }
        let next_frame = self.app.state.clock.is_playing().then_some(self.replayed + REPLAY_FRAME);
        next_frame.into_iter().chain(self.app.follows().then_some(self.follow_at)).min()
    }

    fn keep_time(&mut self) {
        let now = Instant::now();
        if !self.app.state.clock.is_playing() {
            self.replayed = now;
        }
        if !self.is_at_rest() {
            return;
        }
        if self.app.follows() && self.followed.is_none() && now >= self.follow_at {
            self.followed = Some(now);
            self.is_stale = self.app.follow();
        }
        if self.app.state.clock.is_playing() {
            self.app.state.clock.advance(now - self.replayed);
            self.replayed = now;
            self.is_stale = true;
        }
    }

    fn edit(&mut self, path: &Path, line: u32) -> io::Result<()> {
        let editor = Editor::from_environment(|name| std::env::var_os(name));
        self.app.state.clock.pause();
        self.app.state.message = editor.complaint(self.screen.lend(&mut editor.command(path, line))?);
        self.app.data.sources.forget();
        Ok(())
    }
}
