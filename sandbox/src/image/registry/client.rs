//! The requests of one pull, and their authentication.
//!
//! TLS is required except on loopback. Credentials go only to the registry
//! and to the token service that it names; a redirect to another host carries none.

use std::collections::BTreeMap;
use std::error::Error;

use docker_credential::DockerCredential::{self, IdentityToken, UsernamePassword};
use protocol::ids::Sha256;
use protocol::image::{Name, parse_digest};
use protocol::units::{Bytes, show_duration};
use reqwest::header::{ACCEPT, RANGE, WWW_AUTHENTICATE};
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url};
use serde_json::Value;
use tokio::sync::Mutex;

use super::retry::{Retries, is_transient, retry_after};
use super::{Access, credentials};
use crate::image::config::MAX_JSON_BYTES;
use crate::image::error::quoted;
use crate::image::meter::sha256;
use crate::image::{ImageError, Partial, PullError};

const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json";
/// The most requests for one layer whose connection keeps breaking.
const TRIES: u32 = 4;

pub(super) struct Client<'a> {
    http: reqwest::Client,
    name: &'a Name,
    access: &'a Access,
    /// The repository's URL.
    base: String,
    auth: Mutex<Option<Auth>>,
}

/// A request's `Authorization` header.
#[derive(Clone)]
enum Auth {
    Basic { user: String, password: String },
    Bearer(String),
}

impl<'a> Client<'a> {
    pub fn new(name: &'a Name, access: &'a Access) -> Result<Self, PullError> {
        crate::tls::choose_provider();
        let builder = || {
            let builder = reqwest::Client::builder()
                .user_agent(concat!("pitchin/", env!("CARGO_PKG_VERSION")))
                .connect_timeout(access.patience / 2)
                .read_timeout(access.patience);
            if name.is_on_loopback() { builder.no_proxy() } else { builder.https_only(true) }
        };
        let http = builder().build().or_else(|error| {
            // A computer with no certificates installed can still pull from itself.
            if name.is_on_loopback() { builder().tls_certs_only([]).build() } else { Err(error) }
        });
        let http = http.map_err(|error| failed(name, root_cause(&error)))?;
        let scheme = if name.is_on_loopback() { "http" } else { "https" };
        let host = if name.is_on_hub() { "registry-1.docker.io" } else { name.registry() };
        let base = format!("{scheme}://{host}/v2/{}", name.repository());
        Ok(Self { http, name, access, base, auth: Mutex::default() })
    }

    /// The manifest or index with this digest, or else with the name's tag.
    pub async fn manifest(&self, digest: Option<Sha256>) -> Result<Vec<u8>, ImageError> {
        let reference = digest.map_or(self.name.reference(), |digest| format!("sha256:{digest}"));
        self.json(&format!("manifests/{reference}"), digest).await
    }

    /// The digest that the name's tag has now, unless the registry tells that only to a `GET`.
    /// Docker Hub does not count this request against its quota.
    pub async fn tag_digest(&self) -> Result<Option<Sha256>, PullError> {
        let path = format!("manifests/{}", self.name.reference());
        let response = self.request(Method::HEAD, &path, Bytes::ZERO).await?;
        let digest = response.headers().get("docker-content-digest");
        let digest = digest.filter(|_| response.status().is_success());
        Ok(digest.and_then(|digest| parse_digest(digest.to_str().ok()?)))
    }

    pub async fn config(&self, digest: Sha256) -> Result<Vec<u8>, ImageError> {
        self.json(&format!("blobs/sha256:{digest}"), Some(digest)).await
    }

    /// Fetches what `partial` lacks, and resumes if the connection breaks.
    pub async fn fill(
        &self,
        digest: Sha256,
        partial: &mut Partial,
        progress: &impl Fn(Bytes),
    ) -> Result<(), ImageError> {
        let mut tries = 1..=TRIES;
        while partial.left() > Bytes::ZERO {
            if tries.next().is_none() {
                return Err(failed(self.name, "the connection keeps breaking").into());
            }
            let mut response =
                self.get(&format!("blobs/sha256:{digest}"), partial.offset()).await?;
            if response.status() != StatusCode::PARTIAL_CONTENT {
                partial.restart().await?;
            }
            loop {
                progress(partial.offset());
                match response.chunk().await {
                    Ok(Some(bytes)) => partial.write(&bytes).await?,
                    Err(error) if error.is_timeout() => return Err(self.broken(&error).into()),
                    Ok(None) | Err(_) => break,
                }
            }
        }
        Ok(())
    }

