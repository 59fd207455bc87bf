//! Takes the terminal, and gives it back on every way out: return, panic and signal.

use std::io::{self, BufWriter, Stdout, Write};
use std::mem::ManuallyDrop;
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use crossterm::terminal::{EnterAlternateScreen, LeaveAlternateScreen, disable_raw_mode, enable_raw_mode};
use crossterm::{cursor, execute, style};
use ratatui::backend::CrosstermBackend;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::{Frame, Terminal};
use rustix::process::{getpgrp, getsid};
use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcsetattr};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

// Clicks, the wheel and drags. Crossterm's own command also asks for every move of the pointer,
// which would wake an idle viewer.
const MOUSE_ON: &str = "\x1b[?1000h\x1b[?1002h\x1b[?1006h";
const MOUSE_OFF: &str = "\x1b[?1006l\x1b[?1002l\x1b[?1000l";

static TAKEN: AtomicBool = AtomicBool::new(false);
/// While an editor has the terminal, Ctrl-C is meant for it.
static LENT: AtomicBool = AtomicBool::new(false);

/// Dropping ratatui's terminal would print to stderr, and so panic, once the terminal has hung up.
pub(crate) struct Screen(ManuallyDrop<Terminal<CrosstermBackend<BufWriter<Stdout>>>>);

impl Screen {
    pub(crate) fn open() -> io::Result<Self> {
        guard_exits()?;
        // One write a frame, so that it does not tear over SSH.
        let out = BufWriter::with_capacity(1 << 16, io::stdout());
        let screen = Self(ManuallyDrop::new(Terminal::new(CrosstermBackend::new(out))?));
        take()?;
        Ok(screen)
    }

    pub(crate) fn area(&mut self) -> io::Result<Rect> {
        self.0.autoresize()?;
        Ok(self.0.get_frame().area())
    }

    /// A frame of another size than the screen is passed over, since the resize brings a new one.
    pub(crate) fn show(&mut self, buffer: &Buffer) -> io::Result<()> {
        let paint = |frame: &mut Frame| {
            if frame.area() == buffer.area {
                frame.buffer_mut().clone_from(buffer);
            }
        };
        self.0.draw(paint).map(drop)
    }

    /// Makes the next frame paint every cell.
    pub(crate) fn wipe(&mut self) -> io::Result<()> {
        // `Terminal::clear` would ask where the cursor is, and wait for the answer.
        let size = self.0.size()?;
        self.0.resize(size.into())
    }

    pub(crate) fn lend(&mut self, command: &mut Command) -> io::Result<io::Result<ExitStatus>> {
        LENT.store(true, Ordering::SeqCst);
        give_back();
        let status = command.status();
        take()?;
        LENT.store(false, Ordering::SeqCst);
        self.wipe()?;
        Ok(status)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        give_back();
    }
}

fn take() -> io::Result<()> {
    enable_raw_mode()?;
    TAKEN.store(true, Ordering::SeqCst);
    // Ctrl-C and Ctrl-Z stay signals, so that they act whatever the viewer is doing.
    let mut modes = tcgetattr(io::stdin())?;
    modes.local_modes |= LocalModes::ISIG | LocalModes::NOFLSH;
    tcsetattr(io::stdin(), OptionalActions::Now, &modes)?;
    execute!(io::stdout(), EnterAlternateScreen, cursor::Hide, style::Print(MOUSE_ON))
}

/// Returns whether the terminal had been taken. Errors are dropped: it may be gone.
fn give_back() -> bool {
    let taken = TAKEN.swap(false, Ordering::SeqCst);
    if taken {
        let reset = style::SetAttribute(style::Attribute::Reset);
        _ = execute!(io::stdout(), style::Print(MOUSE_OFF), reset, LeaveAlternateScreen, cursor::Show);
        _ = disable_raw_mode();
    }
    taken
}

/// Signals get a thread of their own, so that they act at once.
fn guard_exits() -> io::Result<()> {
    static GUARDED: Mutex<bool> = Mutex::new(false);
    let mut guarded = GUARDED.lock().unwrap_or_else(PoisonError::into_inner);
    if *guarded {
        return Ok(());
    }
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP])?;
    std::thread::Builder::new().name("signals".into()).spawn(move || signals.forever().for_each(obey))?;
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        give_back();
        report(panic);
    }));
    *guarded = true;
    Ok(())
}

fn obey(signal: i32) {
    // In the session's own group, as under `ssh -t HOST heaplapse`, no shell is there to continue us.
    let would_hang = signal == SIGTSTP && getsid(None).is_ok_and(|session| session == getpgrp());
    if would_hang || LENT.load(Ordering::SeqCst) && matches!(signal, SIGINT | SIGQUIT) {
        return;
    }
    // Holding the lock keeps a frame from landing on the shell's screen.
    let mut stdout = io::stdout().lock();
    let taken = give_back();
    _ = stdout.flush();
    _ = emulate_default_handler(signal);
    // Only a stop returns, once the shell has continued us.
    if taken && take().is_ok() {
        _ = signal_hook::low_level::raise(signal_hook::consts::SIGWINCH);
    }
}
