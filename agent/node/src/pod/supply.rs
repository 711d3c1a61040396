//! The worker's care of what its pod draws from the server: it keeps copies in the record, and the volumes filled.
//!
//! A volume that has been filled once never holds a container back again. If its sources go, it keeps its files.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use coracle_client::{Object, ObjectKey};
use coracle_clock::{Changes, Instant};
use futures_util::future::select_all;

use super::{
    environment, is_host_class, mounted_volumes,
    projection::{self, Ingredients, Lack, Recipe},
    sleep_until_some,
    starting::CONFIG_ERROR,
    state::{State, Volumes, is_spent},
    worker::{RETRY, Worker},
};
use crate::{
    claims::{self, Finding},
    feed::{Feed, Held, Reference, Shelf, Token, follow_token},
    node::Context,
};

/// How long a pod waits for the server before it makes do without the automatic volume's token.
const PATIENCE: Duration = Duration::from_secs(5);
/// The same, once the server has been heard from.
const PATIENCE_IF_LINKED: Duration = Duration::from_secs(15);

pub struct Supply {
    objects: Vec<(Reference, Arc<Feed<Option<Held>>>)>,
    volumes: Vec<Volume>,
    /// Those whose binding the record lacks.
    claims: Vec<Claim>,
    changes: Vec<Changes>,
    began: Instant,
    wake_at: Option<Instant>,
    /// The volumes must be looked at, although no feed has changed.
    pub is_stale: bool,
    /// The pod has gained a container, which may need more than is being followed.
    pub is_outgrown: bool,
}

struct Volume {
    recipe: Recipe,
    feeds: Vec<Feed<Token>>,
    /// One for each feed.
    tokens: Vec<Token>,
    is_filled: bool,
    /// What is wrong, as it was last reported.
    complaint: Option<String>,
}

struct Claim {
    /// The pod's name for it.
    volume: String,
    name: String,
    feed: Feed<Finding>,
    complaint: Option<String>,
}

impl Supply {
    async fn open(context: &Arc<Context>, state: &State) -> Self {
        let (record, pod, members) = (&state.record, &*state.record.pod, state.members());
        let recipes = if is_host_class(pod) { Vec::new() } else { projection::recipes(pod) };
        let of_env = members.iter().flat_map(|member| environment::references(member.container));
        let references: BTreeSet<_> = recipes.iter().flat_map(Recipe::references).chain(of_env).collect();
        let follow = |reference: Reference| (reference.clone(), Shelf::follow(context, pod.namespace(), &reference));
        let objects: Vec<_> = references.into_iter().map(follow).collect();
        let mut changes: Vec<_> = objects.iter().map(|(_, feed)| feed.changes()).collect();

        let mut volumes = Vec::new();
        for recipe in recipes {
            let feeds: Vec<_> = recipe.tokens().map(|wanted| follow_token(context, pod, wanted)).collect();
            changes.extend(feeds.iter().map(Feed::changes));
            // After a restart of the node, the tokens that containers already have must stay until there are new ones.
            let found = match record.histories.is_empty() {
                true => None,
                false => context.options.machine.projected_files(pod.uid(), &recipe.name).await.ok().flatten(),
            };
            let adopt = |path: &str| found.as_ref()?.get(&projection::file_path(path).ok()?).cloned();
            let tokens = recipe.tokens().map(|wanted| adopt(&wanted.path).map_or(Token::Awaited, Token::Issued));
            volumes.push(Volume {
                tokens: tokens.collect(),
                is_filled: found.is_some(),
                recipe,
                feeds,
                complaint: None,
            });
        }

        let mut claims = Vec::new();
        for volume in mounted_volumes(pod).filter(|_| !is_host_class(pod)) {
            let name = volume.persistent_volume_claim.as_ref().map(|source| source.claim_name.clone());
            let Some(name) = name.filter(|name| !record.claims.contains_key(name)) else { continue };
            let key = ObjectKey::new(pod.namespace(), &name);
            let feed = Feed::start(|latest| Box::pin(claims::resolve(context.clone(), key, latest)));
            changes.push(feed.changes());
            claims.push(Claim { volume: volume.name.clone(), name, feed, complaint: None });
        }
        Self {
            objects,
            volumes,
            claims,
            changes,
            began: Instant::now(),
            wake_at: None,
            is_stale: true,
            is_outgrown: false,
        }
    }

    /// Waits until [`Worker::resupply`] may have something to do. Safe to cancel.
    pub async fn due(supply: &mut Option<Self>) {
        let Some(Self { changes, wake_at, .. }) = supply.as_mut().filter(|supply| !supply.changes.is_empty()) else {
            return sleep_until_some(supply.as_ref().and_then(|supply| supply.wake_at)).await;
        };
        tokio::select! {
            biased;
            _ = select_all(changes.iter_mut().map(|changes| Box::pin(changes.changed()))) => {}
            () = sleep_until_some(*wake_at) => {}
        }
    }
}

impl Volume {
    /// Returns whether there was news.
    fn take_tokens(&mut self) -> bool {
        let mut is_news = false;
        for (feed, held) in self.feeds.iter().zip(&mut self.tokens) {
            let latest = feed.latest().clone();
            if latest != *held && (matches!(latest, Token::Issued(_)) || !matches!(held, Token::Issued(_))) {
                (*held, is_news) = (latest, true);
            }
        }
        is_news
    }
}

