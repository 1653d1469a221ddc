//! The attributes that every archive defines, with the same references. A source can add more to the `Registry`.

use rtrace_otf2::{AttributeRef, Type};

#[derive(Clone, Copy)]
pub enum Attribute {
    /// Most calls have this attribute, and the reference 0 takes one byte less.
    Caller,
    ProcessId,
    ThreadId,
    Signal,
    Polls,
    PollTime,
    LostEvents,
    EndUnseen,
    Unwound,
    MigratedFrom,
    BeginUnseen,
    Peer,
    Tag,
    TaskId,
    SubmitOrder,
    MessageKind,
    MessageRole,
    SinceSubmission,
}

/// The name, description and type of each `Attribute`, in the same order.
pub const ATTRIBUTES: [(&str, &str, Type); 18] = [
    ("Caller", "The function that made the call, with its file and line", Type::STRING),
    ("ProcessId", "Process identifier", Type::UINT64),
    ("ThreadId", "Thread identifier", Type::UINT64),
    ("Signal", "The signal that ended the process", Type::UINT64),
    ("Polls", "Fruitless calls that are folded into this region", Type::UINT64),
    ("PollTime", "Nanoseconds that the folded calls spent in MPI", Type::UINT64),
    ("LostEvents", "Enter and Leave events that found the buffer full", Type::UINT64),
    ("EndUnseen", "The call was not seen to return, and was over by this time or was cut off by it", Type::UINT64),
    ("Unwound", "An exception or longjmp left the function at this time", Type::UINT64),
    ("MigratedFrom", "The processor that the thread ran on before", Type::UINT64),
    ("BeginUnseen", "The thread was in the call when the recording began", Type::UINT64),
    ("Peer", "The rank that the call names, in its communicator", Type::UINT64),
    ("Tag", "The tag that the call names", Type::UINT64),
    ("TaskId", "The task's number, which no other in the archive has", Type::UINT64),
    ("SubmitOrder", "The task's place among those that its process has submitted", Type::UINT64),
    ("MessageKind", "What the message is to the program", Type::STRING),
    ("MessageRole", "Its part in work stealing: steal, grant or refusal", Type::STRING),
    ("SinceSubmission", "Nanoseconds from the task's submission to its start", Type::UINT64),
];

impl From<Attribute> for AttributeRef {
    fn from(attribute: Attribute) -> Self {
        Self(attribute as u32)
    }
}
