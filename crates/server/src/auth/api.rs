//! The admin's routes for tokens.

use axum::http::Method;
use axum::response::Response;
use serde::Deserialize;
use serde_json::json;

use super::tokens::{Digest, digest, new_secret};
use super::{Caller, EVERY_PROJECT, Grant, ROLES, Standing, check_id};
use crate::database::{Json, Queries};
use crate::routes::{Access, Call, Route, reply};
use crate::{Code, Error, Result, clock};

const MAX_GRANTS: usize = 1000;

pub fn routes() -> Vec<Route> {
    vec![
        Route::get("/api/tokens", Access::Admin, list),
        Route::post("/api/tokens", Access::Admin, create),
        Route::new(Method::DELETE, "/api/tokens/{token}", Access::Admin, delete),
    ]
}

fn list(call: &Call) -> Result<Response> {
    let tokens = call.service.database.read(|database| {
        database.all("SELECT name, grants, create_time FROM tokens ORDER BY name", [], |row| {
            let (name, Json::<Vec<Grant>>(grants)) = (row.get::<_, String>(0)?, row.get(1)?);
            Ok(json!({"name": name, "grants": grants, "createTime": clock::format(row.get(2)?)}))
        })
    })?;
    reply(json!({"tokens": tokens}))
}

fn create(call: &Call) -> Result<Response> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Request {
        name: String,
        #[serde(default)]
        grants: Vec<Grant>,
    }
    let (service, Request { name, grants }) = (&call.service, call.json()?);
    check_id("name for a token", &name)?;
    if grants.len() > MAX_GRANTS {
        return Err(Error::invalid(format!("a token can have at most {MAX_GRANTS} grants")));
    }
    let (secret, grants) = (new_secret()?, grants.into_iter().map(checked).collect::<Result<Vec<_>>>()?);
    let row = (&name, digest(&secret), Json(&grants), service.clock.now());
    if service.database.write(|transaction| transaction.run("INSERT OR IGNORE INTO tokens VALUES (?, ?, ?, ?)", row))?
        == 0
    {
        return Err(Error::new(
            Code::AlreadyExists,
            format!("there is a token named {name}; delete it, or choose another name"),
        ));
    }
    let response = reply(json!({"name": name, "grants": grants, "token": secret}));
    service.tokens.callers.lock().insert(digest(&secret), Caller { name, standing: Standing::Member, grants });
    response
}

fn checked(Grant { project, role }: Grant) -> Result<Grant> {
    if project != EVERY_PROJECT {
        check_id("project", &project)?;
    }
    let (role, names) = (role.trim_start_matches("roles/"), ROLES.iter().map(|(name, _)| *name).collect::<Vec<_>>());
    if !names.contains(&role) {
        return Err(Error::invalid(format!("there is no role {role:.100}; the roles are {}", names.join(", "))));
    }
    Ok(Grant { project, role: role.into() })
}

fn delete(call: &Call) -> Result<Response> {
    let (name, sql) = (call.param("token"), "DELETE FROM tokens WHERE name = ? RETURNING digest");
    let deleted =
        call.service.database.write(|transaction| transaction.first(sql, [name], |row| row.get::<_, Digest>(0)))?;
    call.service
        .tokens
        .callers
        .lock()
        .remove(&deleted.ok_or_else(|| Error::not_found(format!("there is no token named {name}")))?);
    reply(json!({}))
}
