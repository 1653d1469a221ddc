//! Formats a process's MPI records in the way that `programs/expect.h` formats the expected ones.

use crate::{Archive, Event};
use std::collections::HashMap;

impl Event {
    pub(crate) fn is_send(&self) -> bool {
        matches!(&*self.kind, "MPI_SEND" | "MPI_ISEND")
    }

    pub(crate) fn is_receive(&self) -> bool {
        matches!(&*self.kind, "MPI_RECV" | "MPI_IRECV")
    }

    pub(crate) fn is_collective(&self) -> bool {
        matches!(&*self.kind, "MPI_COLLECTIVE_END" | "NON_BLOCKING_COLLECTIVE_COMPLETE")
    }

    pub(crate) fn peer_rank(&self) -> u64 {
        self.number(if self.is_send() { "Receiver" } else { "Sender" })
    }
}

impl Archive {
    /// All events, with each completion of a receive or a collective moved to where it was posted.
    pub(crate) fn in_posting_order(&self) -> Vec<&Event> {
        let (mut ordered, mut open) = (vec![], HashMap::new());
        for event in &self.events {
            let request = || (event.process(), event.number("Request"));
            match &*event.kind {
                "MPI_IRECV_REQUEST" | "NON_BLOCKING_COLLECTIVE_REQUEST" => {
                    assert!(open.insert(request(), ordered.len()).is_none(), "{event:?} starts a request twice");
                    ordered.push(event);
                }
                "MPI_IRECV" | "NON_BLOCKING_COLLECTIVE_COMPLETE" | "MPI_REQUEST_CANCELLED" => {
                    ordered[open.remove(&request()).unwrap_or_else(|| panic!("{event:?} was never started"))] = event;
                }
                _ => ordered.push(event),
            }
        }
        assert_eq!(open, HashMap::new(), "requests never complete");
        ordered
    }

    pub fn transcript(&self, process: u64) -> String {
        let events = self.in_posting_order().into_iter().filter(|event| event.process() == process);
        events.filter_map(|event| self.line(event)).collect()
    }

    fn line(&self, event: &Event) -> Option<String> {
        let transfer = |bytes| Some(format!("access peer={} bytes={}\n", event.word("Remote"), event.word(bytes)));
        match &*event.kind {
            "RMA_PUT" | "RMA_GET" => return transfer("Bytes"),
            "RMA_ATOMIC" => return transfer("Sent"),
            "IO_OPERATION_COMPLETE" => return Some(format!("access bytes={}\n", event.word("Bytes Result"))),
            _ => {}
        }
        let (what, details) = if event.is_send() || event.is_receive() {
            let details =
                format!(" peer={} tag={} bytes={}", event.peer_rank(), event.number("Tag"), event.number("Length"));
            (if event.is_send() { "send" } else { "recv" }, details)
        } else if event.is_collective() && !event.word("Operation").ends_with("_HANDLE") {
            let [operation, root, sent, received] =
                ["Operation", "Root", "Sent", "Received"].map(|field| event.word(field));
            ("collective", format!(" {operation} root={root} sent={sent} received={received}"))
        } else {
            (event.kind == "COMM_CREATE").then_some(("create", String::new()))?
        };
        let side = |side: &Vec<u64>| side.iter().map(u64::to_string).collect::<Vec<_>>().join(",");
        Some(format!("{what} [{}]{details}\n", self.groups_of(event).iter().map(side).collect::<Vec<_>>().join("|")))
    }
}
