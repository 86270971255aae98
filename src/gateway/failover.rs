//! Where a call goes next when its deployment can't take it: to another deployment at once, to a fallback model if it
//! would otherwise wait long, and else wherever the wait is shortest. Each move is decided and held afresh, and a
//! fallback's own fallbacks are not tried.

use std::sync::Arc;
use std::time::Duration;

use super::context::RequestContext;
use super::failure::Failure;
use super::read::ParsedCall;
use super::routing::Routing;
use super::scope::is_within;
use crate::dialect::Request;
use crate::events::Fallback;
use crate::pricing::Model;
use crate::provider::{Choice, Demand, NoChoice, Router, Setback, Unavailable};
use crate::types::{Name, Usage};

/// A call waits this long in all for a model, before it takes a fallback.
const PATIENCE: Duration = Duration::from_secs(2);
/// Each move writes a hold and its release to the journal.
const MAX_MOVES: usize = 64;

pub(super) struct Failover {
    pub router: Router,
    /// The time spent waiting for providers.
    pub waited: Duration,
    /// Whether an attempt that may have been billed has gone unanswered.
    pub has_lost_attempt: bool,
    /// `None` until the call has met a setback or a long wait.
    detour: Option<Box<Detour>>,
}

struct Detour {
    /// The model that was asked for, and then its usable fallbacks.
    candidates: Vec<Candidate>,
    has_listed_fallbacks: bool,
    /// The candidate that the call is admitted for, or is about to be.
    current: usize,
    /// The model of each hold that has been released.
    admitted_as: Vec<Name>,
    /// What the first model last said, which is what the caller is told if nothing serves the call.
    setback: Option<NoChoice>,
}

struct Candidate {
    /// A deployment of the model to admit the call for.
    asked: Arc<Model>,
    /// The same, or one of the model that a ladder swaps it for.
    serving: Arc<Model>,
}

pub(super) enum Step {
    /// The target is of the deployment that the call is held for. `has_others` says if there is anywhere else to go.
    Send {
        choice: Choice,
        has_others: bool,
    },
    /// The call must be admitted again.
    Move,
    GiveUp(NoChoice),
}

impl Failover {
    pub fn new(router: Router) -> Self {
        Self { router, waited: Duration::ZERO, has_lost_attempt: false, detour: None }
    }

    /// The deployment to admit the call for, and whether it is a fallback's.
    pub fn current(&self, call: &ParsedCall) -> (Arc<Model>, bool) {
        match &self.detour {
            Some(detour) => (self.router.chosen(&detour.candidates[detour.current].asked), detour.current > 0),
            None => (self.router.chosen(&call.model), false),
        }
    }

    pub fn admitted_as(&self) -> &[Name] {
        self.detour.as_ref().map_or(&[], |detour| &detour.admitted_as)
    }

    /// Whether the call has left this model for a fallback. No ladder may swap it back.
    pub fn has_left(&self, model: &str) -> bool {
        let left = self.detour.iter().flat_map(|detour| &detour.candidates[..detour.current]);
        left.into_iter().any(|candidate| candidate.serving.name == model)
    }

    /// For the row, if the call is on a fallback.
    pub fn record(&self) -> Option<Box<Fallback>> {
        let detour = self.detour.as_ref().filter(|detour| detour.current > 0)?;
        let mut failed: Vec<Name> = Vec::new();
        for name in &detour.admitted_as {
            failed.extend((!failed.contains(name) && self.has_left(name)).then(|| name.clone()));
        }
        Some(Box::new(Fallback { failed, model: detour.candidates[detour.current].asked.name.clone() }))
    }

    pub fn note_setback(&mut self, call: &ParsedCall, held: &Arc<Model>, setback: Setback) {
        let detour = self.detour_from(call, held);
        if detour.current == 0 {
            detour.setback = Some((setback.why, setback.retry_after));
        }
    }

