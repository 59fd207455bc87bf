//! The loop: draw, sleep until there is input or something is due, and apply all of it.

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use heaplapse_analysis::Recording;
use heaplapse_analysis::findings::Kind;
use heaplapse_format::StackId;
use ratatui::buffer::Buffer;

use crate::data::sites::SiteColumn;
use crate::data::{Data, News};
use crate::editor::Editor;
use crate::input::Input;
use crate::kept::Kept;
use crate::source::Sources;
use crate::state::{Order, State, Tab};
use crate::terminal::Screen;
use crate::theme::Theme;
use crate::update::{self, Effect};
use crate::widgets::canvas::Canvas;
use crate::{Followed, Follower, Options, view};

const REPLAY_FRAME: Duration = Duration::from_millis(40);
/// Input that follows a frame this closely is a held key or a drag.
const HELD: Duration = Duration::from_millis(120);
/// While a range is being selected, slow queries wait out the pause before a key starts to repeat.
const SELECTING: Duration = Duration::from_millis(700);
const FOLLOW_EVERY: Duration = Duration::from_millis(500);
/// Following waits this many times as long as it last took, to leave the machine to the recorded program.
const FOLLOW_RESTS: u32 = 10;
/// A file that has not grown for this long may have lost its writer. An idle program looks the same.
const SILENCE: Duration = Duration::from_secs(10);
const CANNOT_FOLLOW: &str = "Cannot follow the recording";

/// The order of the sites, the selected one, and the finding on show.
type Choice = (Order<SiteColumn>, Option<StackId>, usize);

fn choice(state: &State) -> Choice {
    (state.sites.order, state.sites.picked, state.sites.finding)
}

pub(crate) struct App<'a> {
    pub(crate) state: State,
    pub(crate) data: Data,
    theme: Theme,
    follower: Option<Follower<'a>>,
    until_complete: bool,
    pub(crate) last_grew: Option<Instant>,
    /// What the viewer chose by itself, until the user chooses.
    offered: Option<Choice>,
}

impl<'a> App<'a> {
    pub(crate) fn new(recording: Recording, options: Options<'a>, theme: Theme) -> Self {
        let mut data = Data::new(recording);
        (data.base, data.title, data.folding) = (options.base, options.title, options.folding);
        (data.suppressions, data.sources) = (options.suppressions, Sources::new(options.source_dirs).into());

        let mut state = State { narrowing: options.scope, ..State::default() };
        state.clock.set_length(data.recording.duration_ns(), data.recording.interval_ns());
        let (from, to) = (state.narrowing.from_ns.take(), state.narrowing.to_ns.take());
        if from.or(to).is_some() {
            state.clock.select_ns(from.unwrap_or(0)..to.unwrap_or(u64::MAX));
        }
        if data.base.is_some() {
            state.tab = Tab::Diff;
        }
        let Options { follower, until_complete, .. } = options;
        let mut app = Self { state, data, theme, follower, until_complete, last_grew: None, offered: None };
        app.offer_finding();
        app
    }

    /// The first screen is about memory that is held. Churn can wait for `n`.
    fn offer_finding(&mut self) {
        let notes = self.data.notes(&self.state);
        let first = notes.first().and_then(|note| note.finding.as_ref());
        if let Some(first) = first.filter(|first| first.kind != Kind::Churn) {
            update::select_finding(&mut self.state, first, 0);
        }
        self.offered = Some(choice(&self.state));
    }

    pub(crate) fn draw(&mut self, buffer: &mut Buffer) {
        self.data.pace.behind.set(false);
        let mut canvas = Canvas::new(buffer, self.theme);
        view::draw(&mut canvas, &mut self.state, &self.data);
        self.state.targets = canvas.targets;
        self.theme.finish(buffer);
    }

    fn follows(&self) -> bool {
        self.follower.is_some() && !self.until_complete || !self.data.recording.complete()
    }

