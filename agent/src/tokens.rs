//! Join tokens: `coracle token`, and the one that the server leaves in `DATA/join-token`.

use std::{path::Path, time::Duration};

use coracle_client::{
    Client, Query, Write,
    join::{TOKEN_NAMESPACE, TOKEN_TYPE, Token, TokenRecord},
};
use coracle_clock::Timestamp;
use coracle_model::kinds::SECRET;
use k8s_openapi::api::core::v1::Secret;

use crate::{
    Fatal,
    cli::{Output, TokenCommand},
    data_dir,
    logging::printable,
    session::{Session, print},
};

pub async fn run(session: Session, command: TokenCommand) -> Result<(), Fatal> {
    let client = &session.client;
    match command {
        TokenCommand::Create { ttl, description } => {
            let authority =
                session.trust.fingerprint().ok_or_else(|| Fatal("the kubeconfig has no CA certificate".into()))?;
            print(&create(client, authority, Some(ttl).filter(|ttl| !ttl.is_zero()), &description).await?.reveal())
        }
        TokenCommand::List { format } => {
            let query = Query { fields: format!("type={TOKEN_TYPE}"), ..Query::in_namespace(TOKEN_NAMESPACE) };
            let records: Vec<_> =
                client.list::<Secret>(&query).await?.items.iter().filter_map(TokenRecord::read).collect();
            print(&match format.output {
                Output::Json => serde_json::to_string_pretty(&records)?,
                Output::Text => table(&records, Timestamp::now()),
            })
        }
        TokenCommand::Revoke { id } => {
            let id = id.parse::<Token>().map_or(id, |token| token.id);
            let secret = client
                .get::<Secret>(&TokenRecord::key(&id))
                .await?
                .filter(|secret| TokenRecord::read(secret).is_some());
            let secret = secret
                .ok_or_else(|| Fatal("there is no token with that id; `coracle token list` shows them".into()))?;
            client.write(&Write::delete(&secret)).await?;
            print(&format!("the token {id} is revoked; nodes that joined with it stay"))
        }
    }
}

/// Makes the file's token if there is no file. A revoked token thus stays revoked until someone deletes its file.
pub async fn ensure_file(client: &Client, authority: String, path: &Path) -> Result<(), Fatal> {
    let stored = std::fs::read_to_string(path).ok().and_then(|text| text.parse::<Token>().ok());
    if stored.is_none_or(|token| token.authority != authority) {
        let token = create(client, authority, None, "the server's join-token file").await?;
        data_dir::write(path, &format!("{}\n", token.reveal()))?;
    }
    Ok(())
}

async fn create(
    client: &Client,
    authority: String,
    lifetime: Option<Duration>,
    description: &str,
) -> Result<Token, Fatal> {
    let token = Token::generate(authority);
    client
        .write(&Write::create_value(&SECRET, TokenRecord::key(&token.id), &token.secret(lifetime, description)))
        .await?;
    Ok(token)
}

fn table(records: &[TokenRecord], now: Timestamp) -> String {
    let row = |record: &TokenRecord| {
        let expires = match record.expires {
            None => "never".to_owned(),
            Some(_) if record.is_expired(now) => "expired".to_owned(),
            Some(time) => time.to_string(),
        };
        [record.id.clone(), record.created.to_string(), expires, printable(&record.description)]
    };
    let rows =
        [["ID", "CREATED", "EXPIRES", "DESCRIPTION"].map(String::from)].into_iter().chain(records.iter().map(row));
    rows.map(|[id, created, expires, about]| {
        format!("{id:10}{created:22}{expires:22}{about}").trim_end().to_owned() + "\n"
    })
    .collect()
}