    /// The next step of a call that is held for this deployment.
    pub async fn next(
        &mut self,
        context: &RequestContext,
        call: &ParsedCall,
        request: &Request,
        held: &Arc<Model>,
    ) -> Step {
        let best = self.best(context, held);
        let choice = match best {
            Ok(choice) if self.is_soon(&choice) && Arc::ptr_eq(&choice.deployment, held) => choice,
            _ => {
                self.detour_from(call, held);
                match Box::pin(self.choose_among_all(context, call, request)).await {
                    Ok((_, choice)) if Arc::ptr_eq(&choice.deployment, held) => choice,
                    Ok((index, choice)) if self.admitted_as().len() < MAX_MOVES => {
                        self.detour_from(call, held).admitted_as.push(held.name.clone());
                        self.move_to(index, &choice);
                        return Step::Move;
                    }
                    Ok(_) => return Step::GiveUp(self.outage(NoChoice::default())),
                    Err(none) => return Step::GiveUp(self.outage(none)),
                }
            }
        };
        let has_others = !held.fallbacks.is_empty()
            || self.detour.as_ref().is_some_and(|detour| detour.current > 0)
            || choice.has_other_keys
            || self.router.has_other_deployments(held);
        Step::Send { choice, has_others }
    }

    /// Whether any deployment, of the same model or of a fallback, can take the call soon.
    pub async fn can_go_anywhere(&mut self, context: &RequestContext, call: &ParsedCall, request: &Request) -> bool {
        self.choose_among_all(context, call, request).await.is_ok_and(|(_, choice)| self.is_soon(&choice))
    }

    /// Whether a deployment of the same model can.
    pub fn can_stay_on_model(&mut self, context: &RequestContext, held: &Arc<Model>) -> bool {
        self.best(context, held).is_ok_and(|choice| self.is_soon(&choice))
    }

    /// For a call that was refused admission. If it had moved, it moves on, and if it cost too much, it tries a cheaper
    /// deployment. The error is what its caller is told.
    pub async fn move_after_refusal(
        &mut self,
        context: &RequestContext,
        call: &mut ParsedCall,
        request: &Request,
        refusal: Failure,
    ) -> Result<(), Failure> {
        if self.detour.is_none() && refusal.is_for_price() && self.move_to_cheaper(context, call) {
            return Ok(());
        }
        let Some(detour) = self.detour.as_ref().filter(|_| !refusal.is_caller_left() && !refusal.is_bad_key()) else {
            return Err(refusal);
        };
        let (refused, is_fallback) =
            (self.router.chosen(&detour.candidates[detour.current].serving), detour.current > 0);
        if let Some(provider) = context.settings.config.providers.get(&refused.provider) {
            self.router.exclude(provider, &refused, None);
        }
        match self.choose_among_all(context, call, request).await {
            Ok((index, choice)) => {
                self.move_to(index, &choice);
                Ok(())
            }
            Err(_) if !is_fallback && refusal.is_by_limit() => Err(refusal),
            // The caller didn't ask for a fallback, so it is told of the outage and not of that fallback's refusal.
            Err(none) => {
                let (why, retry_after) = self.outage(none);
                Err(Failure::unavailable(why, retry_after))
            }
        }
    }

    fn move_to_cheaper(&mut self, context: &RequestContext, call: &mut ParsedCall) -> bool {
        let Some(pool) = self.router.pool_of(&call.model) else { return false };
        let refused = self.router.chosen(&call.model);
        let Demand { input, cap, .. } = self.router.demand;
        let usage = Usage { input_tokens: input.max(1), output_tokens: cap.max(1), ..Usage::default() };
        let cost = |model: &Model| model.cost(&call.facts, &usage, context.gateway.clock.now());
        for dear in pool.each_deployment().filter(|other| cost(other) >= cost(&refused)) {
            let provider = context.settings.config.providers.get(&dear.provider);
            provider.inspect(|provider| self.router.exclude(provider, dear, None));
        }
        let Ok(choice) = self.best(context, &refused) else { return false };
        self.router.move_to(&choice.deployment);
        call.forget_sizes(&refused.name);
        true
    }

    fn best(&mut self, context: &RequestContext, deployment: &Arc<Model>) -> Result<Choice, NoChoice> {
        context.gateway.providers.choose_target(&context.settings.config, &mut self.router, deployment)
    }