    /// Tells whether the screen has to be drawn again.
    pub(crate) fn follow(&mut self) -> bool {
        self.offered.take_if(|offered| *offered != choice(&self.state) || self.state.stacks.opened.is_some());
        let recording = &mut self.data.recording;
        let kept = Kept::of(&mut self.state, recording);
        let followed = match &mut self.follower {
            Some(follower) => follower(recording),
            None => crate::refresh(recording),
        };
        match followed {
            Ok(Followed::Unchanged) => return self.note_silence(),
            Ok(Followed::Grew) => {}
            Ok(Followed::Replaced) => kept.restore(&mut self.state, recording),
            Err(cause) => {
                let message = Some(format!("{CANNOT_FOLLOW}: {cause}"));
                let is_new = std::mem::replace(&mut self.state.message, message) != self.state.message;
                return self.note_silence() || is_new;
            }
        }
        self.state.clock.set_length(recording.duration_ns(), recording.interval_ns());
        self.state.message.take_if(|message| message.starts_with(CANNOT_FOLLOW));
        (self.data.news, self.last_grew) = (News::Fresh, Some(Instant::now()));
        self.data.forget();
        if self.offered.is_some() {
            self.offer_finding();
        }
        true
    }

    /// Tells whether the header has something else to say.
    fn note_silence(&mut self) -> bool {
        let silence = self.last_grew.map(|grew| grew.elapsed()).filter(|silence| *silence >= SILENCE);
        let Some(silence) = silence.filter(|_| !self.data.recording.complete()) else { return false };
        if self.data.news == News::Fresh {
            // The notes left out the warning that the file may be cut short.
            self.data.forget();
        }
        let seconds = silence.as_secs();
        let news = News::Silent { seconds: if seconds < 60 { seconds } else { seconds / 60 * 60 } };
        std::mem::replace(&mut self.data.news, news) != news
    }

    fn edit(&mut self, screen: &mut Screen, path: &Path, line: u32) -> io::Result<()> {
        let editor = Editor::from_environment(|name| std::env::var_os(name));
        self.state.clock.pause();
        self.state.message = editor.complaint(screen.lend(&mut editor.command(path, line))?);
        self.data.sources.get_mut().forget();
        Ok(())
    }
}

pub(crate) fn run(recording: Recording, options: Options) -> io::Result<()> {
    let theme = Theme::from_environment(|name| std::env::var(name).ok());
    let (mut input, mut screen) = (Input::open()?, Screen::open()?);
    screen.draw(|buffer| {
        let area = buffer.area;
        Canvas::new(buffer, theme).notice(area, "Adding up the recording...");
    })?;
    let mut app = App::new(recording, options, theme);
    let (mut changed, mut drawn, mut ticked) = (true, Instant::now(), Instant::now());
    let mut follow_at = drawn + FOLLOW_EVERY;
    loop {
        if changed {
            screen.draw(|buffer| app.draw(buffer))?;
            drawn = Instant::now();
        }
        let (playing, behind) = (app.state.clock.is_playing(), app.data.pace.behind.get());
        let due = [
            playing.then(|| drawn + REPLAY_FRAME),
            behind.then(|| drawn + if app.state.clock.anchor.is_some() { SELECTING } else { HELD }),
            app.follows().then_some(follow_at),
        ];
        let batch = input
            .wait(due.into_iter().flatten().min().map(|due| due.saturating_duration_since(Instant::now())))?;
        if batch.hung_up {
            return Ok(());
        }
        if batch.disturbed {
            screen.wipe()?;
        }
        changed = playing || behind || batch.disturbed || !batch.events.is_empty();
        app.state.clock.advance(std::mem::replace(&mut ticked, Instant::now()).elapsed());
        let is_held = !batch.events.is_empty() && drawn.elapsed() < HELD;
        // Keys act on true answers. Only the drawing is hurried.
        app.data.pace.hurried.set(false);
        let had_input = !batch.events.is_empty();
        for event in batch.events {
            match update::update(&mut app.state, &app.data, event) {
                Some(Effect::Quit) => return Ok(()),
                Some(Effect::Redraw) => screen.wipe()?,
                Some(Effect::Edit(path, line)) => app.edit(&mut screen, &path, line)?,
                None => {}
            }
        }
        app.data.pace.hurried.set(is_held || had_input && app.state.clock.anchor.is_some());
        if app.follows() && !is_held && Instant::now() >= follow_at {
            let start = Instant::now();
            if app.follow() {
                screen.draw(|buffer| app.draw(buffer))?;
            }
            follow_at = Instant::now() + FOLLOW_EVERY.max(start.elapsed() * FOLLOW_RESTS);
        } else if is_held {
            follow_at = follow_at.max(Instant::now() + HELD);
        }
    }
}
