use std::io;

use crate::terminal::Message;

/// Why a command failed.
pub enum Failure {
    Refused(Vec<Message>),
    Output(io::Error),
}

impl From<unmoor::Error> for Failure {
    fn from(error: unmoor::Error) -> Self {
        Self::Refused(error.findings().iter().map(Message::from).collect())
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Output(error)
    }
}

impl From<Message> for Failure {
    fn from(message: Message) -> Self {
        Self::Refused(vec![message])
    }
}