    async fn json(&self, path: &str, digest: Option<Sha256>) -> Result<Vec<u8>, ImageError> {
        let json = self.body(self.get(path, Bytes::ZERO).await?).await?;
        ImageError::check_digest(digest, sha256(&json))?;
        Ok(json)
    }

    async fn get(&self, path: &str, offset: Bytes) -> Result<Response, PullError> {
        self.request(Method::GET, path, offset).await
    }

    /// Authenticates whenever the registry asks, since a token may expire during a long pull.
    async fn request(
        &self,
        method: Method,
        path: &str,
        offset: Bytes,
    ) -> Result<Response, PullError> {
        // A refused `HEAD` has no body to say why, so the caller follows it with a `GET`.
        let judge = async |response: Response| {
            if method == Method::HEAD && !is_transient(response.status()) {
                return Ok(response);
            }
            self.accepted(response).await
        };
        let request = |auth: Option<Auth>| {
            let mut request = self.http.request(method.clone(), format!("{}/{path}", self.base));
            if offset > Bytes::ZERO {
                request = request.header(RANGE, format!("bytes={}-", offset.0));
            }
            match auth {
                Some(Auth::Basic { user, password }) => request.basic_auth(user, Some(password)),
                Some(Auth::Bearer(token)) => request.bearer_auth(token),
                None => request,
            }
            .header(ACCEPT, MANIFEST_TYPES)
        };
        let auth = self.auth.lock().await.clone();
        let response = self.send(request(auth)).await?;
        // A host that the registry redirected to is not given the user's credentials.
        let is_registry =
            |url: &Url| self.base.parse().is_ok_and(|base: Url| base.origin() == url.origin());
        if response.status() != StatusCode::UNAUTHORIZED || !is_registry(response.url()) {
            return judge(response).await;
        }
        let challenge = response.headers().get(WWW_AUTHENTICATE);
        let challenge = challenge.and_then(|value| value.to_str().ok()).unwrap_or_default();
        let credentials = credentials::find(self.access, self.name).await;
        let auth =
            self.authenticate(challenge, credentials.as_ref().ok().and_then(Option::as_ref)).await;
        let retried = async {
            let auth = auth?;
            self.auth.lock().await.clone_from(&auth);
            judge(self.send(request(auth)).await?).await
        };
        // Credentials that cannot be read matter only if the image turns out not to be public.
        match (retried.await, credentials) {
            (Err(PullError::Missing { .. }), Err(cause)) => Err(failed(self.name, cause)),
            (result, _) => result,
        }
    }

    async fn authenticate(
        &self,
        challenge: &str,
        credentials: Option<&DockerCredential>,
    ) -> Result<Option<Auth>, PullError> {
        let Some(mut parameters) = bearer_parameters(challenge) else {
            return Ok(match credentials {
                Some(UsernamePassword(user, password)) => {
                    Some(Auth::Basic { user: user.clone(), password: password.clone() })
                }
                Some(IdentityToken(_)) | None => None,
            });
        };
        let realm = parameters.remove("realm").and_then(|realm| realm.parse::<Url>().ok());
        let mut realm = realm.ok_or_else(|| failed(self.name, "it names no token service"))?;
        let scope = format!("repository:{}:pull", self.name.repository());
        let mut query = vec![("scope", scope.as_str())];
        query.extend(parameters.get("service").map(|service| ("service", *service)));
        let request = if let Some(IdentityToken(token)) = credentials {
            let grant = ("grant_type", "refresh_token");
            query.extend([grant, ("refresh_token", token), ("client_id", "pitchin")]);
            self.http.post(realm).form(&query)
        } else {
            realm.query_pairs_mut().extend_pairs(query);
            match credentials {
                Some(UsernamePassword(user, password)) => {
                    self.http.get(realm).basic_auth(user, Some(password))
                }
                _ => self.http.get(realm),
            }
        };
        let answer = self.body(self.accepted(self.send(request).await?).await?).await?;
        let answer: Value = serde_json::from_slice(&answer).unwrap_or_default();
        let token = answer["token"].as_str().or(answer["access_token"].as_str());
        let token = token.ok_or_else(|| failed(self.name, "its token service gave no token"))?;
        Ok(Some(Auth::Bearer(token.into())))
    }

