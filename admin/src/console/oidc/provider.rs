//! The authorization code flow, with PKCE.
//!
//! Each step reads the provider's metadata and keys afresh. So a rotated key works at once, a
//! withdrawn one stops at once, and replicas have nothing to share.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use openidconnect::{
    AdditionalClaims, AuthType, AuthorizationCode, ClientId, ClientSecret, CsrfToken,
    EndpointMaybeSet, EndpointNotSet, EndpointSet, IdToken, IssuerUrl, Nonce, OAuth2TokenResponse,
    PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, Scope, TokenResponse, UserInfoClaims,
    core::{
        CoreAuthenticationFlow, CoreClient, CoreClientAuthMethod, CoreGenderClaim,
        CoreJweContentEncryptionAlgorithm, CoreJwsSigningAlgorithm, CoreProviderMetadata,
    },
};
use remit_control::principals::single_sign_on::{Identity, Person};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use url::Url;

use super::{
    Args, CALLBACK, groups,
    transport::{Transport, is_private},
};

type Client = CoreClient<
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointMaybeSet,
    EndpointMaybeSet,
>;
type OpenIdToken = IdToken<
    OtherClaims,
    CoreGenderClaim,
    CoreJweContentEncryptionAlgorithm,
    CoreJwsSigningAlgorithm,
>;

#[derive(Debug, Serialize, Deserialize)]
struct OtherClaims {
    #[serde(flatten)]
    claims: Map<String, Value>,
}

impl AdditionalClaims for OtherClaims {}

/// What ties the provider's answer to one attempt to sign in.
#[derive(Serialize, Deserialize)]
pub struct Proof {
    nonce: Nonce,
    verifier: PkceCodeVerifier,
}

pub struct Provider {
    args: Args,
    issuer: IssuerUrl,
    client_id: ClientId,
    redirect: RedirectUrl,
    transport: Transport,
}

impl Provider {
    /// It asks the provider nothing, so admin starts, and tokens work, while that is down.
    pub fn new(args: &Args) -> Result<Option<Self>> {
        let (Some(issuer), Some(client_id), Some(public_url)) =
            (&args.oidc_issuer, &args.oidc_client_id, &args.public_url)
        else {
            return Ok(None);
        };
        let issuer = IssuerUrl::new(issuer.clone()).context("--oidc-issuer is not a URL")?;
        for (flag, url) in [("--oidc-issuer", issuer.url()), ("--public-url", public_url)] {
            ensure!(is_private(url), "{flag} must be an https URL, unless it is on loopback");
        }
        ensure!(public_url.path() == "/", "--public-url must have no path");
        Ok(Some(Self {
            args: args.clone(),
            client_id: ClientId::new(client_id.clone()),
            redirect: RedirectUrl::from_url(public_url.join(CALLBACK)?),
            transport: Transport::new(issuer.url())?,
            issuer,
        }))
    }

    /// Whether browsers reach admin over HTTPS.
    pub fn is_secure(&self) -> bool {
        self.redirect.url().scheme() == "https"
    }

    async fn discover(&self) -> Result<CoreProviderMetadata> {
        let metadata = CoreProviderMetadata::discover_async(self.issuer.clone(), &self.transport);
        metadata.await.context("could not read the provider's metadata")
    }

    fn client(&self, metadata: CoreProviderMetadata) -> Client {
        let basic = (metadata.token_endpoint_auth_methods_supported())
            .is_none_or(|methods| methods.contains(&CoreClientAuthMethod::ClientSecretBasic));
        let secret = self.args.oidc_client_secret.as_deref().map(|secret| secret.trim().to_owned());
        CoreClient::from_provider_metadata(
            metadata,
            self.client_id.clone(),
            secret.map(ClientSecret::new),
        )
        .set_auth_type(if basic { AuthType::BasicAuth } else { AuthType::RequestBody })
        .set_redirect_uri(self.redirect.clone())
    }

    /// Where to send the browser, the `state` that it will bring back, and what it must keep.
    pub async fn begin(&self) -> Result<(Url, String, Proof)> {
        let metadata = self.discover().await?;
        // Some providers send groups only under this scope, and others refuse a scope they lack.
        let groups =
            metadata.scopes_supported().into_iter().flatten().find(|one| ***one == "groups");
        let mut scopes = Vec::from_iter(self.args.oidc_scopes.iter().cloned().map(Scope::new));
        scopes.extend(groups.filter(|groups| !scopes.contains(groups)).cloned());
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let (url, state, nonce) = (self.client(metadata))
            .authorize_url(
                CoreAuthenticationFlow::AuthorizationCode,
                CsrfToken::new_random,
                Nonce::new_random,
            )
            .add_scopes(["profile", "email"].map(|name| Scope::new(name.into())))
            .add_scopes(scopes)
            .set_pkce_challenge(challenge)
            .url();
        ensure!(is_private(&url), "the provider's authorization endpoint is not an https URL");
        Ok((url, state.into_secret(), Proof { nonce, verifier }))
    }

    /// Trades the code for the provider's word on who this is.
    pub async fn finish(&self, code: String, proof: Proof, now: Timestamp) -> Result<Person> {
        let client = self.client(self.discover().await?);
        let exchange = client.exchange_code(AuthorizationCode::new(code))?;
        let tokens = exchange.set_pkce_verifier(proof.verifier).request_async(&self.transport);
        let tokens = tokens.await.context("the provider did not accept the code")?;
        let token: OpenIdToken =
            tokens.id_token().context("the provider sent no ID token")?.to_string().parse()?;
        let now = UNIX_EPOCH + Duration::from_secs(now.as_second().try_into()?);
        let verified = token
            .into_claims(&client.id_token_verifier().set_time_fn(move || now.into()), &proof.nonce)
            .context("the ID token is not valid")?;
        let (subject, mut sources) = (verified.subject().clone(), vec![json!(verified)]);
        ensure!(
            !subject.is_empty() && !subject.contains(char::is_control),
            "the ID token's subject is not valid"
        );

        let name = &self.args.oidc_groups_claim;
        // A provider may keep every claim but the subject for this endpoint.
        let complete = verified.email().is_some() && groups::claim(&sources[0], name).is_some();
        if !complete && client.user_info_url().is_some() {
            let request = client.user_info(tokens.access_token().clone(), Some(subject.clone()))?;
            let info: UserInfoClaims<OtherClaims, CoreGenderClaim> =
                (request.request_async(&self.transport).await)
                    .context("could not read the person's details")?;
            sources.push(json!(info));
        }
        let groups = sources.iter().find_map(|claims| groups::claim(claims, name));
        let groups = groups.unwrap_or(&Value::Null);
        let text = |claim| sources.iter().find_map(|claims| claims[claim].as_str());
        let called = ["email", "preferred_username", "name"].into_iter().find_map(text);
        let called = called.unwrap_or(&subject).to_owned();
        let vouched =
            |claims: &Value| claims["email"] == called && claims["email_verified"] == true;
        let person = Person {
            name_is_verified: sources.iter().any(vouched),
            name: called,
            identity: Identity { issuer: self.issuer.to_string(), subject: subject.into() },
            roles: groups::roles(&self.args.oidc_groups, groups),
        };
        if person.roles.is_empty() {
            let subject = &person.identity.subject;
            tracing::info!(subject, claim = name, %groups, "a person has no mapped group");
        }
        Ok(person)
    }
}
