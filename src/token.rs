//! `penstock token`: the admin makes, lists and deletes the service's tokens.

use clap::{Args, Subcommand};
use penstock_plan::Result;
use serde_json::{Value, json};

use crate::client::{ClientArguments, Method, escape, items, text};
use crate::terminal::table;

#[derive(Args)]
pub struct TokenArguments {
    #[command(subcommand)]
    command: TokenCommand,
    #[command(flatten)]
    client: ClientArguments,
}

#[derive(Subcommand)]
enum TokenCommand {
    /// Make a token, and print it. It can't be shown again
    Create {
        /// What to call it, such as its holder's name
        name: String,
        /// A role in --project, or PROJECT=ROLE, where * is every project; may be repeated. The roles are
        /// datapipelines.{viewer,invoker,admin}, dataflow.{viewer,developer,admin} and
        /// pubsub.{viewer,publisher,subscriber,editor,admin}
        #[arg(long = "role", value_name = "[PROJECT=]ROLE", value_delimiter = ',')]
        roles: Vec<String>,
    },
    /// List the tokens, with their roles
    List,
    /// Delete a token, and end its sign-ins
    Delete {
        /// Its name
        name: String,
    },
}

impl TokenArguments {
    /// Carries it out, and gives what to print.
    pub fn run(&self) -> Result<String> {
        let client = self.client.connect()?;
        match &self.command {
            TokenCommand::Create { name, roles } => {
                let grants = roles.iter().map(|role| role.split_once('=').unwrap_or((&client.project, role)));
                let grants: Vec<Value> =
                    grants.map(|(project, role)| json!({"project": project, "role": role})).collect();
                Ok(text(&client.post("/api/tokens", &json!({"name": name, "grants": grants}))?["token"]) + "\n")
            }
            TokenCommand::List => {
                let grant = |grant: &Value| format!("{}={}", text(&grant["project"]), text(&grant["role"]));
                let row = |token: &Value| {
                    let grants: Vec<String> = items(&token["grants"]).iter().map(grant).collect();
                    [text(&token["name"]), format!("{:.10}", text(&token["createTime"])), grants.join(",")]
                };
                Ok(table(
                    ["NAME", "CREATED", "ROLES"],
                    client.list("/api/tokens", "tokens", usize::MAX)?.iter().map(row),
                ))
            }
            TokenCommand::Delete { name } => {
                client.call(Method::DELETE, &format!("/api/tokens/{}", escape(name)), None).map(|_| String::new())
            }
        }
    }
}
