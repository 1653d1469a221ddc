//! Waits for the other end of a point-to-point message.

use super::wait::{Found, Kind};
use crate::{
    messages::Message,
    trace::{NONE, Role, Visit},
};

pub fn find(found: &mut Found<'_>, messages: &[Message]) {
    let trace = found.trace;
    for &Message { send, receive } in messages {
        let (sent, received) = (trace.send(send), trace.receive(receive));
        let [sender, receiver] = [send, receive].map(|end| move |state| Visit { location: end.location, state });
        found.add(Kind::LateSender, receiver(received.completed), sender(sent.posted));
        found.add_unless_returned(Kind::LateReceiver, sender(sent.completed), receiver(received.posted));
        // A program that probes has its message before it posts the receive.
        if received.posted != received.completed && received.posted != NONE && sent.posted != NONE {
            let (posted, sent) = (receiver(received.posted), sender(sent.posted));
            if trace.role(posted) == Role::MatchingProbe {
                found.add(Kind::LateSender, posted, sent);
            } else if trace.state(sent).start <= trace.state(posted).end {
                found.add_polling(Kind::LateSender, posted, sent);
            }
        }
    }
}
