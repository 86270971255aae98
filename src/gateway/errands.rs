//! Passing on what a provider does for free: getting, cancelling and deleting a stored response.

use bytes::Bytes;
use futures_util::StreamExt;
use http::Method;
use http_body::Frame;

use super::exchange::Exchange;
use super::failure::Failure;
use super::reply::{self, Response};
use crate::dialect::{ListedIds, as_id};
use crate::provider::{Errand, Report, ReportBody, Unavailable};
use crate::types::Name;

/// A request about one stored response.
pub(super) struct Inquiry {
    pub id: Name,
    /// What follows the id in the path.
    pub action: &'static str,
}

pub(super) async fn serve(mut exchange: Box<Exchange>, inquiry: Inquiry, method: Method, uri: http::Uri) -> Response {
    let answer = async {
        let caller = exchange.identify(None).await?.caller;
        // Cancelling and deleting can only save money, so even a blocked user may.
        if caller.is_blocked() && method == Method::GET {
            return Err(Failure::blocked());
        }
        let Exchange { gateway, settings, .. } = &*exchange;
        let rate = gateway.rates.lookups.take(exchange.user(), 1, settings.config.lookup_rate, gateway.clock.now());
        rate.map_err(|wait| Failure::too_fast("Requests for stored responses", wait))?;
        let id = as_id(&inquiry.id).ok_or_else(|| Failure::not_found("That is not the id of a response."))?;
        let home = exchange.home_of_response(&caller, &id).await?;
        let provider = settings.config.providers.get(&home);
        let errand = Errand {
            provider: provider.ok_or_else(|| Failure::unavailable(Unavailable::Unreachable, None))?,
            method,
            path: &format!("responses/{id}{}", inquiry.action),
            query: uri.query().unwrap_or_default(),
            body: Bytes::new(),
            headers: &exchange.headers,
        };
        let report = exchange.run(errand).await?;
        if let (true, ReportBody::Whole(body)) = (report.status.is_success(), &report.body) {
            let (principal, bytes, body) = (exchange.principal(), body.len(), body.clone());
            let listed = gateway.meter.text_work().pass(&principal, bytes, move || ListedIds::read(&body)).await;
            exchange.record_listed_ids(&home, listed).await;
        }
        Ok(exchange.pass_on(report))
    };
    let answer = answer.await;
    answer.unwrap_or_else(|failure| exchange.decline(&failure))
}

impl Exchange {
    pub async fn run(&self, errand: Errand<'_>) -> Result<Report, Failure> {
        let report = self.hangup.run_until_cancelled(self.gateway.providers.run(errand)).await;
        report.ok_or_else(Failure::caller_left)?.map_err(|why| Failure::unavailable(why, None))
    }

    pub fn pass_on(&self, Report { status, headers, body }: Report) -> Response {
        let id = self.gateway.clock.new_id();
        match body {
            ReportBody::Whole(body) => reply::whole(status, headers, body, id),
            ReportBody::Events(events) => {
                let frames = futures_util::stream::unfold(events, async |mut events| {
                    Some((Ok(Frame::data(events.chunk().await.ok()??)), events))
                });
                reply::streamed(headers, frames.boxed(), id)
            }
        }
    }
}
