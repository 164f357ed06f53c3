//! The MCP server, on stdio and on HTTP. It holds no rules: it turns a tool's arguments into calls,
//! and replies into answers that are small enough for an assistant to read.

mod answer;
mod caller;
mod catalogue;
mod outputs;
mod picture;
mod present;
mod progress;
mod read;
mod resources;
mod shapes;
mod stdio;
#[cfg(test)]
mod tests;
mod wording;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use api::files::MAX_INLINE;
use api::{LocalNode, schema};
use axum::routing::{MethodRouter, any_service};
use protocol::units::Bytes;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListResourceTemplatesResult, ListResourcesResult, ListToolsResult, PaginatedRequestParams,
    ReadResourceRequestParams, ReadResourceResponse, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer, ServerHandler};

use self::caller::{Caller, Node};
use self::catalogue::Tool;
pub use self::stdio::serve_stdio;
use self::wording::Wording;

/// The most in one message from a client. It has room for [`MAX_INLINE`] in base64.
pub const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// How long a session of an older revision outlives its last request.
const SESSION_LIFE: Duration = Duration::from_hours(24);

/// Answers one client.
#[derive(Clone)]
pub struct Server {
    node: Node,
    wording: Wording,
}

/// Streamable HTTP for a caller that has been let in. No answer names a path of `home`.
pub fn http_service(node: LocalNode, home: &Path) -> MethodRouter {
    let mut sessions = LocalSessionManager::default();
    sessions.session_config.keep_alive = Some(SESSION_LIFE);
    let config = StreamableHttpServerConfig::default()
        .disable_allowed_hosts()
        .with_max_request_body_bytes(MAX_MESSAGE_BYTES);
    let server = Server { node: Node::Here(node), wording: Wording::new(home) };
    // The type is erased here, so that both transports share one copy of `rmcp`'s generic code.
    any_service(StreamableHttpService::new(move || Ok(server.clone()), Arc::new(sessions), config))
}

/// The answer to a message over [`MAX_MESSAGE_BYTES`].
pub fn too_large() -> ErrorData {
    let why = format!(
        "the request is over {}; give at most {MAX_INLINE} inline, and a larger file by its path \
         in an allowed folder",
        Bytes(MAX_MESSAGE_BYTES as u64)
    );
    ErrorData::invalid_request(why, None)
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_resources().enable_tools().build())
            .with_server_info(Implementation::new("pitchin", env!("CARGO_PKG_VERSION")))
            .with_instructions(include_str!("instructions.md"))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(Tool::ALL.map(Tool::describe).into()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let tool = Tool::named(&request.name).ok_or_else(|| {
            let why = format!("there is no tool {:?}; start a task with create_job", request.name);
            ErrorData::invalid_params(schema::refusal(why).message, None)
        })?;
        let token = context.meta.get_progress_token();
        let caller = Caller::new(self.node.clone(), token.is_some());
        let answer = tokio::select! {
            answer = Box::pin(caller.answer(tool, request.arguments.unwrap_or_default())) => answer,
            never = progress::relay(caller.progress(), &context.peer, token) => match never {},
            () = context.ct.cancelled() => {
                return Err(ErrorData::internal_error("the wait was cancelled; the work goes on", None));
            }
        };
        // An error has no structured form, since clients would hold that to the output schema.
        let refused = |error| {
            CallToolResult::error(vec![ContentBlock::text(self.wording.refusal(error).to_string())])
        };
        Ok(answer.map_or_else(refused, |answer| answer.into_result(&self.wording)).into())
    }

    async fn list_resources(
        &self,
        request: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListResourcesResult, ErrorData> {
        let cursor = request.and_then(|request| request.cursor);
        let listed = resources::list(&Caller::new(self.node.clone(), false), cursor).await;
        listed.map_err(|error| self.wording.protocol_error(error))
    }

    async fn list_resource_templates(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListResourceTemplatesResult, ErrorData> {
        Ok(ListResourceTemplatesResult::with_all_items(vec![resources::template()]))
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<ReadResourceResponse, ErrorData> {
        let read = resources::read(&Caller::new(self.node.clone(), false), request.uri).await;
        read.map(Into::into).map_err(|error| self.wording.protocol_error(error))
    }
}
