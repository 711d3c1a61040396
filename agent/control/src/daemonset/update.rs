//! The rolling update: which old pods to replace now, within the budget.
//!
//! Each node's [`Stage`] is worked out first, and the budget is spent from the stages and links. So the nodes that hold
//! an update up are the ones that [use the budget](Budget::is_used_by).

use k8s_openapi::{api::apps::v1::DaemonSetSpec, apimachinery::pkg::util::intstr::IntOrString};

use super::{
    site::{Daemon, Fit, Link, Readiness, Site},
    upkeep::Steps,
};
use crate::workload::share;

/// How many nodes may be between two templates at once, and in what way.
#[derive(Clone, Copy)]
pub(super) enum Budget {
    Unavailable(usize),
    Surge(usize),
}

impl Budget {
    /// None for `OnDelete`. Percentages are of the `desired` nodes, and round up.
    pub(super) fn of(spec: &DaemonSetSpec, desired: usize) -> Option<Self> {
        let strategy =
            spec.update_strategy.as_ref().filter(|strategy| strategy.type_.as_deref() == Some("RollingUpdate"))?;
        let rolling = strategy.rolling_update.clone().unwrap_or_default();
        let nodes = |limit: Option<IntOrString>| share(limit.as_ref(), desired, usize::div_ceil);
        Some(match nodes(rolling.max_surge) {
            0 => Self::Unavailable(nodes(rolling.max_unavailable).max(1)),
            surge => Self::Surge(surge),
        })
    }

    pub(super) fn limit(self) -> usize {
        let (Self::Unavailable(limit) | Self::Surge(limit)) = self;
        limit
    }

    pub(super) fn is_used_by(self, site: &Site) -> bool {
        is_involved(site) && (site.link == Link::Dropped || Stage::of(site).uses_budget(self))
    }
}

/// How far a node has come, going by its pods that are not being deleted.
#[derive(Clone, Copy)]
enum Stage<'s, 'a> {
    Empty,
    Old(&'s Daemon<'a>),
    Both {
        old: &'s Daemon<'a>,
        new: &'s Daemon<'a>,
    },
    New(&'s Daemon<'a>),
    /// Several old pods, or several new ones.
    Crowded,
}

impl<'s, 'a> Stage<'s, 'a> {
    fn of(site: &'s Site<'a>) -> Self {
        site.staying().fold(Self::Empty, |stage, daemon| match (stage, daemon.is_new) {
            (Self::Empty, false) => Self::Old(daemon),
            (Self::Empty, true) => Self::New(daemon),
            (Self::Old(old), true) => Self::Both { old, new: daemon },
            (Self::New(new), false) => Self::Both { old: daemon, new },
            _ => Self::Crowded,
        })
    }

    fn is_served(self) -> bool {
        matches!(self, Self::Old(daemon) | Self::New(daemon) | Self::Both { old: daemon, .. } if daemon.is_available())
    }

    fn uses_budget(self, budget: Budget) -> bool {
        match (budget, self) {
            (_, Self::Crowded) | (Budget::Unavailable(_), Self::Both { .. }) => true,
            (Budget::Unavailable(_), _) => !self.is_served(),
            (Budget::Surge(_), Self::Both { new, .. }) => !new.is_available(),
            (Budget::Surge(_), _) => false,
        }
    }
}

/// Adds the next steps of the update. Upkeep creates the replacements of deleted pods later.
pub(super) fn roll<'a>(sites: &[Site<'a>], budget: Budget, steps: &mut Steps<'a>) {
    let stages: Vec<_> = sites.iter().filter(|site| is_involved(site)).map(|site| (site, Stage::of(site))).collect();
    let mut room = budget.limit().saturating_sub(sites.iter().filter(|site| budget.is_used_by(site)).count());
    let served = stages.iter().filter(|(_, stage)| stage.is_served()).count();
    let mut spare = served.saturating_sub(sites.iter().filter(|site| site.is_due()).count());

    for (site, stage) in stages.into_iter().filter(|(site, _)| site.settles_in.is_none()) {
        match (budget, stage) {
            (Budget::Unavailable(_), Stage::Old(old)) if may_replace(old, &mut room) => steps.delete.push(old.pod),
            (Budget::Surge(_), Stage::Old(old)) => match site.fit {
                Fit::Run if may_replace(old, &mut room) => steps.create.push(site.node),
                Fit::Keep if may_replace(old, &mut spare) => steps.delete.push(old.pod),
                _ => {}
            },
            (Budget::Surge(_), Stage::Both { old, new }) if new.is_available() => steps.delete.push(old.pod),
            _ => {}
        }
    }
}

fn is_involved(site: &Site) -> bool {
    site.link != Link::Skipped && (site.fit == Fit::Run || !site.daemons.is_empty())
}

/// An old pod that serves takes one from `allowance`; one that does not is replaced for nothing.
fn may_replace(old: &Daemon, allowance: &mut usize) -> bool {
    match old.readiness {
        Readiness::Unready | Readiness::Warming(_) => true,
        // After a boot with the wrong date every pod looks like this, and all would go at once.
        Readiness::Unsure(_) => false,
        Readiness::Available => allowance.checked_sub(1).map(|left| *allowance = left).is_some(),
    }
}
