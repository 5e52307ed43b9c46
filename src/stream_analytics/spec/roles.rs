//! The roles that a job's identity is to have, and the parts of a job that need them.

use std::fmt;

use super::job::{Attribute, Spec};
use super::value::Value;
use crate::stream_analytics::schema::job::{CONTENT_STORAGE_POLICY, STORAGE_ACCOUNT};
use crate::stream_analytics::schema::kinds::AUTHENTICATION;

#[derive(Clone, Debug, PartialEq)]
pub struct RoleAssignment {
    /// Its key in `role_assignments`.
    pub key: String,
    pub scope: String,
    pub role: Role,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    Named(String),
    /// A definition's ARM id, or its GUID alone.
    Id(String),
}

impl fmt::Display for RoleAssignment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "role_assignments[{:?}]", self.key)
    }
}

/// The parts of `spec` that sign in with the job's identity.
pub fn identity_users(spec: &Spec) -> Vec<Attribute> {
    let uses_it = |values: &Value| values[&AUTHENTICATION].is("Msi");
    let children = spec.children.iter().filter(|(_, child)| child.definition().is_some_and(|own| uses_it(&own.values)));
    let account = Some(Attribute::Setting(&STORAGE_ACCOUNT)).filter(|_| uses_it(&spec[&STORAGE_ACCOUNT]));
    account.into_iter().chain(children.map(|(id, _)| Attribute::Child(id.clone()))).collect()
}

/// What can be created before the job's identity has its roles.
pub fn without_identity_users(spec: &Spec) -> Spec {
    let mut bare = spec.clone();
    for user in identity_users(spec) {
        if let Attribute::Child(id) = user {
            bare.children.remove(&id);
        } else {
            bare.settings.set(&STORAGE_ACCOUNT, Value::Unset);
            bare.settings.set(&CONTENT_STORAGE_POLICY, Value::default_of(&CONTENT_STORAGE_POLICY));
        }
    }
    bare
}

/// Whether a service's `reason` for turning the job away may be a role that does not work yet. Each service has its own
/// words for that, and Azure passes on no code.
pub fn may_be_missing_role(reason: &str) -> bool {
    let reason = reason.to_lowercase();
    let signs = [
        "authoriz",
        "authenticat",
        "permission",
        "forbidden",
        "denied",
        "access",
        "login",
        "claim",
        "principal",
        "401",
        "403",
    ];
    signs.iter().any(|sign| reason.contains(sign))
}
