//! `coracle why` and `coracle status`.

use std::{fmt::Display, time::Duration};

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
    show(&patiently(coracle_explain::why(&session.client, &subject, &namespace, Timestamp::now())).await?, output)
}

pub async fn status(session: Session, output: Output) -> Result<(), Fatal> {
    show(&patiently(coracle_explain::status(&session.client, Timestamp::now())).await?, output)
}

/// A server without its datastore has each request repeated for most of a minute.
async fn patiently<T>(answer: impl Future<Output = T>) -> T {
    let mut answer = Box::pin(answer);
    if let Ok(answer) = tokio::time::timeout(Duration::from_secs(5), &mut answer).await {
        return answer;
    }
    crate::logging::write_line("coracle: still waiting for the server; `coracle doctor` there tells what is wrong");
    answer.await
}

fn show(answer: &(impl Display + Serialize), output: Output) -> Result<(), Fatal> {
    print(&match output {
        Output::Text => answer.to_string(),
        Output::Json => serde_json::to_string_pretty(answer)?,
    })
}
