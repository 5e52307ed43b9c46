//! The table of routes.

use axum::Router;
use axum::routing::{get, post};

use super::response::ApiError;
use super::state::ApiState;
use super::{lists, operations, status, tasks};

pub fn router(state: ApiState) -> Router {
    Router::new()
        .route("/v1/health", get(status::health))
        .route("/v1/ready", get(status::ready))
        .route("/v1/status", get(status::overall))
        .route("/v1/status/tasks", get(status::all_tasks))
        .route("/v1/status/tasks/{name}", get(status::one_task))
        .route("/metrics", get(status::metrics))
        .route("/v1/tasks", get(tasks::list).post(tasks::create))
        .route("/v1/tasks/{name}", get(tasks::get).patch(tasks::update).delete(tasks::delete))
        .route("/v1/tasks/{name}/elements", get(lists::elements))
        .route("/v1/tasks/{name}/runs", get(lists::runs))
        .route("/v1/tasks/{name}/commands", get(lists::commands))
        .route("/v1/tasks/{name}/runs/{id}", get(lists::run))
        .route("/v1/tasks/{name}/{operation}", post(operations::operate))
        .fallback(async || ApiError::no_such_route())
        .with_state(state)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use regex_lite::Regex;

    /// The first group of each match.
    fn find_all<'t>(pattern: &str, text: &'t str) -> Vec<&'t str> {
        Regex::new(pattern).unwrap().captures_iter(text).map(|captures| captures.get(1).unwrap().as_str()).collect()
    }

    /// A router cannot list its routes, so they are read from the source.
    fn routes_in_code() -> BTreeSet<String> {
        let mut operations = find_all(r#"(?m)^ +"(\w+)" (?:if \w+ )?=>"#, include_str!("operations.rs"));
        operations.extend(find_all(r#"operation == "(\w+)""#, include_str!("operations.rs")));
        let mut routes = BTreeSet::new();
        for line in find_all(r#"(?m)^ +\.route\((.*)\)$"#, include_str!("routes.rs")) {
            let path = line.split('"').nth(1).unwrap().replace("{name}", "NAME").replace("{id}", "ID");
            for method in find_all(r"\b(get|post|patch|delete)\(", line) {
                let route = format!("{} {path}", method.to_uppercase());
                routes.extend(operations.iter().map(|operation| route.replace("{operation}", operation)));
            }
        }
        routes
    }

    #[test]
    fn the_reference_page_has_every_route_and_no_other() {
        let documented = find_all(r"(?m)^\| `([A-Z]+ /[^`]*)`", include_str!("../../../docs/reference/watch-api.md"));
        assert_eq!(BTreeSet::from_iter(documented.into_iter().map(String::from)), routes_in_code());
    }
}