impl Worker {
    /// Takes in what the feeds have brought, and leaves in the state whether the volumes let containers start.
    pub async fn resupply(&mut self) {
        if !self.needs_supply() {
            self.supply = None;
            return;
        }
        let mut supply = match self.supply.take() {
            Some(supply) if !supply.is_outgrown => supply,
            // The old one lives until the new one is open, so that what both follow is not fetched again.
            _old => Supply::open(&self.context, &self.state).await,
        };
        let mut is_news = self.take_objects(&supply) | std::mem::take(&mut supply.is_stale);
        self.take_bindings(&mut supply);
        supply.volumes.iter_mut().for_each(|volume| is_news |= volume.take_tokens());
        if is_news || self.state.volumes != Volumes::Ready || supply.wake_at.is_some_and(|at| at <= Instant::now()) {
            self.fill_volumes(&mut supply).await;
        }
        self.supply = Some(supply);
    }

    fn needs_supply(&self) -> bool {
        let (state, members) = (&self.state, self.state.members());
        let may_start = state.obstacle.is_none() && !state.is_cut_short() && !is_spent(&members);
        !state.record.finished && (may_start || members.iter().any(|member| member.is_running()))
    }

    /// Returns whether there was news.
    fn take_objects(&mut self, supply: &Supply) -> bool {
        let mut is_news = false;
        for (reference, feed) in &supply.objects {
            let latest = feed.latest().clone();
            is_news |= latest.is_some_and(|held| self.state.record.copies.put(reference, held));
        }
        if is_news {
            let setbacks = self.state.slots.iter_mut().filter_map(|slot| slot.setback.as_mut());
            setbacks.filter(|one| one.reason == CONFIG_ERROR).for_each(|one| one.retry_at = Some(Instant::now()));
            // Until then, the copies go to the disk with the first intent to start.
            if !self.state.record.histories.is_empty() {
                self.save_soon();
            }
        }
        is_news
    }

    fn take_bindings(&mut self, supply: &mut Supply) {
        supply.claims.retain_mut(|claim| {
            let latest = claim.feed.latest().clone();
            match latest {
                None => true,
                Some(Ok(binding)) => {
                    self.state.record.claims.insert(claim.name.clone(), binding);
                    self.note_volumes();
                    // Until then, it goes to the disk with the first intent to start.
                    if !self.state.record.histories.is_empty() {
                        self.save_soon();
                    }
                    false
                }
                Some(Err(why)) => {
                    let message = format!("cannot set up volume \"{}\": {why}", claim.volume);
                    if claim.complaint.as_ref() != Some(&message) {
                        self.options().recorder.warning(&*self.state.record.pod, "FailedMount", &message);
                    }
                    claim.complaint = Some(message);
                    true
                }
            }
        });
    }

    async fn fill_volumes(&mut self, supply: &mut Supply) {
        let Self { context, state, is_listed, .. } = self;
        let (pod, copies, options) = (&*state.record.pod, &state.record.copies, &context.options);
        let deadline = supply.began + if *is_listed { PATIENCE_IF_LINKED } else { PATIENCE };
        let (is_late, mut wake_times) = (deadline <= Instant::now(), Vec::new());
        for volume in &mut supply.volumes {
            let Volume { recipe, tokens, is_filled, .. } = volume;
            let (files, lack) = recipe.render(&Ingredients { pod, facts: &context.facts, copies, tokens });
            let has_failed = tokens.iter().any(|token| matches!(token, Token::Unavailable(_)));
            let is_away = (has_failed && (is_late || !*is_listed)) || (is_late && tokens.contains(&Token::Awaited));
            let makes_do = recipe.is_automatic() && !*is_filled;
            let problem = match lack {
                Some(Lack::Broken(why)) if !(makes_do && is_away) => Some(why),
                Some(Lack::Awaited(_)) if *is_filled => None,
                Some(Lack::Awaited(what)) if is_late && !makes_do => Some(format!("the server has not given {what}")),
                Some(Lack::Awaited(_)) if !(is_late || (makes_do && is_away)) => None,
                _ => {
                    let outcome = options.machine.project(pod.uid(), &recipe.name, files).await;
                    *is_filled |= outcome.is_ok();
                    wake_times.extend(outcome.is_err().then(|| Instant::now() + RETRY));
                    outcome.err().map(|error| error.to_string())
                }
            };
            wake_times.extend((!*is_filled && !is_late).then_some(deadline));
            let complaint = problem.map(|why| format!("cannot set up volume \"{}\": {why}", recipe.name));
            if let Some(message) = complaint.as_ref().filter(|_| complaint != volume.complaint) {
                options.recorder.warning(pod, "FailedMount", message);
            }
            volume.complaint = complaint;
        }
        supply.wake_at = wake_times.into_iter().min();
        let unfilled = supply.volumes.iter().filter(|volume| !volume.is_filled).map(|volume| &volume.complaint);
        let mut unfilled = unfilled.chain(supply.claims.iter().map(|claim| &claim.complaint)).peekable();
        state.volumes = match unfilled.peek() {
            None => Volumes::Ready,
            Some(_) => Volumes::Unfilled(unfilled.find_map(Clone::clone)),
        };
    }
}