    /// Repeats `request` while the server is busy, for as long as [`Retries`] allows.
    async fn send(&self, mut request: RequestBuilder) -> Result<Response, PullError> {
        let mut retries = Retries::default();
        loop {
            let again = request.try_clone();
            let response = request.send().await.map_err(|error| self.broken(&error))?;
            let again = again.filter(|_| is_transient(response.status()));
            let Some((again, delay)) = again.zip(retries.next_delay(retry_after(&response))) else {
                return Ok(response);
            };
            drop(response);
            tokio::time::sleep(delay).await;
            request = again;
        }
    }

    async fn accepted(&self, response: Response) -> Result<Response, PullError> {
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let wait = retry_after(&response).map(show_duration);
        let wait = wait.map(|wait| format!(", and asks for a wait of {wait}")).unwrap_or_default();
        let body = self.body(response).await.unwrap_or_default();
        let body: Value = serde_json::from_slice(&body).unwrap_or_default();
        let said = body["errors"][0]["message"].as_str().map_or(status.to_string(), quoted);
        Err(match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND => {
                PullError::Missing { name: self.name.clone(), said }
            }
            _ => failed(self.name, format!("it answered \"{said}\"{wait}")),
        })
    }

    async fn body(&self, mut response: Response) -> Result<Vec<u8>, PullError> {
        let mut body = Vec::new();
        while let Some(bytes) = response.chunk().await.map_err(|error| self.broken(&error))? {
            body.extend_from_slice(&bytes);
            if body.len() > MAX_JSON_BYTES {
                return Err(failed(self.name, "it sent a document of over 1 MiB"));
            }
        }
        Ok(body)
    }

    fn broken(&self, error: &reqwest::Error) -> PullError {
        match (error.is_timeout(), error.is_connect()) {
            (true, true) => failed(self.name, "it does not answer"),
            (true, false) => {
                let waited = show_duration(self.access.patience);
                failed(self.name, format!("it stalled, and sent nothing for {waited}"))
            }
            (false, _) => failed(self.name, root_cause(error)),
        }
    }
}

fn failed(name: &Name, cause: impl ToString) -> PullError {
    PullError::Failed { name: name.clone(), cause: quoted(&cause.to_string()) }
}

/// The outer errors say only that a request failed, and quote URLs that may hold a signature.
fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    error.source().map_or(error, root_cause)
}

/// The parameters of `Bearer realm="URL",service="NAME"`.
fn bearer_parameters(challenge: &str) -> Option<BTreeMap<String, &str>> {
    let (_, mut rest) =
        challenge.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))?;
    let mut parameters = BTreeMap::new();
    while let Some((key, after)) = rest.split_once('=') {
        let value;
        (value, rest) = match after.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"')?,
            None => after.split_once(',').unwrap_or((after, "")),
        };
        parameters.insert(key.trim_matches([' ', ',']).to_ascii_lowercase(), value);
    }
    Some(parameters)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_challenge_may_have_commas_in_quotes_and_bare_values() {
        let parameters =
            bearer_parameters(r#"bearer scope="a:pull,push", Realm="https://t/?x=1",service=s"#);
        let parameters = parameters.unwrap();
        assert_eq!((parameters["realm"], parameters["service"]), ("https://t/?x=1", "s"));
        assert_eq!(bearer_parameters(r#"Basic realm="x""#), None);
    }
}
