//! `coracle why` and `coracle status`.

use std::fmt::Display;

use coracle_clock::Timestamp;
use coracle_explain::Subject;
use serde::Serialize;

use crate::{
    Fatal,
    cli::Output,
    session::{Session, print},
};

pub async fn why(session: Session, subject: Subject, namespace: Option<String>, output: Output) -> Result<(), Fatal> {
    let namespace = namespace.unwrap_or(session.namespace);
    show(&coracle_explain::why(&session.client, &subject, &namespace, Timestamp::now()).await?, output)
}

pub async fn status(session: Session, output: Output) -> Result<(), Fatal> {
    show(&coracle_explain::status(&session.client, Timestamp::now()).await?, output)
}

fn show(answer: &(impl Display + Serialize), output: Output) -> Result<(), Fatal> {
    print(&match output {
        Output::Text => answer.to_string(),
        Output::Json => serde_json::to_string_pretty(answer)?,
    })
}