    fn is_soon(&self, choice: &Choice) -> bool {
        choice.is_ready || !choice.is_down && self.waited + choice.wait <= PATIENCE
    }

    fn detour_from(&mut self, call: &ParsedCall, held: &Arc<Model>) -> &mut Detour {
        let detour = self.detour.get_or_insert_with(|| {
            let candidates = vec![Candidate { asked: call.model.clone(), serving: held.clone() }];
            Box::new(Detour {
                candidates,
                has_listed_fallbacks: false,
                current: 0,
                admitted_as: Vec::new(),
                setback: None,
            })
        });
        detour.candidates[detour.current].serving = held.clone();
        detour
    }

    fn move_to(&mut self, index: usize, choice: &Choice) {
        self.router.move_to(&choice.deployment);
        self.detour.iter_mut().for_each(|detour| detour.current = index);
    }

    fn outage(&self, none: NoChoice) -> NoChoice {
        let setback = self.detour.as_ref().and_then(|detour| detour.setback);
        // One key's refusal isn't the cause while another is only limited.
        let is_of_one_key = |why| matches!(why, Unavailable::KeyRefused | Unavailable::NoCredit) && none.1.is_some();
        setback.filter(|&(why, _)| !is_of_one_key(why)).unwrap_or(none)
    }

    /// The first candidate that can take the call soon, starting with the present one. Else the one with the least wait.
    async fn choose_among_all(
        &mut self,
        context: &RequestContext,
        call: &ParsedCall,
        request: &Request,
    ) -> Result<(usize, Choice), NoChoice> {
        let Some(mut detour) = self.detour.take() else { return Err(NoChoice::default()) };
        let mut best = self.best(context, &detour.candidates[detour.current].serving).map(|it| (detour.current, it));
        if !best.as_ref().is_ok_and(|(_, choice)| self.is_soon(choice)) {
            if !std::mem::replace(&mut detour.has_listed_fallbacks, true) {
                let fallbacks =
                    usable_fallbacks(context, &self.router, call, request, &detour.candidates[0].serving).await;
                detour.candidates.extend(fallbacks.into_iter().map(|it| Candidate { asked: it.clone(), serving: it }));
            }
            for (index, candidate) in detour.candidates.iter().enumerate().filter(|(index, _)| *index != detour.current)
            {
                let Ok(choice) = self.best(context, &candidate.serving) else { continue };
                let is_soon = self.is_soon(&choice);
                // A move costs a new decision, so it must save more than a moment.
                let is_better =
                    |known: &Choice| (choice.is_down, choice.wait + PATIENCE / 2) < (known.is_down, known.wait);
                if is_soon || best.as_ref().map_or(true, |(_, known)| is_better(known)) {
                    best = Ok((index, choice));
                }
                if is_soon {
                    break;
                }
            }
        }
        self.detour = Some(detour);
        best
    }
}

/// A deployment of each fallback of the model that failed, less those that the call may not or can't be sent to.
async fn usable_fallbacks(
    context: &RequestContext,
    router: &Router,
    ParsedCall { identity, facts, model: asked, translation, .. }: &ParsedCall,
    request: &Request,
    failed: &Model,
) -> Vec<Arc<Model>> {
    let (config, mut usable) = (&context.settings.config, Vec::<Arc<Model>>::new());
    for model in failed.fallbacks.iter().filter_map(|name| config.catalogue.get(name)) {
        let model = Routing::new(context, router, request, translation).deployment_of(&model);
        let may_move = model.name != failed.name
            && usable.iter().all(|other| other.name != model.name)
            && (model.provider == failed.provider || !router.is_bound_to_home())
            && identity.may_use(&model.name)
            && model.adapt(asked, facts).is_some()
            && translation.check(request, &model).is_ok();
        let smaller_context =
            model.max_input_tokens.filter(|&most| asked.max_input_tokens.is_none_or(|other| most < other));
        match smaller_context.filter(|_| may_move && facts.route.takes_cap()) {
            Some(most) if !is_within(context, request, &model, most).await => {}
            _ => usable.extend(may_move.then_some(model)),
        }
    }
    usable
}
