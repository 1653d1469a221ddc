//! Turns `tracing`'s events into log lines.

use super::{
    line::Line,
    output::{self, FILTER},
};
use std::fmt::{Debug, Write};
use tracing::{Event, Metadata, Subscriber, field::Field, subscriber::Interest};
use tracing_subscriber::{
    Layer,
    filter::Targets,
    layer::{Context, SubscriberExt},
};

/// Turns logging on, for this process and those that it forks. Only the first call has an effect.
pub fn install(filter: Targets) {
    if FILTER.set(filter).is_ok() {
        _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(Lines));
    }
}

struct Lines;

impl<S: Subscriber> Layer<S> for Lines {
    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        if output::is_wanted(metadata.target(), *metadata.level()) { Interest::always() } else { Interest::never() }
    }

    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        output::is_wanted(metadata.target(), *metadata.level())
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let (mut message, mut fields) = (String::new(), String::new());
        event.record(&mut |field: &Field, value: &dyn Debug| {
            _ = match field.name() {
                "message" => write!(message, "{value:?}"),
                name => write!(fields, " {name}={value:?}"),
            }
        });
        output::emit(Line::new(*event.metadata().level(), event.metadata().target(), &(message + &fields)));
    }
}
