//! Picks one way to sign in, in azurerm's order: certificate, secret, OIDC, managed identity, Azure CLI.
//!
//! Only the first one that is configured is tried, so a wrong secret never falls through to another identity.

use std::error::Error;
use std::sync::Arc;

use azure_core::cloud::CustomConfiguration;
use azure_core::credentials::TokenCredential;
use azure_core::http::policies::{Policy, PolicyResult};
use azure_core::http::{ClientOptions, Context, Request, Transport};
use azure_identity as identity;
use base64::prelude::*;
use url::Url;

use super::assertion::Assertion;
use super::cloud::Cloud;
use crate::settings::{Settings, from_process};

type Found<T> = Result<T, Box<dyn Error>>;

pub fn choose(settings: &Settings, cloud: &Cloud, http: &reqwest::Client) -> Found<Arc<dyn TokenCredential>> {
    let in_aks = settings.flag("use_aks_workload_identity")? == Some(true);
    let from_aks = |name| from_process(name).filter(|_| in_aks);
    let client_id = settings.text_or_file("client_id", "client_id_file_path")?.or_else(|| from_aks("AZURE_CLIENT_ID"));
    let tenant_id = settings.text("tenant_id").map(String::from).or_else(|| from_aks("AZURE_TENANT_ID"));
    let ids = || {
        let missing = "signing in needs tenant_id and client_id; set them in the provider's azure block, or as \
                       ARM_TENANT_ID and ARM_CLIENT_ID";
        tenant_id.clone().zip(client_id.clone()).ok_or(missing)
    };
    let client_options = options(cloud, http);
    let by_assertion = |assertion| -> Found<Arc<dyn TokenCredential>> {
        let options = identity::ClientAssertionCredentialOptions { client_options: client_options.clone() };
        let (tenant, client) = ids()?;
        Ok(identity::ClientAssertionCredential::new(tenant, client, assertion, Some(options))?)
    };

    if let Some(bundle) = certificate(settings)? {
        let (tenant, client) = ids()?;
        let audience = format!("{}/{tenant}/oauth2/v2.0/token", cloud.authority.trim_end_matches('/'));
        let password = settings.text("client_certificate_password").unwrap_or_default();
        by_assertion(Assertion::certificate(&bundle, password, client, audience)?)
    } else if let Some(secret) = settings.text_or_file("client_secret", "client_secret_file_path")? {
        let options = identity::ClientSecretCredentialOptions { client_options: client_options.clone() };
        let (tenant, client) = ids()?;
        Ok(identity::ClientSecretCredential::new(&tenant, client, secret.into(), Some(options))?)
    } else if let Some(path) = from_aks("AZURE_FEDERATED_TOKEN_FILE") {
        by_assertion(Assertion::File(path))
    } else if in_aks || settings.flag("use_oidc")? == Some(true) {
        by_assertion(federated(settings, cloud, http)?)
    } else if settings.flag("use_msi")? == Some(true) {
        managed_identity(settings, cloud, client_id)
    } else if settings.flag("use_cli")? != Some(false) {
        // The CLI takes a subscription or a tenant, not both.
        let subscription = settings.text("subscription_id").map(String::from);
        let tenant_id = tenant_id.filter(|_| subscription.is_none());
        let options = identity::AzureCliCredentialOptions { subscription, tenant_id, executor: None };
        Ok(identity::AzureCliCredential::new(Some(options))?)
    } else {
        Err("no way to sign in to Azure is set; give the provider's azure block client_secret, client_certificate_path, \
             use_oidc, use_msi or use_cli"
            .into())
    }
}

fn options(cloud: &Cloud, http: &reqwest::Client) -> ClientOptions {
    let mut custom = CustomConfiguration::default();
    custom.authority_host = cloud.authority.clone();
    let transport = Some(Transport::new(Arc::new(http.clone())));
    ClientOptions { transport, cloud: Some(Arc::new(custom.into())), ..Default::default() }
}

fn certificate(settings: &Settings) -> Found<Option<Vec<u8>>> {
    let Some(text) = settings.text("client_certificate") else { return Ok(settings.file("client_certificate_path")?) };
    let text: String = text.split_whitespace().collect();
    Ok(Some(BASE64_STANDARD.decode(text).map_err(|_| "client_certificate must be a PKCS#12 bundle in base64")?))
}

fn federated(settings: &Settings, cloud: &Cloud, http: &reqwest::Client) -> Found<Assertion> {
    let endpoint = settings.text("oidc_request_url").zip(settings.text("oidc_request_token"));
    if let (Some((url, token)), Some(connection)) = (endpoint, settings.text("ado_pipeline_service_connection_id")) {
        let query = [("api-version", "7.1"), ("serviceConnectionId", connection)];
        let request = http.post(url).query(&query).bearer_auth(token).header("content-length", "0");
        Ok(Assertion::Request { request: request.into(), field: "oidcToken" })
    } else if let Some(token) = settings.text("oidc_token") {
        Ok(Assertion::Token(token.into()))
    } else if let Some(path) = settings.text("oidc_token_file_path") {
        Ok(Assertion::File(path.into()))
    } else if let Some((url, token)) = endpoint {
        let request = http.get(url).query(&[("audience", cloud.token_exchange)]).bearer_auth(token);
        Ok(Assertion::Request { request: request.into(), field: "value" })
    } else {
        Err("OIDC sign-in has no token; set oidc_token, oidc_token_file_path, or oidc_request_url with \
             oidc_request_token. In GitHub Actions, give the job the permission `id-token: write`"
            .into())
    }
}

fn managed_identity(settings: &Settings, cloud: &Cloud, client_id: Option<String>) -> Found<Arc<dyn TokenCredential>> {
    // The identity endpoint is local to the machine, so a proxy could not reach it.
    let mut client_options = options(cloud, &super::http::client().no_proxy().build()?);
    if let Some(endpoint) = settings.text("msi_endpoint") {
        let endpoint = endpoint.parse().map_err(|error| format!("msi_endpoint is not a URL: {error}"))?;
        client_options.per_call_policies.push(Arc::new(SendTo(endpoint)));
    }
    let user_assigned_id = client_id.map(identity::UserAssignedId::ClientId);
    let options = identity::ManagedIdentityCredentialOptions { user_assigned_id, client_options };
    Ok(identity::ManagedIdentityCredential::new(Some(options))?)
}

/// Sends a request, with its query, to another endpoint.
#[derive(Debug)]
struct SendTo(Url);

#[async_trait::async_trait]
impl Policy for SendTo {
    async fn send(&self, context: &Context, request: &mut Request, next: &[Arc<dyn Policy>]) -> PolicyResult {
        let mut url = self.0.clone();
        url.set_query(request.url().query());
        *request.url_mut() = url;
        next[0].send(context, request, &next[1..]).await
    }
}
