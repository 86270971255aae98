//! How each deployment stands and what it did, and the latest alerts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use askama::Template;
use axum::Extension;
use axum::response::Redirect;

use super::sums::SHOWN;
use crate::admin::dashboard::figures::{Figure, Percentage, counted};
use crate::admin::dashboard::frame::Frame;
use crate::admin::dashboard::link::Link;
use crate::admin::dashboard::listing::Listing;
use crate::admin::dashboard::range::Range;
use crate::admin::dashboard::render::{Instead, PageResult};
use crate::admin::dashboard::table::Table;
use crate::admin::dashboard::value::Value;
use crate::alerts::{RecentAlert, recent_alerts};
use crate::gateway::Gateway;
use crate::insight::{CallKind, Field, aside};
use crate::policy::Schedule;
use crate::provider::DeploymentState;
use crate::rollups::{DeploymentFigures, DeploymentName, Figures, Label, Span, deployment_sums};
use crate::telemetry::{AlertType, Severity};
use crate::types::{Name, Scope, Time, Window};

/// A deployment's health also goes by the quarters of an hour that overlap this much of the past, on every replica.
const LATELY: Duration = Duration::from_mins(15);
/// It is failing if at least one call in this many was not served there.
const CALLS_PER_FAILURE: i64 = 5;

#[derive(Template)]
#[template(path = "providers.html")]
struct ProvidersPage<'a> {
    frame: &'a Frame,
    sum: Figures,
    deployments: Table,
    alerts: Table,
    customer_alerts: Table,
}

struct Deployment {
    name: DeploymentName,
    figures: DeploymentFigures,
    /// A word, its tone, and what lies behind it.
    health: (&'static str, &'static str, Option<String>),
}

pub(super) async fn show(frame: Frame, Extension(gateway): Extension<Arc<Gateway>>) -> PageResult {
    // Deployments are summed by quarter of an hour, so the page widens any other range to say what it shows.
    let Window { start, end } = frame.range.window;
    let summed = Window {
        start: Span::Quarter.around(start).start,
        end: Span::Quarter.around(end - Duration::from_millis(1)).end,
    };
    if summed.start < start || (summed.end > end && end < frame.now) {
        return Err(Instead::of(Redirect::to(&frame.range.over(summed).put_in(&frame.here).to_string())));
    }
    let (history, lately) = (frame.history.clone(), Window { start: frame.now - LATELY, end: Time::FAR_FUTURE });
    let read = async move {
        let shown =
            history.summing(Figures { provider_rate_limits: 1, input_tokens: 1, cached_input_tokens: 1, ..SHOWN });
        let db = &history.db;
        tokio::try_join!(
            deployment_sums(db, history.window),
            deployment_sums(db, lately),
            recent_alerts(db),
            shown.total()
        )
    };
    let (sums, lately, alerts, sum) = aside(read).await?;
    let (mut all, lately) = (BTreeMap::from_iter(sums), BTreeMap::from_iter(lately));
    // One that stands by in a pool is listed even with no calls.
    for model in frame.settings.config.catalogue.iter().flat_map(|model| &model.deployments) {
        let label = model.placement.label.clone().unwrap_or_default();
        all.entry(DeploymentName { provider: model.provider.clone(), model: model.name.clone(), label }).or_default();
    }
    let with_health =
        |(name, figures)| Deployment { health: health(&frame, &gateway, &name, lately.get(&name)), name, figures };
    let mut deployments = Vec::from_iter(all.into_iter().map(with_health));
    deployments.sort_by_key(|it| std::cmp::Reverse(it.figures.calls));
    let (alerts, customer_alerts) = alerts.into_iter().partition(|alert| alert.scope == Scope::Global);
    frame.show(&ProvidersPage {
        frame: &frame,
        sum,
        deployments: deployment_table(&frame, deployments)?,
        alerts: alert_table(&frame, "alerts", "Alerts about providers and the gateway", alerts)?,
        customer_alerts: alert_table(&frame, "customer-alerts", "Alerts about customers", customer_alerts)?,
    })
}

fn place(name: &DeploymentName) -> &Name {
    if name.label.is_empty() { &name.provider } else { &name.label }
}

fn health(
    frame: &Frame,
    gateway: &Gateway,
    name: &DeploymentName,
    lately: Option<&DeploymentFigures>,
) -> (&'static str, &'static str, Option<String>) {
    let config = &frame.settings.config;
    let model = config.catalogue.get(&name.model).map(|model| model.deployment_named(place(name)));
    let found = model
        .filter(|model| model.provider == name.provider && model.deployment_name() == place(name))
        .zip(config.providers.get(&name.provider));
    let Some((model, provider)) = found else {
        return ("removed", "muted", Some("It is no longer in the config".into()));
    };
    let (sent, unserved) = lately.map_or((0, 0), |it| (it.calls + it.passed_over, it.failed + it.passed_over));
    match gateway.providers.state_of(provider, &model) {
        DeploymentState::Down(why) => {
            ("down", "bad", Some(format!("Its breaker is open: {}", why.as_str().replace('_', " "))))
        }
        DeploymentState::KeysRefused(keys) => {
            ("key refused", "bad", Some(format!("{keys} of {}", counted(provider.keys.len(), "key"))))
        }
        DeploymentState::Paused => ("paused", "warn", Some("Calls are waiting out a 429".into())),
        _ if unserved > 0 && unserved * CALLS_PER_FAILURE >= sent => (
            "failing",
            "bad",
            Some(format!("It didn't serve {} of its last {}", unserved.shown(), counted(sent, "call"))),
        ),
        DeploymentState::Failing(why) => {
            ("failing", "warn", Some(format!("Its last attempt: {}", why.as_str().replace('_', " "))))
        }
        DeploymentState::Unused if sent == 0 => ("idle", "muted", Some("No call lately".into())),
        DeploymentState::Unused | DeploymentState::Answering => ("healthy", "good", None),
    }
}

