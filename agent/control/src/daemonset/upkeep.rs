//! Keeping the right pods on each node, whatever template they were made from.

use std::{sync::Arc, time::Duration};

use coracle_client::retry::Backoff;
use coracle_model::pod::PodExt;
use k8s_openapi::api::core::v1::Pod;

use super::site::{Daemon, Fit, Link, Readiness, Site};
use crate::workload::Brakes;

const FAILED_POD_DELAY: Backoff = Backoff::seconds(1, 15 * 60);
pub(super) const FORGET_FAILURES_AFTER: Duration = Duration::from_secs(30 * 60);

#[derive(Default)]
pub(super) struct Steps<'a> {
    /// The nodes that get a pod.
    pub(super) create: Vec<&'a str>,
    pub(super) delete: Vec<&'a Arc<Pod>>,
    /// When the first Failed pod that is left in place may be deleted.
    pub(super) retry_in: Option<Duration>,
}

pub(super) fn upkeep<'a>(sites: &[Site<'a>], surge: bool, brakes: &mut Brakes<String>) -> Steps<'a> {
    let mut steps = Steps::default();
    for site in sites {
        let pods = site.staying().map(|daemon| daemon.pod);
        match site.fit {
            Fit::Run | Fit::Keep if site.link == Link::Skipped => {}
            Fit::Run | Fit::Keep => steps.tend(site, surge, brakes),
            Fit::Leave => steps.delete.extend(pods),
            // Bound ones are for the collector of pods, which first makes sure that the node is gone.
            Fit::Missing => steps.delete.extend(pods.filter(|pod| pod.node_name().is_none())),
        }
    }
    steps
}

impl<'a> Steps<'a> {
    fn tend(&mut self, site: &Site<'a>, surge: bool, brakes: &mut Brakes<String>) {
        // A Failed pod blocks its replacement even in a surge; otherwise the brake would slow nothing.
        let is_vacant = if surge { site.staying().next().is_none() } else { site.daemons.is_empty() };
        if is_vacant && site.fit == Fit::Run {
            self.create.push(site.node);
        }
        let (mut old, mut new): (Option<&Daemon>, Option<&Daemon>) = (None, None);
        let mut daemons: Vec<_> = site.staying().collect();
        if surge {
            // An update on top of a stalled one leaves two old pods, and their dates may not tell which of them serves.
            daemons.sort_by_key(|daemon| daemon.readiness == Readiness::Unready);
        }
        for daemon in daemons {
            let place = if surge && daemon.is_new { &mut new } else { &mut old };
            if daemon.pod.phase() == "Failed" {
                match brakes.pass(site.node.to_owned(), FAILED_POD_DELAY) {
                    Ok(()) => self.delete.push(daemon.pod),
                    Err(left) => self.retry_in = Some(self.retry_in.map_or(left, |other| other.min(left))),
                }
            } else if daemon.pod.is_finished() || place.is_some() {
                self.delete.push(daemon.pod);
            } else {
                *place = Some(daemon);
            }
        }
        if let (Some(old), Some(new)) = (old, new)
            && (old.readiness == Readiness::Unready || new.is_available())
        {
            self.delete.push(old.pod);
        }
    }
}
