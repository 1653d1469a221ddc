//! `rtrace top` on a terminal.

use super::{
    Next, Updates,
    view::{self, SHARES, View},
};
use crate::text::printable;
use anyhow::Result;
use ratatui::{
    DefaultTerminal, Frame,
    crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers},
    layout::{Constraint, Layout},
    style::{Color, Style, Stylize},
    text::{Line, Span},
    widgets::{Block, Borders, List, ListState, Paragraph},
};
use rtrace_recorder::inspect::Activity;
use std::time::Duration;

const KEY_INTERVAL: Duration = Duration::from_millis(30);
const BAR_CELLS: usize = 16;
const PAGE_ROWS: isize = 10;
/// The bars can be read without their colours too.
const BARS: [(&str, Color); 3] = [("█", Color::Green), ("▒", Color::Blue), ("░", Color::Red)];

#[derive(Default)]
struct Screen {
    view: View,
    /// The host and the id of the process that the user has chosen. Its row moves as the order changes.
    chosen: Option<(String, i32)>,
    shows_stacks: bool,
    list: ListState,
}

pub fn run(updates: &mut Updates) -> Result<()> {
    let outcome = show(&mut ratatui::try_init()?, updates);
    ratatui::restore();
    outcome
}

fn show(terminal: &mut DefaultTerminal, updates: &mut Updates) -> Result<()> {
    let (mut screen, mut is_stale) = (Screen::default(), true);
    while updates.is_in_time() {
        if std::mem::take(&mut is_stale) {
            terminal.draw(|frame| screen.draw(frame))?;
        }
        match updates.next(KEY_INTERVAL)? {
            Next::View(view) => (screen.view, is_stale) = (view, true),
            Next::Nothing => {}
            Next::End => break,
        }
        while event::poll(Duration::ZERO)? {
            is_stale = true;
            if matches!(event::read()?, Event::Key(key) if !screen.handle(key)) {
                return Ok(());
            }
        }
    }
    Ok(())
}

impl Screen {
    fn row(&self) -> usize {
        let is_chosen =
            |it: &Activity| self.chosen.as_ref().is_some_and(|(host, pid)| (&it.host, it.pid) == (host, *pid));
        self.view.processes.iter().position(is_chosen).unwrap_or(0)
    }

    /// Returns whether to go on.
    fn handle(&mut self, key: KeyEvent) -> bool {
        let step = match key.code {
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return false,
            KeyCode::Char('q') => return false,
            KeyCode::Up | KeyCode::Char('k') => -1,
            KeyCode::Down | KeyCode::Char('j') => 1,
            KeyCode::PageUp => -PAGE_ROWS,
            KeyCode::PageDown => PAGE_ROWS,
            KeyCode::Enter | KeyCode::Char('s') | KeyCode::Esc => {
                self.shows_stacks = !self.shows_stacks && key.code != KeyCode::Esc;
                0
            }
            _ => return true,
        };
        let row = self.row().saturating_add_signed(step).min(self.view.processes.len().saturating_sub(1));
        self.chosen = self.view.processes.get(row).map(|process| (process.host.clone(), process.pid));
        true
    }

    fn draw(&mut self, frame: &mut Frame<'_>) {
        let (title, details) = match self.view.processes.get(self.row()).filter(|_| self.shows_stacks) {
            Some(process) => stacks(process),
            None => ("Hot functions".into(), self.view.hot_functions()),
        };
        let detail_rows = (details.len() + 1).min(usize::from(frame.area().height) * 2 / 3) as u16;
        let heights =
            [Constraint::Length(2), Constraint::Fill(1), Constraint::Length(detail_rows), Constraint::Length(1)];
        let [head, rows, below, keys] = Layout::vertical(heights).areas(frame.area());
        let summary = if self.view.processes.is_empty() { "looking at the job...".into() } else { self.view.title() };
        let header = format!("{:BAR_CELLS$}{}", "", View::header());
        frame.render_widget(Paragraph::new(vec![Line::from(summary).bold(), Line::from(header).underlined()]), head);
        self.list.select(Some(self.row()));
        let list = List::new(self.view.processes.iter().map(with_bar)).highlight_symbol(">");
        frame.render_stateful_widget(list.highlight_style(Style::new().bold()), rows, &mut self.list);
        let details = Paragraph::new(details.into_iter().map(Line::from).collect::<Vec<_>>());
        frame.render_widget(details.block(Block::new().borders(Borders::TOP).title(format!("{title} "))), below);
        let legend =
            BARS.iter().zip(SHARES).flat_map(|(&(cell, colour), name)| [cell.fg(colour), format!(" {name}  ").into()]);
        frame.render_widget(legend.chain(["  ↑↓ choose   Enter stacks   q quit".dim()]).collect::<Line<'_>>(), keys);
    }
}

/// The first cell of the row is the list's mark for the chosen one.
fn with_bar(process: &Activity) -> Line<'static> {
    let end_of = |parts: usize| (process.shares[..parts].iter().sum::<f64>() * (BAR_CELLS - 1) as f64).round() as usize;
    let bar = (0..)
        .zip(BARS)
        .map(|(nth, (cell, colour))| cell.repeat(end_of(nth + 1).saturating_sub(end_of(nth))).fg(colour));
    let padding = " ".repeat((BAR_CELLS - 1).saturating_sub(end_of(BARS.len())));
    bar.chain([Span::from(padding + &view::line(process))]).collect()
}

/// The title and the lines. Threads that run only a runtime's code are left out, unless there is no other.
fn stacks(process: &Activity) -> (String, Vec<String>) {
    let who = process.rank.map_or(format!("process {}", process.pid), |rank| format!("rank {rank}"));
    let threads = (0..).zip(&process.stacks).filter(|(nth, stack)| *nth == 0 || stack.iter().any(|it| !it.is_runtime));
    let lines = threads.flat_map(|(nth, stack)| {
        let frames = stack.iter().rev().map(|frame| format!("  {}", printable(&frame.to_string())));
        [format!("thread {nth}")].into_iter().chain(frames)
    });
    (format!("Stacks of {who}, innermost first"), lines.collect())
}