fn deployment_table(frame: &Frame, deployments: Vec<Deployment>) -> PageResult<Table> {
    let has_labels = deployments.iter().any(|it| !it.name.label.is_empty());
    let calls = |Deployment { name, .. }: &Deployment| {
        let link = frame.link("/calls").matching(&Field::PROVIDER, &name.provider).matching(&Field::MODEL, &name.model);
        if has_labels { link.matching(&Field::Label(Label::Deployment), &name.label) } else { link }
    };
    let most_delays = |it: &Deployment| match it.figures.mean_delay().map(|_| it.figures.most_delays_under())? {
        Some(bound) => Some(format!("95% under {}", bound.shown())),
        None => Some(format!("Over 5% above {}", DeploymentFigures::LONGEST_BOUND.shown())),
    };
    let share = |part: i64, whole: i64| (whole > 0).then(|| Percentage::of(part, whole));
    // Naming them leaves out the calls that went to no provider.
    let providers = BTreeSet::from_iter(deployments.iter().map(|it| format!("provider={}", it.name.provider)));
    let sent = providers.into_iter().fold(frame.link(""), |link, test| link.and("where", test));
    Listing::new(frame, "deployments", "Deployments", "-calls")
        .column("model", "Model", |it: &Deployment| it.name.model.clone())
        .opens(|it| if has_labels { calls(it) } else { calls(it).at("/spend") })
        .column("provider", "Provider", |it| it.name.provider.clone())
        .column("deployment", if has_labels { "Deployment" } else { "" }, |it| it.name.label.clone())
        .column("health", "Health now", |it| Value::badge(it.health.0, it.health.1))
        .noting(|it| it.health.2.clone())
        .column("calls", "Calls", |it| it.figures.calls)
        .opens(calls)
        .column("failed", "Failed", |it| it.figures.failed)
        .opens(|it| calls(it).only(CallKind::Failed))
        .column("passed_over", "Moved on", |it| it.figures.passed_over)
        .opens(|it| calls(it).only(CallKind::PassedOver))
        .column("rate_limits", "429s", |it| it.figures.rate_limits)
        .opens(|it| calls(it).only(CallKind::RateLimited))
        .column("mean_delay_ms", "Mean delay", |it| it.figures.mean_delay())
        .noting(most_delays)
        .column("cached_percent", "Cache hit rate", |it| share(it.figures.cached_input_tokens, it.figures.input_tokens))
        .extra("input_tokens", |it| it.figures.input_tokens)
        .extra("cached_input_tokens", |it| it.figures.cached_input_tokens)
        .empty("No call went to a provider.")
        .command(
            frame.command(&format!("report --by provider,model{}", if has_labels { ",deployment" } else { "" }), &sent),
        )
        .build(deployments)
}

fn alert_table(frame: &Frame, id: &'static str, label: &str, alerts: Vec<RecentAlert>) -> PageResult<Table> {
    let badge = |alert: &RecentAlert| {
        let name = serde_json::to_string(&alert.kind).unwrap_or_default().trim_matches('"').replace('_', " ");
        let tone = match alert.kind.severity(alert.scope) {
            Severity::Critical => "bad",
            Severity::Warning => "warn",
            Severity::Info => "muted",
        };
        Value::badge(name, tone)
    };
    Listing::new(frame, id, label, "-time")
        .column("time", "Time", |alert: &RecentAlert| alert.time)
        .opens(|alert| subject_of(frame, alert))
        .column("type", "Type", badge)
        .column("text", "Alert", |alert| alert.text.as_str().to_owned())
        .empty("There has been none.")
        .short()
        .build(alerts)
}

/// The page that shows what an alert is about, on its day.
fn subject_of(frame: &Frame, RecentAlert { kind, time, scope, subject, .. }: &RecentAlert) -> Link {
    let that_day = |path| Range::around(*time, Schedule::Daily, &frame.range.zone).put_in(&Link::to(path));
    match (scope, kind) {
        (Scope::User, _) => that_day("/calls").matching(&Field::USER, subject),
        (Scope::Org, _) => that_day("/org").and("id", subject),
        (Scope::Key | Scope::Run, _) => that_day("/calls").and("where", format!("{}={subject}", scope.as_str())),
        (_, AlertType::ReloadFailure | AlertType::MissingPlan) => Link::to("/policy"),
        (_, AlertType::AtRisk) => that_day("/at-risk"),
        (_, AlertType::ProviderLimits) => that_day("/calls").only(CallKind::RateLimited),
        (_, AlertType::ProviderDown | AlertType::KeyRefused) => that_day("/providers"),
        _ => that_day("/limits"),
    }
}
