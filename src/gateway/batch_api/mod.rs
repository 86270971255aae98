//! The routes of batches: OpenAI's `files` and `batches`, and Anthropic's `messages/batches`.
//!
//! All are answered from our own records, and none is forwarded. `batch_worker` runs what they store.

mod anthropic;
mod caller;
mod download;
mod files;
mod form;
mod openai;
mod paging;

use http::Uri;

use self::caller::BatchCaller;
use super::body::Unread;
use super::context::RequestContext;
use super::failure::Failure;
use super::reply::{Answer, Response};
use super::routes::{BatchAction, BatchResource, BatchRoute};

/// The work is moved off the threads that serve calls, since a file may be hundreds of megabytes.
pub(super) async fn serve(mut context: Box<RequestContext>, route: BatchRoute, uri: Uri, body: Unread) -> Answer {
    let answering = context.gateway.background.clone().spawn(async move {
        let result = answer(&mut context, route, uri, body).await;
        context.respond(result)
    });
    match answering.await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(answer) => answer,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The process is ending.
        Err(Err(_)) => std::future::pending().await,
    }
}

async fn answer(context: &mut RequestContext, route: BatchRoute, uri: Uri, body: Unread) -> Result<Response, Failure> {
    use BatchAction::{Cancel, Content, Create, Delete, Get, List};
    use BatchResource::{Batches, Files, MessageBatches};
    let BatchRoute { resource, action, id } = route;
    let caller = BatchCaller::identify(context, matches!(action, Cancel | Delete)).await?;
    match (resource, action) {
        (Files, Create) => files::create(&caller, body).await,
        (Files, List) => files::list(&caller, &uri).await,
        (Files, Content) => files::content(&caller, &id).await,
        (Files, Delete) => files::delete(&caller, &id).await,
        (Files, Get | Cancel) => files::get(&caller, &id).await,
        (Batches, Create) => openai::create(&caller, body).await,
        (Batches, List) => openai::list(&caller, &uri).await,
        (Batches, _) => openai::get(&caller, &id, action == Cancel).await,
        (MessageBatches, Create) => anthropic::create(&caller, &uri, body).await,
        (MessageBatches, List) => anthropic::list(&caller, &uri).await,
        (MessageBatches, Content) => anthropic::results(&caller, &id).await,
        (MessageBatches, Delete) => anthropic::delete(&caller, &id).await,
        (MessageBatches, Get | Cancel) => anthropic::get(&caller, &uri, &id, action == Cancel).await,
    }
}
